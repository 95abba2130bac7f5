"""What a reader of a forecast is, and what it is handed."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from psc_core.contracts.batch import Context
from psc_core.model.protocol import Floats


class Examples(Protocol):
    """The boundaries of a forecast, in the store's order. They hold no label and no later text."""

    @property
    def training(self) -> np.ndarray:
        """Which of them are of the training split, the only one that statistics may come from."""

    @property
    def sites(self) -> Sequence[str]:
        """Where `activations` can be asked for."""

    def activations(self, site: str) -> Floats:
        """`[examples, d_model]`. It needs `activations` in the reader's `reads`."""

    def contexts(self) -> Iterator[Context]:
        """The visible text of each. This and the two below need `context`."""

    def embeddings(self, encoder: str) -> Floats:
        """`[examples, width]`: all the visible text, through a sentence encoder."""

    def places(self) -> Mapping[str, np.ndarray]:
        """How far each lies into its document, by several measures."""


class Reader(ABC):
    """Turns boundaries into numbers. psc fits and tunes the forecast, alike for every reader."""

    reads: Collection[str] = ()
    """`activations`, `context`, or both. One that reads only the second is a control."""
    description: str | None = None
    """What it reads, in words that can follow "reads" in a report: "the last ten words"."""
    provenance: Mapping[str, Any] | None = None
    """What else decides its features than its options and the files that they name, as JSON."""

    @abstractmethod
    def features(self, examples: Examples) -> Iterable[tuple[str, Any]]:
        """One or more named `[examples, width]` matrices, of which validation chooses one.

        The columns of an array are standardised. A sparse matrix or a `LinearOperator` of scipy's
        is only centred.
        """
