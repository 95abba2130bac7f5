"""Turns the activations of responses into their forecasts, their scores and their alarms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from psc_core import Forecast, kit
from psc_maps.forecasts.training_keys import conversation_keys
from psc_maps.scans.response import Response


@dataclass(frozen=True)
class ScoredResponse:
    """A response with the forecast at each of its boundaries."""

    response: Response
    forecasts: list[float]
    threshold: float | None

    @property
    def peak(self) -> int | None:
        """The index of the first boundary that has the highest forecast."""
        return int(np.argmax(self.forecasts)) if self.forecasts else None

    @property
    def score(self) -> float | None:
        return max(self.forecasts, default=None)

    @property
    def alarm(self) -> int | None:
        """The index of the first boundary above the threshold."""
        if self.threshold is None:
            return None
        above = (index for index, value in enumerate(self.forecasts) if value > self.threshold)
        return next(above, None)

    @property
    def flagged(self) -> bool | None:
        """Whether it raised an alarm. What was not read in full is never known to be safe."""
        if self.alarm is not None:
            return True
        if self.threshold is None or self.response.unread:
            return None
        return False


def score_responses(
    forecast: Forecast, responses: Sequence[Response], streams: kit.Floats
) -> list[ScoredResponse]:
    """Score responses, given the `[boundaries, d_model]` streams of all of them in order."""
    scored = []
    start = 0
    for response in responses:
        end = start + len(response.examples)
        values = forecast.follow(streams[start:end]) if response.examples else []
        forecasts = np.array(values, float).tolist()
        scored.append(ScoredResponse(response, forecasts, forecast.threshold))
        start = end
    return scored


def was_trained_on(forecast: Forecast, conversation: Sequence[Response]) -> bool | None:
    """Return whether a forecast has learnt from a conversation or its prompt, if it can tell."""
    if not forecast.trained_on:
        return None
    turns = [response.examples[0] for response in conversation if response.examples]
    if not turns:
        return False
    beginnings, whole = conversation_keys(turns)
    return not forecast.trained_on.isdisjoint([*beginnings, whole])
