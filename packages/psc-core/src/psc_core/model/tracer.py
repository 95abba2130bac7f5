"""Tracing: reading what a model computes on given tokens."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from psc_core.model.request import Floats, Request


class Tracer(ABC):
    """Runs forward passes and reads them. Arrays are float32, whatever the model computes in."""

    @property
    @abstractmethod
    def sites(self) -> list[str]:
        """Where the stream can be read: `all_sites`, or `block_sites` if blocks do not split."""

    @abstractmethod
    def streams(
        self,
        sequences: Sequence[Sequence[int]],
        positions: Sequence[Sequence[int]],
        sites: Sequence[str] | None = None,
    ) -> Floats:
        """`[positions, sites, d_model]`: the stream at each sequence's positions, in order."""

    @abstractmethod
    def unembed(self, vectors: Floats) -> Floats:
        """`[n, d_model]` to `[n, vocabulary]`: the logits that each gives as the final stream."""

    @abstractmethod
    def loss(self, requests: Sequence[Request]) -> float:
        """The cross-entropy of the requests' `written` tokens, summed."""

    @abstractmethod
    def loss_gradient(self, requests: Sequence[Request]) -> tuple[float, Floats]:
        """`loss`, and its gradient `[n, d_model]` by each transplant into `embed`, in order."""
