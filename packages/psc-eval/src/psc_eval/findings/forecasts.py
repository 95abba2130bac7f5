"""What a forecast shows: whether it can be read, beyond what, how early, and whether it is used."""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

import pandas as pd

from psc_core.internal import Row
from psc_eval.database.queries import fetch
from psc_eval.database.unrecorded_methods import looks_built_in
from psc_eval.findings.finding import ASKED_IN_ORDER, Finding, Question, Verdict, in_order, judge
from psc_eval.findings.old_formats import withheld_from_old_forecast
from psc_eval.findings.run_results import RunResults
from psc_eval.findings.steering import SteeringEffect, steering_effect
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.forecast_table import leading_formula
from psc_eval.statistics.forecasts import PROMPT, Part, calibration
from psc_eval.statistics.readers import CHANCE, CONSTANT, JOINT_READER, MAIN_READER, TEXT_READER

READER_ORDER = (
    *(MAIN_READER, JOINT_READER, TEXT_READER, "text+untrained", "text+peer", "against"),
    *("forced", "text+forced", "entropy", "text+entropy"),
    *("words", "context", "position"),
)
"""The built-in readers as they are shown. Those of plugins follow."""


@dataclass(frozen=True)
class Earliness:
    """How far before its event each question is answered with yes."""

    stretches: list[Estimate]
    """The result of the activations in each stretch, from the event outwards."""
    reached: dict[Question, int]
    """How many of them are a yes in an unbroken series that starts at the event.

    A stretch is asked only if all nearer ones are a yes, so asking several adds no false yes."""


@dataclass(frozen=True)
class Confound:
    """A label, or the prompt, with the results among the examples that share its value."""

    name: str
    part: str | None
    """None if it is the label of `--within`."""
    within: Estimate
    """The result of the activations. It has no value if the target never varies there."""
    gains: list[Estimate]
    """The joint reader minus each of its opponents."""
    alone: Estimate | None


@dataclass(frozen=True)
class ClassCount:
    name: str
    boundaries: int
    groups: int


