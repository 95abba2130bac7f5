"""What a unit is: the stretch of text that a decoder guesses."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence


class Unit(ABC):
    """Cuts a text into pieces, each of which is then guessed from the token before it."""

    separator: str = "\n"
    """What stands before a unit in running text. The carrier ends with it."""
    stripped: bool = True
    """Whether the white space around a unit belongs to neither it nor its neighbour."""
    breaks_at_calls: bool = True
    """Whether a tool call is one whole unit. Otherwise `cuts` gets it as part of the text."""

    @abstractmethod
    def cuts(self, text: str, token_ends: Sequence[int]) -> Iterable[int]:
        """The character offsets at which one unit has ended. Each token ends at a `token_ends`.

        It is also called on text that is still being written, and the first cut stops the writing.
        So cut at the very end of a text only if the last unit is known to be whole.
        """
