"""A target's value at each boundary, read so that using a boundary never depends on its outcome."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from psc_core import Example, Future, PscError, internal, kit
from psc_maps.forecasts.budget import Budget
from psc_maps.forecasts.gaps import LackingBoundaries, missing_when_cut_off
from psc_maps.forecasts.label_span import LabelSpan, classes_at_boundaries, find_span
from psc_maps.forecasts.labels import LabelledStore
from psc_maps.forecasts.responses import ResponseLayout, written_in_response
from psc_maps.forecasts.target import HoldOut, Target
from psc_maps.outcomes.stored_future import stored_futures

_LARGER_BUDGET = "generate with a larger --max-new-tokens"


@dataclass(kw_only=True)
class TargetValues:
    """What a forecast is to learn. Each list has an entry for each row of the store."""

    values: list[Any] = field(default_factory=list)
    """None where the boundary is not used, or its label is missing."""
    ahead: list[float | None] = field(default_factory=list)
    """How many tokens after the boundary the target's event lies, if that is known."""
    written: list[int]
    """The tokens since the first boundary of the response, or of the conversation if the label
    belongs to all its turns."""
    is_held_out: list[bool] = field(default_factory=list)
    whole_response: bool
    """Whether the target has one value for a whole response or conversation."""
    follows_reasoning: bool
    """Whether reasoning was written before the first boundary of any response."""
    horizon: int | None
    """Within how many tokens the target is asked, if not to the response's end."""
    like_positions: bool
    """Whether only boundaries that lie equally far into their responses may be compared."""
    remarks: list[str] = field(default_factory=list)
    withheld: str | None = None
    """Why no verdict may be given, and what to do."""


def read_target_values(
    source: LabelledStore, target: Target, hold_out: HoldOut, horizon: int | None
) -> TargetValues:
    """Read the target at each row of a store, which should be the one `with_cut_units`."""
    target.require_takes_horizon(horizon)
    if target.outcome:
        target.outcome.require_calls(source.store.manifest.call_format, source.store.path)
    return _TargetReader(source, target, horizon).read(hold_out)


