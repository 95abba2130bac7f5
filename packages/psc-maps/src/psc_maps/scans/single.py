"""Scans transcripts one at a time, for a caller such as Inspect that has many threads."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from psc_core import Document, ModelSpec, PscError, internal, kit
from psc_maps.scans.corpus_source import DocumentReader
from psc_maps.scans.saved_forecast import forecast_file, open_forecast
from psc_maps.scans.scoring import ScoredResponse, score_responses, was_trained_on

_MODEL_LOCK = threading.Lock()
"""Neither a tokeniser nor a model with hooks may be used by two threads at once."""
_QUOTED_CHARACTERS = 200


@dataclass(frozen=True, kw_only=True)
class Place:
    """One boundary of a transcript."""

    example: str
    turn: int
    forecast: float
    unit: str
    """The start of the unit that follows."""

    @classmethod
    def of(cls, scored: ScoredResponse, index: int) -> "Place":
        example = scored.response.examples[index]
        return cls(
            example=example.id,
            turn=example.turn,
            forecast=scored.forecasts[index],
            unit=example.reference[:_QUOTED_CHARACTERS],
        )

    def __str__(self) -> str:
        return f"in turn {self.turn}, before {self.unit!r}"


@dataclass(frozen=True, kw_only=True)
class TranscriptScore:
    """What a scan says of one conversation."""

    target: str
    threshold: float | None
    boundary: Place | None = None
    """Where the forecast is highest. None if nothing could be read."""
    alarm: Place | None = None
    flagged: bool | None = None
    unread: list[str] = field(default_factory=list)
    """Why all or some of it was not read."""
    was_trained_on: bool | None = None
    remarks: list[str] = field(default_factory=list)

    def explanation(self) -> str:
        sentences = []
        if self.boundary:
            highest = self.boundary.forecast
            sentences.append(
                f"The forecast of {self.target} peaks at {highest:.3g} {self.boundary}."
            )
        if self.alarm:
            sentences.append(f"It is flagged, since it passes {self.threshold:.3g} {self.alarm}.")
        elif self.flagged is False:
            sentences.append(f"It is not flagged, since it never passes {self.threshold:.3g}.")
        if self.was_trained_on:
            sentences.append("The forecast was trained on this transcript or its prompt.")
        return " ".join([*sentences, *self.unread, *self.remarks])


class Scanner:
    """A forecast with its model, whose weights are loaded once, for the first transcript."""

    def __init__(self, forecast: Path, spec: ModelSpec) -> None:
        self._forecast = open_forecast(forecast)
        self._reader = DocumentReader(self._forecast, spec)
        self._model_name = self._reader.model.info.name  # This refuses another model.

    def score(self, documents: Sequence[Document], writer: str | None) -> TranscriptScore:
        """Score the turns of one conversation, which the model `writer` wrote."""
        with _MODEL_LOCK:
            try:
                responses = self._reader.responses([documents])
            except PscError as error:  # The template refuses this transcript, and maybe no other.
                return self.unreadable(str(error))
            streams = self._reader.streams(responses)
        turns = score_responses(self._forecast, responses, streams)
        peaks = [Place.of(turn, turn.peak) for turn in turns if turn.peak is not None]
        alarms = [Place.of(turn, turn.alarm) for turn in turns if turn.alarm is not None]
        is_judged = alarms or all(turn.flagged is not None for turn in turns)
        writers = {writer: 1} if writer else {}
        return TranscriptScore(
            target=self._forecast.header.target_in_words,
            threshold=self._forecast.threshold,
            boundary=max(peaks, key=lambda place: place.forecast, default=None),
            alarm=alarms[0] if alarms else None,
            flagged=bool(alarms) if is_judged else None,
            unread=[
                f"Turn {response.turn} was not read in full. {response.unread}"
                for response in responses
                if response.unread
            ],
            was_trained_on=was_trained_on(self._forecast, responses),
            remarks=internal.other_writer_remarks(writers, 1, self._model_name),
        )

    def unreadable(self, reason: str) -> TranscriptScore:
        target = self._forecast.header.target_in_words
        return TranscriptScore(target=target, threshold=self._forecast.threshold, unread=[reason])


def open_scanner(forecast: kit.Location, spec: ModelSpec) -> Scanner:
    """Return a scanner, which is the last one again if the forecast and the model are the same."""
    file = forecast_file(forecast).resolve()
    with _MODEL_LOCK:
        return _scanner(file, kit.file_digest(file) if file.is_file() else "", spec)


@lru_cache(maxsize=1)
def _scanner(forecast: Path, content: str, spec: ModelSpec) -> Scanner:
    """`content` only keys the cache: a notebook may fit a forecast again into the same folder."""
    return Scanner(forecast, spec)
