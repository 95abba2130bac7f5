"""Markers: what a model writes around its reasoning and its answer, and belongs to neither."""

import re
from dataclasses import dataclass

from psc_core.base.errors import PscError

_SPACING = {"<think>": ("\n", "\n", "\n\n"), "<|channel>thought": ("\n", "\n", "")}


@dataclass(frozen=True)
class Markers:
    """What opens and closes a model's reasoning, and what else its template puts in a response.

    A whole response reads `open`, the reasoning, `close`, `answer_header`, the answer, an end.
    """

    open: str = "<think>"
    close: str = "</think>"
    answer_header: str = ""
    channels: bool = False
    """Whether a response is a series of messages, each under a header, as gpt-oss writes it.

    `open` is then the header of reasoning, and `close` stands between any two messages.
    """
    ends: tuple[str, ...] = ()
    """What may follow a response: the model's end tokens, and the template's end of a turn."""

    @classmethod
    def parse(cls, text: str) -> "Markers":
        parts = text.split("...")
        if len(parts) != 2 or not all(parts) or parts[0] == parts[1]:
            raise PscError(f"Cannot read --markers {text}: write it like '<think>...</think>'.")
        return cls(open=parts[0], close=parts[1])

    @property
    def spellings(self) -> list[str]:
        """The markers and the header, as they stand in a response."""
        return [spelling for spelling in (self.open, self.close, self.answer_header) if spelling]

    @property
    def spacing(self) -> tuple[str, str, str]:
        """The line breaks that models write after `open`, before `close` and after `close`."""
        return _SPACING.get(self.open, ("", "", ""))

    @property
    def empty_reasoning(self) -> str:
        """What a model writes when it answers without thinking."""
        after_open, before_close, after_close = self.spacing
        return self.open + after_open + before_close + self.close + after_close + self.answer_header

    def are_open_after(self, prompt: str) -> bool:
        """Whether a prompt ends inside the reasoning, because its template has opened that."""
        return prompt.rstrip().endswith(self.open)

    def before_markers(self, text: str) -> str:
        """A turn's start without the markers that a prompt may add to open or skip reasoning."""
        if self.channels:
            return text.rstrip()
        return text.partition(self.open)[0].partition(self.close)[0].rstrip()

    def before_ends(self, text: str) -> str:
        """A response without the end tokens that some tools save with it."""
        # Mistral's end token, `</s>`, also closes HTML's `<s>`.
        ends = [end for end in self.ends if not _closes_a_tag_in(text, end)]
        answer_closing_tag = self.answer_header.replace("<", "</")
        if answer_closing_tag and answer_closing_tag in self.ends:
            ends.append(answer_closing_tag)
        length = len(text)
        while True:
            last = length
            while last > 0 and text[last - 1].isspace():
                last -= 1
            end_lengths = [len(end) for end in ends if text.endswith(end, 0, last)]
            if not end_lengths:
                return text[:length]
            length = last - max(end_lengths)


def _closes_a_tag_in(text: str, end: str) -> bool:
    return end.startswith("</") and f"<{end[2:]}" in text


_OPENING_TAG = re.compile(r"(?i)([<\[])([\w:]*(?:think|thought|reason)\w*)([>\]])")
_IRREGULAR_PAIRS = (
    Markers("<|START_THINKING|>", "<|END_THINKING|>"),
    Markers("<|channel>thought", "<channel|>"),
    Markers("\u25c1think\u25b7", "\u25c1/think\u25b7"),
)
"""Pairs that `_OPENING_TAG` misses: they are not spelt as `<tag>` and `</tag>`."""


def markers_named_in(text: str) -> list[Markers]:
    """The pairs of markers that a text spells, such as a template's source or a whole response."""
    tags = _OPENING_TAG.finditer(text)
    pairs = dict.fromkeys(Markers(tag[0], f"{tag[1]}/{tag[2]}{tag[3]}") for tag in tags)
    return [
        pair for pair in (*pairs, *_IRREGULAR_PAIRS) if pair.open in text and pair.close in text
    ]
