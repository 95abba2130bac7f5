"""Finds what is new in a turn of a conversation, whose text holds all the turns before it."""

from dataclasses import dataclass
from functools import cached_property

from psc_core.internal import shared_length
from psc_eval.database.roles import MessageSpan, find_messages


@dataclass(frozen=True)
class TurnText:
    """One document as the model read it, with the stretch in which its units lie."""

    text: str
    units_start: int
    units_end: int

    @cached_property
    def messages(self) -> list[MessageSpan]:
        """The messages before the units. The last of them is the start of the response."""
        return find_messages(self.text[: self.units_start])

    def first_new_character(self, earlier: "TurnText | None") -> int:
        """Return where the text starts that an earlier turn of the conversation has not shown."""
        if earlier is None:
            return 0
        shared = shared_length(earlier.text, self.text[: self.units_start])
        if shared >= earlier.units_end:
            return shared
        # A template may write an earlier turn in another way, such as without its reasoning.
        if len(self.messages) > len(earlier.messages):
            return self.messages[len(earlier.messages) - 1].end
        return self.text.rfind("\n", 0, shared) + 1
