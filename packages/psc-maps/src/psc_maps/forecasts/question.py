"""The examples of a forecast, each with its truth and its fold. Every reader gets the same."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from psc_core import Outcome, PscError, Store, internal
from psc_maps.forecasts.alarm_spans import AlarmSpans
from psc_maps.forecasts.futures.distributions import Distributions, shares_of
from psc_maps.forecasts.labels import LabelledStore
from psc_maps.forecasts.responses import ResponseLayout
from psc_maps.forecasts.settings import ALARM_SETTINGS, POOLINGS, FitForecast
from psc_maps.forecasts.splitting import Splitting, left_out, split_examples
from psc_maps.forecasts.target import HoldOut, Target
from psc_maps.forecasts.target_values import TargetValues, read_target_values
from psc_maps.forecasts.within import within_label
from psc_maps.readers.problem import Monitoring, Problem, shared_with_opponents


@dataclass(frozen=True, kw_only=True)
class Question:
    """What a forecast is asked. Each array has an entry for each example that can be used."""

    source: LabelledStore
    target: str
    is_outcome: bool
    """Whether the target is an outcome, and not one of the user's labels."""
    is_graded: bool = False
    """Whether it is an outcome that compares the response with a gold answer."""
    event: str = Outcome.event
    """What the tokens `ahead` are counted to, in words."""
    classes: list[str]
    """Empty if the target is a number."""
    is_of_whole_response: bool = False
    """Whether the target has one value for a whole response, so that its first boundary leads."""
    follows_reasoning: bool = False
    horizon: int | None = None
    needs_like_positions: bool = False
    """Whether only boundaries equally far into their responses may be compared."""
    within: str | None
    """The label that examples must share to be compared."""
    indices: np.ndarray
    """Each example's index among the store's rows."""
    truths: np.ndarray
    """A number, or the index of a class. Of rollouts in two classes, it is the second's share."""
    distributions: Distributions | None = None
    """Set if the forecast is of futures."""
    ahead: np.ndarray
    written: np.ndarray
    spans: AlarmSpans | None = None
    """Set if the forecast gets a threshold, as one of two classes does unless it is of futures."""
    splitting: Splitting
    is_held_out: bool
    withheld: dict[str, str]
    """Under `all`, why the data allow no verdict, if so."""
    remarks: list[str]
    """What the user should know of how the examples were read, and of those left out."""

    @property
    def store(self) -> Store:
        return self.source.store

    def shared_with(self, opponents: internal.Opponents) -> "Question":
        """Return the question on the examples that every opponent has, or refuse what is left."""
        is_shared_row = shared_with_opponents(opponents)
        kept = is_shared_row[self.indices]
        is_dropped = np.zeros(len(is_shared_row), bool)
        is_dropped[self.indices[~kept]] = True
        withheld = self.withheld
        selective = opponents.why_selective(self.indices)
        if selective:
            withheld = {"all": selective} | withheld
        question = replace(
            self,
            indices=self.indices[kept],
            truths=self.truths[kept],
            distributions=self.distributions and self.distributions.limited_to(kept),
            ahead=self.ahead[kept],
            written=self.written[kept],
            spans=self.spans and self.spans.limited_to(kept),
            splitting=self.splitting.limited_to(kept),
            remarks=[*self.remarks, *left_out(is_dropped, "are not in the peer's store")],
            withheld=withheld,
        )
        question.require_answerable()
        return question

    def require_answerable(self) -> None:
        self.splitting.require_enough_groups(self.remarks)
        if self.distributions:
            shares = shares_of(self.distributions.counts)
            self.splitting.require_two_values(self.target, shares, [], self.remarks)
        else:
            self.splitting.require_two_values(self.target, self.truths, self.classes, self.remarks)

    def problem(self, settings: FitForecast) -> Problem:
        targets = self.truths[:, None]
        unbiased_shares = None
        if self.distributions:
            # Weights by the number of rollouts would favour the unsure boundaries, which get more.
            targets = shares_of(self.distributions.counts)
            unbiased_shares = shares_of(self.distributions.first_counts)
        elif len(self.classes) > 2:
            targets = np.eye(len(self.classes))[self.truths.astype(int)]
        weights = np.ones(len(self.indices))
        is_first = self.written == 0
        if self.is_of_whole_response and is_first.any() and not is_first.all():
            # The verdict rests on the first boundaries, so they carry half of the weight.
            weights[is_first] = (~is_first).sum() / is_first.sum()
        return Problem(
            indices=self.indices,
            targets=targets,
            weights=weights,
            groups=self.splitting.groups,
            folds=self.splitting.folds,
            classes=len(self.classes),
            unbiased_shares=unbiased_shares,
            is_held_out=self.is_held_out,
            monitoring=self._monitoring(settings),
        )

    def _monitoring(self, settings: FitForecast) -> Monitoring | None:
        if self.spans is None:
            return None
        places = self.spans.places
        poolings: tuple[str, ...] = (settings.pooling,)
        if settings.pooling == "auto":
            poolings = POOLINGS if self.is_of_whole_response and places.any() else ("last",)
        _, spans = np.unique(self.spans.names, return_inverse=True)
        return Monitoring(
            places=places, spans=spans, poolings=poolings, false_alarms=settings.false_alarms
        )


