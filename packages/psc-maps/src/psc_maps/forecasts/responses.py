"""Where each response of a store starts and ends, and how far its boundaries lie into it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from psc_core import Example, internal
from psc_maps.outcomes.token_places import TokenPlaces, response_start

_TOKENS_OF_A_BREAK = 2


@dataclass(frozen=True, kw_only=True)
class ResponseLayout:
    """One document, in counts of tokens from the start of its prompt."""

    document: str
    conversation: str
    group: str
    turn: int
    start: int
    """How many tokens precede the response, its reasoning included."""
    boundaries: np.ndarray
    """How many tokens have been read at each stored boundary."""
    end_of_units: int
    end: int
    finished: bool
    follows_reasoning: bool
    """Whether reasoning was written before the first stored boundary."""
    lacks_cut_unit: bool
    """Whether it was cut off inside a unit whose boundary the store does not hold."""
    labels: list[Any]
    """The value of the target's label at each boundary, if the target has a label."""

    @classmethod
    def of(cls, examples: Sequence[Example], label: str | None) -> Self:
        first, last = examples[0], examples[-1]
        reasoning = [section for section in first.sections if section.name == "reasoning"]
        earlier_reasoning = [
            first.text[part.start : min(part.end, first.seen)] for part in reasoning
        ]
        ends_in_its_section = not first.sections or first.sections[-1].name == last.section
        has_more_text = len(last.tokens) - last.end > _TOKENS_OF_A_BREAK
        return cls(
            document=first.document,
            conversation=internal.conversation_of(first.document),
            group=first.group,
            turn=first.turn,
            start=response_start(examples),
            boundaries=np.array([example.position + 1 for example in examples]),
            end_of_units=last.end,
            end=TokenPlaces.of_document(examples).total,
            finished=bool(first.finished),
            follows_reasoning=any(text.strip() for text in earlier_reasoning),
            lacks_cut_unit=(
                not first.finished and not last.cut_unit and ends_in_its_section and has_more_text
            ),
            labels=[example.labels[label] for example in examples] if label else [],
        )

    @property
    def length(self) -> int:
        return self.end - self.start


def written_in_response(responses: Sequence[ResponseLayout]) -> list[int]:
    """Return, for each boundary, the tokens since the first boundary of its response."""
    written: list[int] = []
    for response in responses:
        written += (response.boundaries - response.boundaries[0]).tolist()
    return written


def written_in_conversation(
    responses: Sequence[ResponseLayout], conversations: list[str]
) -> list[int]:
    """Return, for each boundary, the tokens since the first boundary of its earliest turn."""
    openings: dict[str, ResponseLayout] = {}
    for conversation, response in zip(conversations, responses, strict=True):
        if conversation not in openings or response.turn < openings[conversation].turn:
            openings[conversation] = response

    written: list[int] = []
    for conversation, response in zip(conversations, responses, strict=True):
        opening = openings[conversation]
        earlier_turns = 0
        if response.turn > opening.turn:
            # A template may drop the reasoning of earlier turns, which shortens the transcript.
            earlier_turns = max(
                response.boundaries[0] - opening.boundaries[0], opening.end - opening.boundaries[0]
            )
        written += (earlier_turns + response.boundaries - response.boundaries[0]).tolist()
    return written
