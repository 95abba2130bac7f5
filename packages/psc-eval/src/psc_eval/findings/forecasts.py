"""What a forecast shows: whether it can be read, beyond what, how early, and whether it is used."""

from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from psc_core.internal import Row
from psc_eval.database.queries import fetch
from psc_eval.database.unrecorded_methods import looks_built_in
from psc_eval.findings.finding import Finding, Question, Verdict, judge
from psc_eval.findings.run_results import RunResults
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.forecasts import calibration

MAIN_READER = "activations"
"""The reader whose forecast is saved, and which the findings are about."""
JOINT_READER = "both"
READER_ORDER = (MAIN_READER, JOINT_READER, "words", "context", "position", "against")
"""The built-in readers as they are shown. Those of plugins follow."""
_METRIC_ORDER = ("auroc", "recall_at_1pct", "accuracy", "spearman", "r2")


@dataclass(frozen=True)
class Earliness:
    """How far before its event a target can be read."""

    furthest: Estimate | None
    """The last of an unbroken series of stretches above chance, which starts at the event."""
    beyond: int
    """How many stretches lie further out."""
    above_chance_beyond: int


@dataclass(frozen=True)
class SteeringEffect:
    finding: Finding
    contrast: Estimate
    """Pushing up minus pushing down, along the forecast's direction."""
    random_contrasts: list[Estimate]
    """The same along each random direction."""
    typical_random_effect: float
    """The root mean square of those."""
    most_cut_off: float
    """The largest share of any direction's texts that was cut off."""


