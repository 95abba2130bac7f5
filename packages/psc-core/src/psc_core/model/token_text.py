"""The text of tokens that arrive one at a time, and where each of them ends in it."""

from collections.abc import Callable, Iterable, Sequence

BROKEN_CHARACTER = "\ufffd"
"""What a tokeniser gives for bytes that are not a whole character."""


class TokenText:
    """Decodes a growing list of tokens, in time that is linear in their number.

    A token cannot be decoded alone: its leading space depends on the token before, and a character
    may take several tokens. So each step decodes a short window, made of the tokens that last
    completed some text and of those that have come since.
    """

    def __init__(
        self, detokenize: Callable[[Sequence[int]], str], tokens: Iterable[int] = ()
    ) -> None:
        self.tokens: list[int] = []
        self.ends: list[int] = []
        """For each token, how many characters have been read with it, if only in part."""
        self.completed: list[str] = []
        """For each token, the text that it completes: none, if it stops inside a character."""
        self.was_revised = False
        """Whether a stray byte has changed text that was already complete."""
        self._detokenize = detokenize
        self._complete_length = 0
        self._pending_text = ""
        self._window_start = 0
        self._first_pending = 0
        self._known_text = ""
        """What the window's tokens before `_first_pending` decode to."""
        for token in tokens:
            self.add(token)

    @property
    def complete_text(self) -> str:
        """The text that further tokens will only add to."""
        return "".join(self.completed)

    @property
    def text(self) -> str:
        """All the text, with U+FFFD for a character that has only begun."""
        return self.complete_text + self._pending_text

    def stored_ends(self) -> list[int]:
        """`ends` as a store has them, where a token that stops inside a character ends later."""
        last_pieces = [piece + self._pending_text for piece in self.completed[-1:]]
        return ends_of_whole_characters(self.completed[:-1] + last_pieces)

    def add(self, token: int) -> None:
        self.tokens.append(token)
        window = self._detokenize(self.tokens[self._window_start :])
        extends_known_text = window.startswith(self._known_text)
        new_text = window[len(self._known_text) :]
        if window.endswith(BROKEN_CHARACTER):
            # With byte fallback, a begun character also garbles the whole ones just before it.
            self._hold_back(new_text if extends_known_text else BROKEN_CHARACTER)
        elif not extends_known_text:
            self._decode_anew()
        elif new_text:
            self._complete(new_text)
        else:
            self._hold_back("")

    def _hold_back(self, pending_text: str) -> None:
        self._pending_text = pending_text
        self.completed.append("")
        previous_end = self.ends[-1] if self.ends else 0
        self.ends.append(max(previous_end, self._complete_length + len(pending_text)))

    def _complete(self, new_text: str) -> None:
        self._pending_text = ""
        self.completed.append(new_text)
        self._complete_length += len(new_text)
        # Byte fallback shows each byte of a begun character as a character of its own.
        for index in range(self._first_pending, len(self.ends)):
            self.ends[index] = min(self.ends[index], self._complete_length)
        self.ends.append(self._complete_length)

        self._window_start = self._first_pending
        self._first_pending = len(self.tokens)
        self._known_text = self._detokenize(self.tokens[self._window_start :])

    def _decode_anew(self) -> None:
        self.was_revised = True
        self.completed = [""] * len(self.completed)
        self._complete_length = 0
        self._complete(self._detokenize(self.tokens))


def ends_of_whole_characters(pieces: list[str]) -> list[int]:
    """Where each token ends in the text. One that completes nothing ends with the next piece."""
    ends = []
    position = sum(map(len, pieces))
    end = position
    for piece in reversed(pieces):
        if piece:
            end = position
        ends.append(end)
        position -= len(piece)
    return ends[::-1]
