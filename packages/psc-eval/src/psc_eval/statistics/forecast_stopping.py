"""What a forecast of futures buys: accuracy against tokens saved, if it stops the model early."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from psc_core import internal
from psc_eval.statistics import detectable, weighted_metrics
from psc_eval.statistics.bootstrap import Bootstrap
from psc_eval.statistics.comparison import Comparison, Metric
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.forecast_table import OWN_ANSWER_CLASS, ForecastTable
from psc_eval.statistics.readers import (
    ENTROPY_READER,
    FORCED_READER,
    JOINT_READER,
    MAIN_READER,
    TEXT_READER,
)

SAVINGS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
"""The shares of all tokens at which the rules are compared."""
LEADING_SAVING = 0.3
"""The one that the report's words go by. It is fixed, so that no result can have picked it."""
BUDGET = "budget"
"""The rule that stops at the first boundary after so many tokens."""
CONFIDENCE = "confidence"
"""The rule that forces an answer at every boundary, and stops once the model is sure of it."""
NEVER = "never"
"""The rule that lets every response run to its end."""
STOPPING_READERS = (MAIN_READER, JOINT_READER, TEXT_READER, ENTROPY_READER, FORCED_READER)
_THRESHOLDS = 100
_TOKENS, _IS_RIGHT = 0, 1
"""The two entries that a rule's results have for each response and threshold."""


@dataclass(frozen=True)
class _Responses:
    """The responses that can be stopped, with what stopping at each of their boundaries gives."""

    boundaries: pd.DataFrame
    """Their rows of `_forced` in order, with `row`, the place among the forecast's examples."""
    is_graded: bool
    """Whether an answer is judged by the gold answer, or else by the full response's."""

    @classmethod
    def of(cls, table: ForecastTable) -> "_Responses":
        forced = table.forced
        rows = pd.Index(table.examples["example"]).get_indexer(forced["example"])
        is_graded = table.is_graded
        is_used = rows >= 0
        if not is_graded:  # A response that was cut off has no answer to agree with.
            is_used &= ~forced["actual"].isin(internal.NOT_KNOWN).to_numpy()
        boundaries = forced.assign(row=rows)[is_used].sort_values(["document", "written"])
        return cls(boundaries.reset_index(drop=True), is_graded)

    @property
    def starts(self) -> pd.DataFrame:
        """The first boundary of each response."""
        return self.boundaries.drop_duplicates("document")

    @property
    def lengths(self) -> np.ndarray:
        return (self.starts["written"] + self.starts["remaining"]).to_numpy(float)

    def is_right(self, rows: pd.DataFrame, column: str) -> np.ndarray:
        """Return 1 for each of the boundaries' rows whose outcome in `column` is right, else 0."""
        wanted = "true" if self.is_graded else rows["actual"]
        return (rows[column] == wanted).to_numpy(float)


@dataclass(frozen=True)
class _Rule:
    """A rule stops a response at the first boundary whose signal reaches its threshold."""

    signal: np.ndarray
    """`[boundaries]`"""
    forces_everywhere: bool = False
    """Whether the signal needs a forced answer at every boundary that it looks at."""

    def thresholds(self, responses: _Responses) -> np.ndarray:
        """Return falling thresholds, from one that stops nothing to one that stops all at once."""
        highest_so_far = self._highest_so_far(responses)
        levels = np.quantile(highest_so_far, np.linspace(0, 1, _THRESHOLDS), method="lower")
        return np.append(np.unique(levels), np.inf)[::-1]

    def _highest_so_far(self, responses: _Responses) -> np.ndarray:
        return pd.Series(self.signal).groupby(responses.boundaries["document"]).cummax().to_numpy()

    def results(self, responses: _Responses) -> np.ndarray:
        """Return `[responses, 2, thresholds]`: the tokens spent, and 1 if the answer is right."""
        boundaries = responses.boundaries
        starts = responses.starts.index.to_numpy()
        sizes = np.diff(starts, append=len(boundaries))
        goes_on = self._highest_so_far(responses)[:, None] < self.thresholds(responses)

        # From here on, the arrays are `[responses, thresholds]`.
        boundaries_passed = np.add.reduceat(goes_on.astype(int), starts)
        is_stopped = boundaries_passed < sizes[:, None]
        last_seen = starts[:, None] + np.minimum(boundaries_passed, sizes[:, None] - 1)

        written = boundaries["written"].to_numpy(float)[last_seen]
        tokens = np.where(is_stopped, written, responses.lengths[:, None])
        if self.forces_everywhere:
            tokens += boundaries.groupby("document")["cost"].cumsum().to_numpy(float)[last_seen]
        else:
            tokens += np.where(is_stopped, boundaries["cost"].to_numpy(float)[last_seen], 0)

        forced_is_right = responses.is_right(boundaries, "outcome")[last_seen]
        full_is_right = responses.is_right(responses.starts, "actual")[:, None]
        is_right = np.where(is_stopped, forced_is_right, full_is_right)
        return np.stack([tokens, is_right], axis=1)


