"""Follows the visible text from boundary to boundary, so that each piece of it is counted once."""

from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from scipy import sparse

from psc_core import Examples, internal

Text = TypeVar("Text", bound=Sequence[Any])


def starts_later_turn(examples: Examples) -> np.ndarray:
    """Return whether each example is of a later turn than the one before it."""
    turns = examples.places()["turn"]
    return np.diff(turns, prepend=turns[:1]) > 0


class GrowingText(Generic[Text]):
    """Holds the text or the tokens of the latest row as a stack of numbered pieces.

    A row mostly adds a piece. But a template may rewrite the end of the history at a new turn, as
    when it drops reasoning, and the row then takes the pieces from there on away again.
    """

    def __init__(self) -> None:
        self.starts_text: list[bool] = []
        """Whether each row begins anew, and does not go on from the one before."""
        self._text: Text | None = None
        self._pieces = 0
        self._stack: list[tuple[int, int]] = []
        """The number of each piece of the latest text, and where it ends."""
        self._changes: list[tuple[int, int, int]] = []
        """A row, a piece, and 1 if the row adds it or -1 if it takes it away."""

    def new_pieces(self, text: Text, is_later_turn: bool) -> Iterator[Text]:
        """Take the next row's text, and yield the pieces that no earlier row has had."""
        earlier, self._text = self._text, text
        shared = 0 if earlier is None else internal.shared_length(earlier, text)
        only_grows = earlier is not None and shared == len(earlier)
        goes_on = only_grows or (is_later_turn and shared > 0)
        self.starts_text.append(not goes_on)
        if not goes_on:
            self._stack = []
        elif not only_grows:
            shared = _start_of_word(text, shared)
            while self._end > shared:
                self._change(self._stack.pop()[0], -1)
            # What both turns have is a piece of its own, so that the next turn can keep it.
            yield self._add(text, shared)
        yield self._add(text, len(text))

    def counts_by_row(self, counts: sparse.csr_array) -> sparse.csr_array:
        """Return how each row changes the counts of terms, from those of all the pieces."""
        rows, pieces, signs = np.array(self._changes).T
        shape = len(self.starts_text), self._pieces
        return sparse.csr_array((signs, (rows, pieces)), shape) @ counts

    @property
    def _end(self) -> int:
        return self._stack[-1][1] if self._stack else 0

    def _add(self, text: Any, end: int) -> Text:
        piece = text[self._end : end]
        self._stack.append((self._pieces, end))
        self._change(self._pieces, 1)
        self._pieces += 1
        return piece

    def _change(self, piece: int, sign: int) -> None:
        self._changes.append((len(self.starts_text) - 1, piece, sign))


def _start_of_word(text: Sequence[Any], place: int) -> int:
    """Return a place at or before this one that parts no word. Tokens can be parted anywhere."""
    if not isinstance(text, str):
        return place
    return max(text.rfind(space, 0, place) for space in " \n") + 1
