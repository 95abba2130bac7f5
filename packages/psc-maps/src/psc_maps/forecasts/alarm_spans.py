"""The spans that a forecast's alarms are counted by: responses, or whole conversations."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from psc_maps.forecasts.responses import ResponseLayout, written_in_response


@dataclass(frozen=True, kw_only=True)
class AlarmSpans:
    """The response and the span of some boundaries. Each array has an entry for each boundary."""

    monitored: Literal["response", "conversation"]
    responses: np.ndarray
    """The number of the boundary's response."""
    names: np.ndarray
    """The id of its span."""
    tokens_left: np.ndarray

    @classmethod
    def of(cls, responses: Sequence[ResponseLayout], written: list[int]) -> Self:
        """Lay out a store's responses. `written` counts from the start of what the target is of."""
        is_of_conversation = written != written_in_response(responses)
        names = [response.document for response in responses]
        if is_of_conversation:
            names = [response.conversation for response in responses]
            if len(set(names)) == len(names):
                # The rows that log a conversation turn by turn share only their group.
                names = [response.group for response in responses]
        sizes = [len(response.boundaries) for response in responses]
        return cls(
            monitored="conversation" if is_of_conversation else "response",
            responses=np.repeat(np.arange(len(responses)), sizes),
            names=np.repeat(np.array(names, object), sizes),
            tokens_left=np.concatenate(tokens_left(responses, names)),
        )

    @property
    def places(self) -> np.ndarray:
        """For each boundary, how many of the same response come before it."""
        return np.arange(len(self.responses)) - np.searchsorted(self.responses, self.responses)

    def limited_to(self, is_kept: np.ndarray) -> Self:
        return replace(
            self,
            responses=self.responses[is_kept],
            names=self.names[is_kept],
            tokens_left=self.tokens_left[is_kept],
        )


def tokens_left(responses: Sequence[ResponseLayout], spans: Sequence[str]) -> list[np.ndarray]:
    """Return, for each response, the tokens from each of its boundaries to the end of its span.

    `spans` names the span of each response. Whatever stands between two turns is counted too.
    """
    members = defaultdict(list)
    for index, span in enumerate(spans):
        members[span].append(index)

    left = [response.end - response.boundaries for response in responses]
    for indices in members.values():
        latest_first = sorted(indices, key=lambda index: responses[index].turn, reverse=True)
        later = responses[latest_first[0]]
        after_end = 0
        for index in latest_first[1:]:
            response = responses[index]
            if response.turn < later.turn:
                # A template may drop the reasoning of earlier turns, which shortens the transcript.
                after_end += max(later.start - response.end, 0) + later.length
                later = response
            left[index] += after_end
    return left
