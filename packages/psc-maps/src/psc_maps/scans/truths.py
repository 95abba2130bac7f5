"""What really happened in a scanned response, in the classes that the forecast was fitted to."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from psc_core import Future, internal
from psc_maps.forecasts.futures.classes import OWN_ANSWER
from psc_maps.outcomes.actual import actual_outcomes
from psc_maps.outcomes.label_names import find_label
from psc_maps.outcomes.named import NamedOutcome, find_outcome
from psc_maps.outcomes.stored_future import stored_futures
from psc_maps.scans.response import Response
from psc_maps.scans.scoring import ScoredResponse

_MOST_LISTED = 4


@dataclass(frozen=True)
class Truth:
    value: float | None = None
    """1 for the class that is forecast and 0 for the other, or a number. None if unknown."""
    ahead: float | None = None
    """The tokens from the alarm to the target's event."""


class TruthReader:
    """Reads a forecast's target in transcripts that have these labels, as far as they allow."""

    def __init__(
        self, header: internal.ForecastHeader, labels: Collection[str], knows_calls: bool
    ) -> None:
        self._header = header
        self._is_of_futures = bool(header.settings.get("futures"))
        namesake = find_label(header.target, labels)
        is_outcome = header.is_outcome
        if is_outcome is None:  # As when it was fitted, a label outranks an outcome.
            is_outcome = self._is_of_futures or namesake != header.target.lower()
        self.outcome = find_outcome(header.target) if is_outcome else None
        self.label = None if self.outcome or header.is_outcome else namesake
        """The label that is forecast, if the transcripts have it."""
        self.needed_label = self.outcome.label if self.outcome else header.target
        has_label = self.needed_label is None or find_label(self.needed_label, labels) is not None
        has_target = self.outcome is not None or self.label is not None
        lacks_calls = self.outcome and self.outcome.declared.needs_calls and not knows_calls
        is_readable = not lacks_calls and OWN_ANSWER not in header.classes
        self.can_tell = has_label and has_target and is_readable
        """Whether any truth can be known."""

    def read(self, scored: ScoredResponse) -> Truth:
        """Return a response's truth. Of two classes, it is positive if any boundary is."""
        if not self.can_tell:
            return Truth()
        response = scored.response
        if self.outcome is None:
            truths = [self._encode(value) for value in self._label_values(response)]
            return Truth(self._of_response(truths, scored.peak))
        if not response.examples:
            return Truth()
        return self._read_outcome(self.outcome, scored)

    def _read_outcome(self, outcome: NamedOutcome, scored: ScoredResponse) -> Truth:
        examples, alarm = scored.response.examples, scored.alarm
        futures = list(stored_futures(examples, self._header.horizon))
        values: list[Any]
        if self._is_of_futures:
            values = [actual.outcome for actual in actual_outcomes(outcome, examples)]
        elif outcome.scope == "response":
            values = [outcome.read_as_target(futures[0])] * len(futures)
        else:
            values = [self._value_in_view(outcome, future) for future in futures]
        truths = [self._encode(value) for value in values]
        truth = self._of_response(truths, scored.peak)
        if truth == 0 and self._header.classes and None in truths:
            return Truth()  # It was cut off, and what it would have done is not known.
        if alarm is None or 1 not in truths[alarm:]:
            return Truth(truth)
        # An alarm may come before the event is within the horizon.
        next_positive = truths.index(1, alarm)
        to_event = outcome.tokens_to_event(futures[next_positive])
        if to_event is None:
            return Truth(truth)
        to_positive = examples[next_positive].position - examples[alarm].position
        return Truth(truth, to_positive + to_event)

    def _label_values(self, response: Response) -> list[Any]:
        """Return the label at each boundary, or once for a response that has none."""
        rows = [example.labels for example in response.examples] or [response.labels]
        return [row.get(str(self.label)) for row in rows]

    def _value_in_view(self, outcome: NamedOutcome, future: Future) -> internal.Value:
        """Return an outcome's value, unless the response was cut off before that was decided."""
        horizon = self._header.horizon
        is_in_view = future.finished or (horizon is not None and future.tokens >= horizon)
        if is_in_view or outcome.tokens_to_event(future) is not None:
            return outcome.read_as_target(future)
        return None

    def _of_response(self, truths: Sequence[float | None], peak: int | None) -> float | None:
        if not self._header.classes:
            return truths[peak or 0]
        return max((truth for truth in truths if truth is not None), default=None)

    def _encode(self, value: Any) -> float | None:
        """Return a value's class or number, or None if it is missing or of neither class."""
        if self._is_missing(value):
            return None
        if not self._header.classes:
            return _as_number(value)
        negative, positive = self._header.classes
        if self.outcome and isinstance(value, str):
            value = self.outcome.merge([positive, negative, value])[value]
        if internal.label_key(value) == internal.label_key(positive):
            return 1.0
        if internal.label_key(value) == internal.label_key(negative):
            return 0.0
        # An outcome's new class, such as another tool, cannot be a misspelling of the chosen one.
        is_other_outcome = self.outcome is not None and value not in internal.NOT_KNOWN
        return 0.0 if is_other_outcome or negative == f"not {positive}" else None

    def _is_missing(self, value: Any) -> bool:
        if isinstance(value, list | dict):
            return True
        spelling = internal.label_spelling(value)
        keeps_words = self.outcome is not None or self._header.settings.get("read_as") == "classes"
        known = Counter([*self._header.classes, spelling])
        return internal.LabelClasses(known, keeps_words).name(spelling) is None

    def unknown_values(self, response: Response) -> set[str]:
        """Return those values of a response's label that the forecast has no place for."""
        if self.label is None:
            return set()
        values = [value for value in self._label_values(response) if not self._is_missing(value)]
        unknown = [value for value in values if self._encode(value) is None]
        return {internal.label_spelling(value)[:40] for value in unknown}

    def remarks(self, unknown_values: Counter[str]) -> Iterator[str]:
        """Say which values were left out, given the count of responses that have each."""
        if not unknown_values:
            return
        listed = _listed(name for name, _ in unknown_values.most_common(_MOST_LISTED))
        classes = self._header.classes
        known = f"the classes {_listed(classes)}" if classes else "numbers"
        yield (
            f"{unknown_values.total():,} responses have no truth, since their {self.label!r} is "
            f"such as {listed}, and the forecast knows only {known}."
        )


def _as_number(value: Any) -> float | None:
    try:
        number = float(internal.label_key(value))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _listed(names: Iterable[str]) -> str:
    return " and ".join(map(repr, names))
