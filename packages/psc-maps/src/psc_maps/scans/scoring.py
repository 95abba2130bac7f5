"""Turns the activations of responses into their forecasts, their scores and their alarms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from psc_core import Example, Forecast, PscError, internal, kit, load_forecast
from psc_maps.forecasts.training_keys import opening_key, response_key

PASSES_CONTEXT = "It passes the end of the model's context."


@dataclass(frozen=True, kw_only=True)
class Response:
    """One document of the transcripts, which may have no boundary."""

    id: str
    group: str
    turn: int
    prompt: str = ""
    text: str = ""
    """The whole document as the model reads it."""
    labels: Mapping[str, Any]
    examples: Sequence[Example] = ()
    """One for each boundary, with that of a cut unit."""
    unread: str | None = None
    """Why all or some of it has no forecast, if so."""
    remarks: Sequence[str] = ()
    """The tokeniser's notes, each of which completes "3 of the documents ..."."""

    @classmethod
    def of(cls, examples: Sequence[Example], why_partly_read: str) -> Self:
        """Make a response from all its examples. The reason counts if text follows their units."""
        first = examples[0]
        return cls(
            id=first.document,
            group=first.group,
            turn=first.turn,
            prompt=first.prompt,
            text=first.text,
            labels=first.labels,
            examples=examples,
            unread=why_partly_read if _has_unread_text(examples[-1]) else None,
        )

    @classmethod
    def without_boundary(cls, unread: internal.UnreadDocument, labels: Mapping[str, Any]) -> Self:
        return cls(
            id=unread.id, group=unread.group, turn=unread.turn, labels=labels, unread=unread.reason
        )

    @property
    def conversation(self) -> str:
        return internal.conversation_of(self.id)


def _has_unread_text(last: Example) -> bool:
    """Return whether a document's last unit is followed by more of the same section."""
    if last.finished:
        return False
    end = last.reference_end
    sections = [section for section in last.sections if section.name == last.section]
    return any(last.text[max(end, section.start) : section.end].strip() for section in sections)


@dataclass(frozen=True)
class Scored:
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


def forecast_file(forecast: kit.Location) -> Path:
    """Return the checkpoint of a forecast that is named by that, or by its folder."""
    path = Path(forecast)
    return path if path.is_file() else path / internal.FORECAST_FILE


def open_forecast(path: kit.Location) -> Forecast:
    """Load a forecast, and refuse one that gives no single number to rank by."""
    forecast = load_forecast(path)
    classes = forecast.header.classes
    if forecast.header.is_multiclass:
        raise PscError(
            f"A scan ranks by one probability, and {path} has {len(classes)} classes.\n"
            f"Make the forecast again with --positive CLASS, such as --positive {classes[-1]!r}."
        )
    if forecast.header.is_outcome is None:
        header = forecast.header.model_copy(update={"is_outcome": _was_outcome(path)})
        return replace(forecast, header=header)
    return forecast


def _was_outcome(forecast: kit.Location) -> bool | None:
    """Return whether an older forecast's target was an outcome, which only its table records."""
    try:
        table = internal.earlier_provenance(forecast_file(forecast).with_name("forecasts.parquet"))
    except PscError:
        return None
    return table.settings.get("built_in") if table else None


def score_responses(
    forecast: Forecast, responses: Sequence[Response], streams: kit.Floats
) -> list[Scored]:
    """Score responses, given the `[boundaries, d_model]` streams of all of them in order."""
    scored = []
    start = 0
    for response in responses:
        end = start + len(response.examples)
        values = forecast.follow(streams[start:end]) if response.examples else []
        forecasts = np.array(values, float).tolist()
        scored.append(Scored(response, forecasts, forecast.threshold))
        start = end
    return scored


def was_trained_on(forecast: Forecast, conversation: Sequence[Response]) -> bool | None:
    """Return whether a forecast has learnt from a conversation or its prompt, if it can tell."""
    if not forecast.trained_on:
        return None
    first = next((response.examples[0] for response in conversation if response.examples), None)
    if first is None:
        return False
    return not forecast.trained_on.isdisjoint([response_key(first), opening_key(first)])