def read_question(settings: FitForecast) -> Question:
    """Read the target at every boundary, and refuse a question that the store cannot answer."""
    store = Store(settings.store).with_cut_units()
    source = LabelledStore(store, settings.labels)
    target = Target(settings.target_name, source.schema.names)
    hold_out = HoldOut(settings.hold_out, source.schema.names)
    within = within_label(settings.within, target, source.schema.names)
    remarks = [*store.manifest.remarks, *source.remarks, *target.remarks]
    if target.outcome and target.label:
        remarks += target.outcome.check_label(_labels_of_responses(source))

    reading = read_target_values(source, target, hold_out, settings.horizon)
    groups = len(source.store.rows(["group"])["group"].unique())
    encoded = target.truths(reading.values, groups, settings)
    remarks += [*encoded.remarks, *reading.remarks]
    has_truth = ~np.isnan(encoded.values)
    has_value = np.array([value is not None for value in reading.values])
    remarks += left_out(has_value & ~has_truth, "have a missing label")
    usable, splitting = split_examples(settings, store, has_truth, reading.is_held_out, remarks)

    spans = _alarm_spans(settings, source, reading, encoded.classes)

    reasons = [reason for reason in (internal.find_leak(store), reading.withheld) if reason]
    question = Question(
        source=source,
        target=settings.target_name,
        is_outcome=target.outcome is not None,
        is_graded=bool(target.outcome and target.outcome.is_graded),
        event=target.outcome.event if target.outcome else Outcome.event,
        classes=encoded.classes,
        is_of_whole_response=reading.whole_response,
        follows_reasoning=reading.follows_reasoning,
        horizon=reading.horizon,
        needs_like_positions=reading.like_positions,
        within=within,
        indices=np.flatnonzero(usable),
        truths=np.array(encoded.values)[usable],
        ahead=target.distances(reading.ahead, encoded)[usable],
        written=np.array(reading.written)[usable],
        spans=spans and spans.limited_to(usable),
        splitting=splitting,
        is_held_out=bool(settings.hold_out),
        withheld={"all": " ".join(reasons)} if reasons else {},
        remarks=remarks,
    )
    question.require_answerable()
    question.remarks.extend(splitting.untrained_classes(question.truths, question.classes))
    return question


def _alarm_spans(
    settings: FitForecast, source: LabelledStore, reading: TargetValues, classes: list[str]
) -> AlarmSpans | None:
    """Return the spans of all the store's rows, and refuse settings that the target rules out."""
    target = settings.target_name
    if len(classes) != 2:
        _refuse_alarm_settings(settings, classes)
        return None
    if settings.pooling not in ("auto", "last") and not reading.whole_response:
        raise PscError(
            f"--pooling needs a target that has one value for a whole response, and {target!r} "
            "can change from one boundary to the next."
        )
    responses = [ResponseLayout.of(examples, None) for examples in source.documents()]
    return AlarmSpans.of(responses, reading.written)


def _refuse_alarm_settings(settings: FitForecast, classes: list[str]) -> None:
    given = [key for key in ALARM_SETTINGS if key in settings.flags()]
    if given:
        flag = given[0].replace("_", "-")
        target = settings.target_name
        form = f"has {len(classes)}. Choose one with --positive" if classes else "is a number"
        raise PscError(f"--{flag} needs a target of two classes, and {target!r} {form}.")


def _labels_of_responses(source: LabelledStore) -> Iterator[Mapping[str, Any]]:
    for examples in source.documents():
        yield examples[0].labels
