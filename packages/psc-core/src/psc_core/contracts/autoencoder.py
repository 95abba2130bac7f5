"""What a text autoencoder is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from psc_core.model.request import Floats


class Autoencoder(ABC):
    """Turns paragraphs into vectors and back. Load models on first use, not in `__init__`."""

    encoder: str | None = None
    """Names the vector space. Autoencoders with the same name share cached embeddings."""
    encoder_revision: str | None = None
    """Stands for the encoder's weights. By default, the content of the files that options name."""
    provenance: Mapping[str, Any] | None = None
    """Whatever decides its texts besides its options, such as a precision it chose, as JSON."""
    memory: int = 0
    """How many training paragraphs `fit` wants. With 0 it is never called."""
    _device_name = "auto"

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> Floats:
        """A vector for each text, as `[texts, width]`."""

    @abstractmethod
    def decode(self, vectors: Floats, seeds: Sequence[int]) -> list[str]:
        """A paragraph for each of `[n, width]` vectors, which a map may have blurred."""

    def truncated(self, texts: Sequence[str]) -> Sequence[bool]:
        """Whether `encode` leaves out the end of each text."""
        return [False] * len(texts)

    def fit(self, texts: Sequence[str], vectors: Floats) -> Mapping[str, np.ndarray]:
        """What `decode` needs to know of the training paragraphs. It is kept in the map's file."""
        return {}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Take on what `fit` returned."""
        self.state = state

    def use_device(self, name: str) -> None:
        """Take the value of `--device`, before any other call. Put models there when they load."""
        self._device_name = name
