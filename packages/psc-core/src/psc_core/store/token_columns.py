"""Converts the documents' tokens between Arrow and Python, and a shared history only once.

Each turn of a conversation repeats the turns before it. That costs little on disk, where it is
compressed, but Python would make a new object for every token of every turn.
"""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from psc_core.io.files import atomic
from psc_core.io.parquet import WRITE_OPTIONS
from psc_core.text.overlap import shared_length


def write_documents(path: Path, documents: pa.Table) -> None:
    """Write a table of documents so that what one repeats of another takes next to no space.

    zstd finds a repeat only within one page and its level's window, and not in a dictionary's
    indices, whose bits are packed across bytes.
    """
    with atomic(path) as scratch:
        pq.write_table(
            documents,
            scratch,
            **WRITE_OPTIONS,
            compression_level=5,
            data_page_size=2**25,
            use_dictionary=["token_lengths.list.element"],
        )


def as_arrays(sequences: Iterable[Sequence[int]]) -> Iterator[np.ndarray]:
    """Yield each sequence as an array of int32."""
    earlier: Sequence[int] = ()
    values = np.zeros(0, np.int32)
    for sequence in sequences:
        shared = shared_length(earlier, sequence)
        values = np.concatenate([values[:shared], np.array(sequence[shared:], np.int32)])
        earlier = sequence
        yield values


def lengths_of(token_ends: np.ndarray) -> np.ndarray:
    """Return how many characters each token adds."""
    return np.diff(token_ends, prepend=np.int32(0))


def ends_of(token_lengths: pa.ListScalar | None) -> Sequence[int]:
    """Return where each token ends in its text. Nothing, if the store lacks the tokens' lengths."""
    if token_lengths is None or not token_lengths.is_valid:
        return array("i")
    return array("i", np.cumsum(token_lengths.values.to_numpy(), dtype=np.intc).tobytes())


class TokenLists:
    """Makes a list of each document's tokens, out of the last list as far as that goes."""

    def __init__(self) -> None:
        self._values = np.zeros(0, np.int32)
        self._tokens: list[int] = []

    def of(self, cell: pa.ListScalar) -> list[int]:
        values = cell.values.to_numpy()
        length = min(len(values), len(self._values))
        differences = np.flatnonzero(values[:length] != self._values[:length])
        shared = differences[0] if len(differences) else length
        self._tokens = self._tokens[:shared] + values[shared:].tolist()
        self._values = values
        return self._tokens
