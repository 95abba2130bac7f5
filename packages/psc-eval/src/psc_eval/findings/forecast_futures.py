"""What a forecast of futures shows beyond its verdicts: its worth, and stopping early by it."""

from dataclasses import dataclass

from psc_eval.database.queries import fetch
from psc_eval.findings.finding import Finding, Question, judge
from psc_eval.findings.forecasts import ForecastFindings
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.forecast_stopping import (
    BUDGET,
    CONFIDENCE,
    LEADING_SAVING,
    STOPPING_READERS,
)
from psc_eval.statistics.forecasts import Part
from psc_eval.statistics.readers import (
    ENTROPY_READER,
    FORCED_READER,
    JOINT_READER,
    MAIN_READER,
    TEXT_READER,
)

CHEAP_OPPONENTS = (FORCED_READER, ENTROPY_READER)
"""The readers that need the model's output, and none of its activations."""
_SCORED_ROLLOUTS = """
    SELECT max(list_sum(first_counts))::INTEGER AS scored,
        max(list_sum(class_counts))::INTEGER AS most
    FROM _forecasts WHERE run = ? AND target = ?"""


@dataclass(frozen=True)
class CheapOpponent:
    """One of `CHEAP_OPPONENTS`, and its contrasts with the activations."""

    name: str
    alone: Estimate
    """The activations' score minus its own."""
    with_text: Estimate | None
    """That difference if each of the two is fitted together with the text."""

    @property
    def winning(self) -> Estimate | None:
        """A contrast in which it clearly beats the activations, if there is any."""
        for contrast in (self.alone, self.with_text):
            if contrast and contrast.lead < 0:
                return contrast
        return None


class FuturesForecastFindings:
    """The estimates that only a forecast of futures has."""

    def __init__(self, forecast: ForecastFindings) -> None:
        self.forecast = forecast

    def _first(self, **fields: object) -> Estimate | None:
        """Return the estimate with these fields, unless it is missing or has no value."""
        estimates = self.forecast.estimates(other_run=None, **fields)
        return next((estimate for estimate in estimates if estimate.value is not None), None)

    def rollouts(self) -> tuple[int, int]:
        """Return how many rollouts score a boundary, and the most that any boundary has."""
        results = self.forecast.results
        [row] = fetch(results.db, _SCORED_ROLLOUTS, [results.run, self.forecast.target])
        return row["scored"], row["most"]

    def ceiling(self, metric: str) -> Estimate | None:
        return self._first(statistic="ceiling", metric=metric, part=None)

    def worth(self, reader: str) -> Estimate | None:
        """Return how many rollouts a reader, or chance, is worth."""
        return self._first(statistic="rollouts", method=reader)

    def cheap_opponents(self) -> list[CheapOpponent]:
        same = {"part": None, "metric": self.forecast.metrics[0]}
        opponents = []
        for name in CHEAP_OPPONENTS:
            alone = self._first(method=MAIN_READER, other=name, **same)
            with_text = self._first(method=JOINT_READER, other=f"{TEXT_READER}+{name}", **same)
            if alone:
                opponents.append(CheapOpponent(name, alone, with_text))
        return opponents

    def correlation(self, part: Part, reader: str = MAIN_READER) -> Estimate | None:
        """Return how closely a reader follows the rollouts at some of the boundaries."""
        return self._first(statistic="value", method=reader, part=part)

    def follows_rollouts(self, correlation: Estimate) -> Finding:
        """Judge whether the activations' correlation lies above 0, which is that of chance."""
        flaws = self.forecast.flaws(Question.READABLE)
        return judge(Question.READABLE, MAIN_READER, [correlation], flaws)

    def stopping_rules(self) -> list[str]:
        """Return the rules that save anything, in the order in which they are shown."""
        measured = {estimate.method for estimate in self.forecast.estimates(part=Part.STOPPING)}
        return [rule for rule in (*STOPPING_READERS, CONFIDENCE, BUDGET) if rule in measured]

    def stopping(
        self, rule: str, statistic: str = "mean", saving: float = LEADING_SAVING
    ) -> Estimate | None:
        """Return a rule's accuracy, or its `threshold`, if it can save so much."""
        return self._first(part=Part.STOPPING, statistic=statistic, method=rule, x=saving)

    def stopping_gain(self, rule: str, other: str = BUDGET) -> Estimate | None:
        return self._first(part=Part.STOPPING, method=rule, other=other, x=LEADING_SAVING)