@dataclass(frozen=True, kw_only=True, eq=False)
class _AccuracyAtSaving(Metric):
    """A rule's accuracy at the threshold that saves a share of all tokens.

    The threshold follows from the counts of tokens alone, and is found anew in each resample.
    Between two thresholds, the rule takes either at random so as to save just that share.
    """

    saving: float
    lengths: np.ndarray = field(repr=False)
    best = 1.0

    def _savings(self, results: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return `[weightings, thresholds]`. Stopping nothing saves nothing, or less."""
        return 1 - (weights.T @ results[:, _TOKENS]) / (weights.T @ self.lengths)[:, None]

    def first_reached(self, results: np.ndarray) -> int:
        """Return the place of the highest threshold that saves enough, or 0 if none does."""
        [savings] = self._savings(results, np.ones((len(results), 1)))
        return int(np.argmax(savings >= self.saving))

    def _measure(self, results: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return `[weightings]`: the accuracy, interpolated between the two nearest thresholds."""
        savings = self._savings(results, weights)
        accuracies = (weights.T @ results[:, _IS_RIGHT]) / weights.sum(0)[:, None]
        rows = np.arange(len(savings))
        reached = np.argmax(savings >= self.saving, axis=1)
        before = rows, reached - 1
        after = rows, reached
        step = np.where(reached > 0, savings[after] - savings[before], np.nan)
        share = (self.saving - savings[before]) / step
        return accuracies[before] + share * (accuracies[after] - accuracies[before])

    def resample(
        self, bootstrap: Bootstrap, outputs: np.ndarray, counted: np.ndarray
    ) -> np.ndarray:
        responses = np.arange(len(outputs))
        weightings = (np.ones((len(outputs), 1)), *bootstrap.weights(responses))
        return np.concatenate([self._measure(outputs, weights) for weights in weightings])

    def highest_lower_bound(self, bootstrap: Bootstrap, counted: np.ndarray) -> float | None:
        groups = bootstrap.count_groups(counted)
        return weighted_metrics.highest_lower_bound("accuracy", groups, groups)

    def modelled_gain(self, outputs: np.ndarray, resampled: np.ndarray, multiple: float) -> float:
        spread = np.sqrt(max(resampled[0] * (1 - resampled[0]), 0))
        return detectable.gain_in_mean(spread, float(np.nanstd(resampled)), multiple)


def stopping_estimates(table: ForecastTable) -> Iterator[Estimate]:
    """Yield each rule's accuracy and threshold at each saving that it can reach.

    Every rule is contrasted with the budget, and the activations with every other rule.
    """
    if table.forced.empty:
        return
    responses = _Responses.of(table)
    if responses.boundaries.empty:
        return
    name = "accuracy" if responses.is_graded else "agreement"
    bootstrap = Bootstrap(table.groups[responses.starts["row"]])
    in_full = {NEVER: responses.is_right(responses.starts, "actual")}
    never_stopped = Comparison("forecast", Metric(name), bootstrap, in_full).estimate(NEVER)
    yield replace(never_stopped, x=0.0)

    rules = _rules(table, responses)
    results = {rule: rules[rule].results(responses) for rule in rules}
    thresholds = {rule: rules[rule].thresholds(responses) for rule in rules}
    cross_validated = STOPPING_READERS if table.is_cross_validated else ()
    for saving in SAVINGS:
        metric = _AccuracyAtSaving(name=name, saving=saving, lengths=responses.lengths)
        comparison = Comparison("forecast", metric, bootstrap, results, cross_validated)
        reaching = [rule for rule in rules if metric.first_reached(results[rule])]
        for rule in reaching:
            accuracy = replace(comparison.estimate(rule), x=saving)
            level = float(thresholds[rule][metric.first_reached(results[rule])])
            yield accuracy
            yield replace(accuracy, statistic="threshold", value=level, ci_low=None, ci_high=None)
        for rule, other in _pairs(reaching):
            yield replace(comparison.contrast(rule, other), x=saving)


def _pairs(rules: list[str]) -> list[tuple[str, str]]:
    pairs = [(rule, BUDGET) for rule in rules if rule != BUDGET]
    pairs += [(MAIN_READER, rule) for rule in rules if rule not in (MAIN_READER, BUDGET)]
    return [(rule, other) for rule, other in pairs if rule in rules and other in rules]


def _rules(table: ForecastTable, responses: _Responses) -> dict[str, _Rule]:
    boundaries = responses.boundaries
    rules = {BUDGET: _Rule(boundaries["written"].to_numpy(float))}
    if boundaries["confidence"].notna().any():
        confidence = boundaries["confidence"].fillna(0).to_numpy(float)
        rules[CONFIDENCE] = _Rule(confidence, forces_everywhere=True)

    classes = _classes_to_stop_on(table, responses.is_graded)
    for reader in STOPPING_READERS:
        is_forced = reader == FORCED_READER
        # Nobody who stops a model as it writes can know whether a forced answer is right.
        knows_too_much = is_forced and table.settings.get("forced_is_graded")
        if classes and reader in table.outputs and not knows_too_much:
            probabilities = table.outputs[reader][boundaries["row"]]
            rules[reader] = _Rule(probabilities[:, classes].max(1), forces_everywhere=is_forced)
    return rules


def _classes_to_stop_on(table: ForecastTable, is_graded: bool) -> list[int]:
    """Return the classes that stand for a right answer, or else for one particular answer."""
    if table.class_outcomes is None:
        return [OWN_ANSWER_CLASS]
    classes = enumerate(table.class_outcomes)
    if is_graded:
        return [index for index, outcomes in classes if "true" in outcomes]
    return [
        index
        for index, outcomes in classes
        if len(outcomes) == 1 and outcomes[0] not in (*internal.NOT_KNOWN, internal.NO_ANSWER)
    ]
