"""What a reader of a forecast is, and what it is handed."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from psc_core.contracts.batch import Context
from psc_core.model.request import Floats


class Examples(Protocol):
    """The boundaries of a forecast, in the store's order. They hold no label and no later text."""

    @property
    def training(self) -> np.ndarray:
        """Whether each example may give statistics, such as a mean. Held-out ones may not."""

    @property
    def sites(self) -> Sequence[str]:
        """The sites that `activations` can be asked for."""

    def activations(self, site: str) -> Floats:
        """`[examples, d_model]` at a site. The reader's `reads` must have `activations`."""

    def contexts(self) -> Iterator[Context]:
        """The visible text of each example. The reader's `reads` must have `context`."""

    def embeddings(self, encoder: str) -> Floats:
        """`[examples, width]`: a sentence encoder's view of the visible text. Needs `context`."""

    def places(self) -> Mapping[str, np.ndarray]:
        """How far each example lies into its document, by several measures. Needs `context`."""


class Reader(ABC):
    """Turns boundaries into numbers. psc fits and tunes the forecast, alike for every reader."""

    reads: Collection[str] = ()
    """`activations`, `context`, or both. One that reads only the second joins the reader `text`."""
    description: str | None = None
    """What it reads, in words that can follow "reads" in a report: "the last ten words"."""
    provenance: Mapping[str, Any] | None = None
    """Whatever decides its features besides its options and the files they name, as JSON."""

    @abstractmethod
    def features(self, examples: Examples) -> Iterable[tuple[str, Any]]:
        """One or more named `[examples, width]` matrices, of which the training groups choose one.

        The columns of an array are standardised. A sparse matrix or a `LinearOperator` of scipy's
        is only centred.
        """