class ForecastFindings:
    def __init__(self, results: RunResults, target: str) -> None:
        self.results = results
        self.target = target
        [self.settings] = (
            source.settings
            for source in results.sources
            if (source.kind, source.name) == ("forecasts", target)
        )
        self.classes: list[str] = self.settings["classes"]
        values = results.estimates(kind="forecast", target=target, statistic="value", nearest=None)
        self.values = {(value.method, value.metric): value for value in values}
        """Each reader's result on all the test examples, by reader and metric."""
        measured = {value.metric for value in values}
        self.metrics = [metric for metric in _METRIC_ORDER if metric in measured]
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

    def value(self, reader: str) -> Estimate:
        return self.values[reader, self.metrics[0]]

    def contrast(self, reader: str, other: str) -> Estimate:
        [contrast] = self.results.estimates(
            kind="forecast", target=self.target, method=reader, other=other, metric=self.metrics[0]
        )
        return contrast

    def controls(self, reader: str, role: str) -> list[str]:
        """Return a reader's controls of one role, the best first."""
        roles = self.results.controls_of(reader, "forecast", self.target)
        names = [name for name in self.readers if roles.get(name) == role]
        return sorted(names, key=lambda name: -self.value(name).merit)

    @property
    def best_text_reader(self) -> str:
        return self.controls(MAIN_READER, "text")[0]

    def readable(self) -> Finding:
        value = self.value(MAIN_READER)
        if value.above_chance:
            verdict = Verdict.YES
        elif self.value(self.best_text_reader).above_chance:
            verdict = Verdict.ONLY_FROM_TEXT
        else:
            verdict = Verdict.UNCLEAR
        return Finding(Question.READABLE, verdict, MAIN_READER, value)

    def beyond_text(self) -> Finding:
        return self._judge(Question.BEYOND_TEXT, MAIN_READER, "text")

    def adds_to_text(self) -> Finding:
        return self._judge(Question.ADDS_TO_TEXT, JOINT_READER, "text")

    def beyond_peer(self) -> Finding:
        return self._judge(Question.BEYOND_PEER, MAIN_READER, "peer")

    def _judge(self, question: Question, reader: str, role: str) -> Finding:
        """Judge a reader against its controls. To beat them counts only above chance."""
        contrasts = [self.contrast(reader, control) for control in self.controls(reader, role)]
        finding = judge(question, reader, contrasts)
        if finding.verdict == Verdict.YES and not self.value(reader).above_chance:
            return replace(finding, verdict=Verdict.UNCLEAR)
        return finding

    def earliness(self) -> Earliness | None:
        values = self.results.estimates(
            kind="forecast", target=self.target, statistic="value", method=MAIN_READER
        )
        stretches = [value for value in values if value.nearest is not None]
        if len(stretches) < 2 or not self.value(MAIN_READER).above_chance:
            return None
        return earliness_of(stretches)

    def steering(self) -> SteeringEffect | None:
        estimates = self.results.estimates(kind="steering", target=self.target)
        if not estimates:
            return None
        pushes = self.results.methods_of("steering", self.target)
        [push] = (push.name for push in pushes if push.role == "activations")
        contrast = self._up_minus_down(push)
        random_contrasts = [
            self._up_minus_down(name) for name in self._push_controls(push, "random")
        ]
        random_effects = [random_contrast.merit for random_contrast in random_contrasts]
        # Random directions' effects scatter around 0, so this is a t-test with so many of them.
        typical = float(np.sqrt(np.mean(np.square(random_effects))))
        threshold = typical * stdtrit(len(random_effects), 0.975)
        finding = judge(Question.CAUSAL, contrast.method, [contrast])
        if contrast.lead and abs(contrast.merit) <= threshold:
            finding = replace(finding, verdict=Verdict.LIKE_RANDOM)
        elif contrast.lead and contrast.metric != self.target:
            finding = replace(finding, verdict=Verdict.OTHER_OUTCOME)
        cut_off = max(estimate.merit for estimate in estimates if estimate.statistic == "cut_off")
        return SteeringEffect(finding, contrast, random_contrasts, typical, cut_off)

    def _push_controls(self, push: str, role: str) -> list[str]:
        roles = self.results.controls_of(push, "steering", self.target)
        return [name for name in roles if roles[name] == role]

    def _up_minus_down(self, up: str) -> Estimate:
        """Return a push's contrast with the opposite one, which is its control of role `other`."""
        [down] = self._push_controls(up, "other")
        [contrast] = self.results.estimates(
            kind="steering", target=self.target, method=up, other=down
        )
        return contrast

    def rarer_class(self) -> tuple[str, int] | None:
        """Return the rarer of two classes, and how many test groups have it."""
        if len(self.classes) != 2:
            return None
        [row] = fetch(
            self.results.db,
            """SELECT true_class, count(DISTINCT "group") FROM _forecasts
            WHERE run = ? AND target = ? GROUP BY 1 ORDER BY 2, 1 LIMIT 1""",
            [self.results.run, self.target],
        )
        name, groups = row.values()
        return name, groups

    def calibration(self) -> dict[str, pd.DataFrame]:
        """Return for each reader the mean `forecast` and `outcome` in each of some equal shares."""
        outcome = "(true_class = forecast_class)::DOUBLE" if len(self.classes) > 2 else "truth"
        sql = f"""SELECT reader, forecast, {outcome} AS outcome FROM _forecasts
            WHERE run = ? AND target = ?"""
        rows = pd.DataFrame(fetch(self.results.db, sql, [self.results.run, self.target]))
        return {reader: calibration(rows[rows["reader"] == reader]) for reader in self.readers}


def forecast_error(row: Row, classes: list[str]) -> float:
    """Return how far a row of `forecast_examples` is off. With several classes, it is 0 or 1."""
    if len(classes) > 2:
        return float(row["forecast_class"] != row["true_class"])
    return abs(row["forecast"] - row["truth"])


def earliness_of(stretches: list[Estimate]) -> Earliness:
    outwards = sorted(stretches, key=lambda stretch: stretch.nearest or 0)
    reached = list(takewhile(lambda stretch: stretch.above_chance, outwards))
    beyond = outwards[len(reached) :]
    above_chance = [stretch for stretch in beyond if stretch.above_chance]
    return Earliness(reached[-1] if reached else None, len(beyond), len(above_chance))