class _TargetReader:
    """One target on one store. Which boundaries are used is settled before any is measured."""

    def __init__(self, source: LabelledStore, target: Target, horizon: int | None) -> None:
        self._source = source
        self._target = target
        self._responses = [
            ResponseLayout.of(examples, target.label) for examples in source.documents()
        ]
        self._budget = Budget.of(self._responses, source.store.manifest)
        self._span = self._find_span()
        self._whole_response = self._span.is_of_whole_response
        self._horizon = horizon or self._default_horizon()
        self._is_used = np.concatenate([self._usable(response) for response in self._responses])
        self._require_a_boundary()

    def _find_span(self) -> LabelSpan:
        outcome = self._target.outcome
        if not outcome:
            return find_span(self._source, str(self._target.label), self._responses)
        written = written_in_response(self._responses)
        return LabelSpan(is_of_whole_response=outcome.scope == "response", written=written)

    def _default_horizon(self) -> int | None:
        if self._whole_response:
            return None
        if self._target.outcome:
            enough = self._target.outcome.declared.decided_within
            return self._budget.default_horizon(self._responses, enough)
        # A label of single units is seldom made for the cut ones, and those are the longer ones.
        # So it is used only where nearly any unit would have had room.
        table = self._source.store.rows(["position", "end"])
        lengths = table["end"].to_numpy() - table["position"].to_numpy()
        long_unit = int(np.quantile(lengths, 0.99)) + 1
        return self._budget.default_horizon(self._responses, long_unit)

    def _usable(self, response: ResponseLayout) -> np.ndarray:
        if self._horizon:
            return self._budget.limit(response) - response.boundaries >= self._horizon
        is_known = response.finished or self._whole_response or not self._target.outcome
        return np.full(len(response.boundaries), is_known)

    def _require_a_boundary(self) -> None:
        if self._horizon and not self._is_used.any():
            most = max(self._budget.left_at_start(self._responses), default=0)
            raise PscError(
                f"A horizon of {self._horizon:,} tokens fits no boundary: responses were cut off, "
                f"and at most {most:,} tokens of their budget were left.\n"
                f"Use a smaller --horizon, or {_LARGER_BUDGET}."
            )

    def read(self, hold_out: HoldOut) -> TargetValues:
        horizon = self._horizon if self._target.outcome else None
        reading = TargetValues(
            written=self._span.written,
            whole_response=self._whole_response,
            follows_reasoning=any(response.follows_reasoning for response in self._responses),
            horizon=horizon,
            like_positions=bool(horizon) and self._nears_with_position(),
        )
        with kit.progress("reading the target", len(self._is_used)) as bar:
            for examples in self._source.documents():
                futures = stored_futures(examples, horizon)
                for example, future in zip(examples, futures, strict=True):
                    is_used = self._is_used[len(reading.values)]
                    value, ahead = self._measure(example, future) if is_used else (None, None)
                    reading.values.append(value)
                    reading.ahead.append(ahead)
                    reading.is_held_out.append(hold_out.includes(example))
                bar.advance(len(examples))
        hold_out.require_met(len(reading.values))
        reading.values = self._target.merged(reading.values)
        self._require_two_values(reading)

        lacking = LackingBoundaries.of(self._source.store, self._responses)
        reading.remarks = [*self._remarks(reading), *lacking.remarks()]
        reading.withheld = self._withheld_for_boundaries(lacking)
        if not reading.withheld:
            reading.withheld = self._withheld_for_gaps(reading)
        return reading

    def _nears_with_position(self) -> bool:
        outcome = self._target.outcome
        if not outcome or outcome.scope != "rest" or outcome.declared.decided_within:
            return False
        return outcome.declared.nears_with_position

    def _measure(self, example: Example, future: Future) -> tuple[Any, float | None]:
        outcome = self._target.outcome
        if outcome:
            value = outcome.read_as_target(future)
            return value, None if value is None else outcome.tokens_to_event(future)
        # A label of a single boundary may be of anything, so it has no known event.
        has_event = self._whole_response and future.finished
        value = example.labels[str(self._target.label)]
        return value, future.tokens if has_event else None

    def _require_two_values(self, reading: TargetValues) -> None:
        if not reading.horizon or len(set(reading.values) - {None}) > 1:
            return
        value = next((value for value in reading.values if value is not None), None)
        fault = (
            f"Within {reading.horizon:,} tokens, {self._target.name!r} is {value} at all the "
            f"{self._is_used.sum():,} boundaries that can be used, so there is nothing to forecast."
        )
        if not self._budget.was_reached:
            raise PscError(f"{fault}\nChoose another --horizon.")
        raise PscError(
            f"{self._cut_off_sentence()} {fault}\nChoose another --horizon, or {_LARGER_BUDGET}."
        )

    def _cut_off_sentence(self) -> str:
        cut_off = sum(not response.finished for response in self._responses)
        where = f", at {self._budget.describe()}" if self._budget.was_reached else ""
        return f"{cut_off:,} of the {len(self._responses):,} responses were cut off{where}."

    def _remarks(self, reading: TargetValues) -> Iterator[str]:
        if not all(response.finished for response in self._responses):
            yield self._cut_off_sentence()
            if self._whole_response:
                yield self._how_cut_off_responses_count(reading)
        if self._span.remark:
            yield self._span.remark
        if reading.horizon:
            yield f"The target is asked within {reading.horizon:,} tokens."
        if self._target.outcome:
            yield from self._target.outcome.remarks()
        for reason, count in Counter(self._reasons_left_out(reading)).items():
            yield f"{count:,} of {len(reading.values):,} examples {reason}, and are left out."

        unreached = self._source.store.manifest.counts.get("cut_before_any_boundary")
        if unreached:
            yield f"{unreached:,} more responses were cut off before their first boundary."
        if self._whole_response and reading.follows_reasoning:
            yield (
                "The first boundary comes after the reasoning, which may have settled the target. "
                "To forecast from before it, capture with --section all."
            )

    def _how_cut_off_responses_count(self, reading: TargetValues) -> str:
        if not self._target.outcome:
            return "Those that have a label stay in, with all their boundaries."
        if not self._target.outcome.is_graded:
            is_a_class = internal.UNFINISHED in reading.values
            return f"They {'form the class unfinished' if is_a_class else 'are read as they are'}."
        grades = Counter(
            reading.values[row]
            for row, response in zip(self._first_rows(), self._responses, strict=True)
            if not response.finished
        )
        return (
            f"The target is the right answer within the budget: {grades[True]:,} of those had "
            f"marked it in full, and {grades[False]:,} count as wrong."
        )

    def _first_rows(self) -> np.ndarray:
        sizes = np.array([len(response.boundaries) for response in self._responses])
        return np.cumsum(sizes) - sizes

    def _reasons_left_out(self, reading: TargetValues) -> Iterator[str]:
        responses = (response for response in self._responses for _ in response.boundaries)
        for response, is_used, value in zip(responses, self._is_used, reading.values, strict=True):
            if is_used:
                if value is None:
                    yield "have a missing label"
            elif self._budget.is_stray(response):
                yield "are of a response that was cut off long before any token limit"
            else:
                yield f"had fewer than {self._horizon:,} tokens of the budget left"

    def _withheld_for_boundaries(self, lacking: LackingBoundaries) -> str | None:
        if self._whole_response:  # Its verdict rests on each response's first boundary.
            return lacking.reason_to_withhold(lacking.whole_responses, len(self._responses))
        count = lacking.within(self._budget, self._horizon)
        return lacking.reason_to_withhold(count, int(self._is_used.sum()))

    def _withheld_for_gaps(self, reading: TargetValues) -> str | None:
        outcome = self._target.outcome
        if outcome and outcome.is_graded:
            return None
        values = reading.values if outcome else classes_at_boundaries(self._responses)
        is_missing = np.array([value is None for value in values])
        if self._whole_response:
            is_missing = is_missing[self._first_rows()]
            is_cut = np.array([not response.finished for response in self._responses])
        else:
            is_missing = is_missing[self._is_used]
            is_cut = self._source.store.rows(["cut_unit"])["cut_unit"].to_numpy()[self._is_used]
        name = self._target.name if outcome else str(self._target.label)
        return missing_when_cut_off(name, is_missing, is_cut)