class ForecastFindings:
    """The verdicts of one target's forecast, and the estimates that the report gives with them."""

    def __init__(self, results: RunResults, target: str) -> None:
        self.results = results
        self.target = target
        self.settings = results.settings_of("forecasts", target)
        self.classes: list[str] = self.settings["classes"]
        self.within: str | None = self.settings.get("within")
        self.is_of_futures = bool(self.settings.get("futures"))
        self.is_monitored = bool(self.settings.get("monitored"))
        values = self.estimates(statistic="value", part=None)
        # That recall counts single boundaries, and would be mistaken for a monitor's.
        values = [value for value in values if value.metric != "recall_at_1pct"]
        self.values = {(value.method, value.metric): value for value in values}
        """Each reader's leading results, by reader and metric."""
        self.plain_metric = leading_formula(self.settings, is_within=False)
        measured = {value.metric: value.within for value in values}
        self.metrics = sorted(
            measured, key=lambda name: (not measured[name], name != self.plain_metric)
        )
        """The findings go by the first."""
        readers = {method.name: method for method in results.methods_of("forecast", target)}
        names = [name for name in READER_ORDER if name in readers]
        names += [name for name in readers if name not in READER_ORDER]
        self.readers = {name: readers[name] for name in names if values}

    @property
    def built_in_target(self) -> str | None:
        """The built-in target's name without its argument. It is None for a user's label."""
        if self.settings.get("built_in", looks_built_in(self.target)):
            return self.target.partition(":")[0]
        return None

    def view(self, name: str, where: str = "true") -> list[Row]:
        """Return this forecast's rows of a view."""
        return self.results.view(name, f"target = ? AND {where}", self.target)

    def estimates(self, **fields: Any) -> list[Estimate]:
        """Return this forecast's estimates whose fields have these values."""
        return self.results.estimates(kind="forecast", target=self.target, **fields)

    def value(self, reader: str) -> Estimate:
        return self.values[reader, self.metrics[0]]

    def opponents(self, question: Question) -> list[str]:
        """Return the readers that the joint one must beat for a question, the main one first."""
        roles = self.results.controls_of(JOINT_READER, "forecast", self.target)
        role = "untrained" if question == Question.BEYOND_TEXT else "peer"
        names = [name for name in roles if roles[name] == role]
        if names and question == Question.BEYOND_TEXT and TEXT_READER in roles:
            names.append(TEXT_READER)
        return names

    def gains(self, question: Question, like: Estimate) -> list[Estimate]:
        """Return the joint reader minus a question's opponents, on the examples of an estimate."""
        same = {"part": like.part, "metric": like.metric, "nearest": like.nearest}
        return [
            contrast
            for other in self.opponents(question)
            for contrast in self.estimates(method=JOINT_READER, other=other, **same)
        ]

    @cached_property
    def _withheld(self) -> dict[str, str]:
        if "folds" in self.settings:
            return self.settings.get("withheld") or {}
        return withheld_from_old_forecast(
            self.results, self.target, self.settings, self.built_in_target
        )

    def flaws(self, question: Question) -> list[str]:
        """Return the reasons for which a question cannot be answered fairly."""
        reasons = [self._withheld[key] for key in ("all", question) if key in self._withheld]
        if self.within and question in ASKED_IN_ORDER and self.value(MAIN_READER).value is None:
            reasons.append(
                f"No two examples of one fold share their {self.within} and differ in the target, "
                "so the two cannot be told apart. Use data in which it varies, or another --within."
            )
        return [*reasons, *self.results.flaws_of("forecasts", self.target)]

    @cached_property
    def by_question(self) -> dict[Question, Finding]:
        """The three questions, asked in order."""
        value = self.value(MAIN_READER)
        same = {"method": MAIN_READER, "metric": value.metric, "part": None}
        leads = [lead for flat in (CHANCE, CONSTANT) for lead in self.estimates(other=flat, **same)]
        findings = [judge(Question.READABLE, MAIN_READER, leads, self.flaws(Question.READABLE))]
        for question in ASKED_IN_ORDER[1:]:
            gains = self.gains(question, value)
            findings.append(judge(question, JOINT_READER, gains, self.flaws(question)))
        return {finding.question: finding for finding in in_order(findings)}

    def published(self) -> list[Finding]:
        """Return the rows of the view `findings`."""
        steering = self.steering()
        return [*self.by_question.values(), *([steering.finding] if steering else [])]

    def steering(self) -> SteeringEffect | None:
        return steering_effect(self.results, self.target, self.flaws(Question.CAUSAL))

    def stretches(
        self, part: Part, reader: str = MAIN_READER, statistic: str = "value"
    ) -> list[Estimate]:
        """Return a reader's results by tokens ahead or tokens written, from the fewest up."""
        values = self.estimates(statistic=statistic, method=reader, part=part)
        return sorted(values, key=lambda value: value.nearest or 0)

    def earliness(self) -> Earliness | None:
        """Follow each question that is a yes outwards from the event, as far as it stays one."""
        stretches = self.stretches(Part.AHEAD)
        if len(stretches) < 2 or self.by_question[Question.READABLE].verdict != Verdict.YES:
            return None
        reached = {}
        candidates = stretches
        for question, finding in self.by_question.items():
            if finding.verdict != Verdict.YES:
                break
            candidates = list(takewhile(partial(self._holds, question), candidates))
            reached[question] = len(candidates)
        return Earliness(stretches, reached)

    def _holds(self, question: Question, stretch: Estimate) -> bool:
        if question == Question.READABLE:
            return bool(stretch.above_chance)
        return judge(question, JOINT_READER, self.gains(question, stretch)).verdict == Verdict.YES

    def confounds(self) -> list[Confound]:
        """Return the label of `--within`, the labels that come close alone, and the prompt."""
        alone = {value.within: value for value in self.estimates(part=Part.ALONE)}
        confounds = []
        for part in (None, Part.CONFOUND, Part.LATER):
            for value in self.estimates(statistic="value", method=MAIN_READER, part=part):
                if value.within:
                    gains = [gain for ask in ASKED_IN_ORDER[1:] for gain in self.gains(ask, value)]
                    by_itself = alone.get(value.within)
                    confounds.append(Confound(value.within, part, value, gains, by_itself))
        return sorted(confounds, key=lambda confound: confound.name == PROMPT)

    def run_contrasts(self) -> list[Estimate]:
        """Return each reader minus its namesake in other runs, in the order of the readers."""
        contrasts = [estimate for estimate in self.estimates() if estimate.other_run]
        order = list(self.readers)
        return sorted(
            contrasts, key=lambda row: (row.other_run, row.metric, order.index(row.method))
        )

    @cached_property
    def _leading_rows(self) -> str:
        """The SQL for the rows that the findings are about, given the run and the target."""
        rows = "FROM _forecasts WHERE run = ? AND target = ?"
        if self.settings.get("whole_response"):
            rows += " AND TRY_CAST(written AS INTEGER) = 0"
        return rows

    def class_counts(self) -> list[ClassCount]:
        """Return how often each of two classes was tested. Other targets have no counts."""
        if len(self.classes) != 2 or self.is_of_futures:
            return []
        sql = f"""SELECT count(DISTINCT example) AS boundaries, count(DISTINCT "group") AS groups
            {self._leading_rows} AND true_class = ?"""
        counts = []
        for name in self.classes:
            [row] = fetch(self.results.db, sql, [self.results.run, self.target, name])
            counts.append(ClassCount(name, **row))
        return counts

    @property
    def _forecast_and_outcome(self) -> str:
        """The SQL for a forecast, and for the `outcome` that a calibrated one equals on average."""
        is_multiclass = len(self.classes) > 2
        if self.is_of_futures and is_multiclass:
            return """unnest(class_probabilities) AS forecast,
                unnest(first_counts) / list_sum(first_counts) AS outcome"""
        if self.is_of_futures:
            return "forecast, first_counts[2] / list_sum(first_counts) AS outcome"
        if is_multiclass:
            return "forecast, (true_class = forecast_class)::DOUBLE AS outcome"
        return "forecast, truth AS outcome"

    def calibration(self) -> dict[str, pd.DataFrame]:
        """Return for each reader the mean `forecast` and `outcome` in each of some equal shares."""
        sql = f"SELECT reader, {self._forecast_and_outcome} {self._leading_rows}"
        rows = pd.DataFrame(fetch(self.results.db, sql, [self.results.run, self.target]))
        return {reader: calibration(rows[rows["reader"] == reader]) for reader in self.readers}


def forecast_error(row: Row, classes: list[str]) -> float:
    """Return how far a row of `forecast_examples` is off. With several classes, it is 0 or 1."""
    if len(classes) > 2:
        return float(row["forecast_class"] != row["true_class"])
    return abs(row["forecast"] - row["truth"])
