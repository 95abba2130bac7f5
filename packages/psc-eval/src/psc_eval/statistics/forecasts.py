"""The metrics of a forecast's readers and their differences: overall, by time and by confound."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import StrEnum, auto
from itertools import combinations

import numpy as np
import pandas as pd

from psc_eval.statistics.comparison import Comparison
from psc_eval.statistics.confounds import LabelsAlone
from psc_eval.statistics.distribution_metrics import Brier
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.forecast_commitment import before_commitment
from psc_eval.statistics.forecast_metric import CHANCE_LEVELS
from psc_eval.statistics.forecast_stopping import stopping_estimates
from psc_eval.statistics.forecast_table import ForecastTable
from psc_eval.statistics.forecast_worth import ceiling, worth_in_rollouts
from psc_eval.statistics.readers import CHANCE, CONSTANT, JOINT_READER, MAIN_READER
from psc_eval.statistics.strata import like_positions, strata_of, varies_within

NEGATIVES_FOR_RECALL = 300
"""The groups with a negative that `recall_at_1pct` needs, so that its threshold rests on three."""
PROMPT = "prompt"
_STRETCHES = 5
_CALIBRATION_BINS = 8


class Part(StrEnum):
    """What an estimate of a forecast is about, unless it is one of the leading results."""

    AHEAD = auto()
    """A stretch of tokens before the event."""
    WRITTEN = auto()
    """A stretch of tokens into the response."""
    CONFOUND = auto()
    """The leading examples, within a label that was not asked for or within a prompt."""
    LATER = auto()
    """The boundaries after the first, within a prompt."""
    ALONE = auto()
    """What a label gives by itself."""
    FIRST = auto()
    """Of futures, the first boundary of each response."""
    BEFORE_COMMITMENT = auto()
    """Of futures, the boundaries at which a response had yet to settle on its outcome."""
    ALL = auto()
    """Of futures, all boundaries, measured as those two are."""
    STOPPING = auto()
    """The responses, when they are stopped early and made to answer."""


def forecast_estimates(tables: Iterable[ForecastTable]) -> Iterator[Estimate]:
    for table in tables:
        leading = list(_leading(table))
        estimates = [
            *leading,
            *_by_tokens_written(table),
            *_by_distance(table),
            *_within_prompts(table),
            *_within_labels(table, leading),
        ]
        if table.is_of_futures:
            estimates += _around_commitment(table)
            estimates += [replace(row, part=Part.STOPPING) for row in stopping_estimates(table)]
        for estimate in estimates:
            yield replace(estimate, target=table.target)


def against_chance(comparison: Comparison, reader: str) -> Estimate:
    """Return a reader's estimate, with the level of chance and whether it is clearly above."""
    estimate = comparison.estimate(reader)
    chance = CHANCE_LEVELS.get(estimate.metric.partition(" ")[0])
    if chance is None:
        is_above = all(contrast.lead > 0 for contrast in _leads_over_flat(comparison, reader))
        return replace(estimate, chance=comparison.estimate(CHANCE).value, above_chance=is_above)
    is_above = estimate.ci_low is not None and estimate.ci_low > chance
    return replace(estimate, chance=chance, above_chance=is_above)


def _leads_over_flat(comparison: Comparison, reader: str) -> list[Estimate]:
    return [comparison.contrast(reader, flat) for flat in (CHANCE, CONSTANT) if flat in comparison]


def _leading(table: ForecastTable) -> Iterator[Estimate]:
    """Yield every metric and every pair of readers, on the examples that the findings are about."""
    plain = table.metric(table.leading, table.strata)
    metrics = [(plain, None)]  # Each with the label that it is within.
    within = table.settings.get("within")
    if within:
        strata = strata_of(table.strata, table.asked_within)
        comparable = _comparable(table, table.leading, strata)
        metrics.append((table.metric(comparable, strata, within), within))
    for formula in _further_formulas(table):
        metrics.append((table.metric(table.leading, table.strata, formula=formula), None))

    for metric, label in metrics:
        comparison = table.compare(metric)
        estimates = [against_chance(comparison, reader) for reader in table.outputs]
        estimates += [comparison.contrast(*pair) for pair in combinations(table.outputs, 2)]
        if (metric is plain or label) and MAIN_READER in table.outputs:
            estimates += _leads_over_flat(comparison, MAIN_READER)
        if isinstance(metric, Brier):
            estimates += ceiling(table, metric)
            if metric.name == "brier":
                estimates += worth_in_rollouts(table, metric)
        for estimate in estimates:
            yield replace(estimate, within=label)


def _further_formulas(table: ForecastTable) -> list[str]:
    if table.is_of_futures:
        return ["brier"]
    if not table.classes:
        return ["r2"]
    negative_groups = np.unique(table.groups[table.leading & (table.truth == 0)])
    if len(table.classes) == 2 and len(negative_groups) >= NEGATIVES_FOR_RECALL:
        return ["recall_at_1pct"]
    return []


def _comparable(table: ForecastTable, examples: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Narrow a mask to the examples that share a stratum with one of another truth."""
    comparable = examples.copy()
    truth = strata_of(*table.shares.T) if table.is_of_futures else table.truth
    comparable[examples] = varies_within(truth[examples], strata[examples])
    return comparable


def _part(
    table: ForecastTable,
    part: Part,
    examples: np.ndarray,
    strata: np.ndarray,
    within: str | None,
    formula: str | None = None,
) -> Iterator[Estimate]:
    """Yield each reader's result on some examples, and the contrasts that the questions need."""
    metric = table.metric(examples, strata, within, formula)
    comparison = table.compare(metric)
    estimates = [against_chance(comparison, reader) for reader in table.outputs]
    if JOINT_READER in table.outputs:
        others = [reader for reader in table.outputs if reader != JOINT_READER]
        estimates += [comparison.contrast(JOINT_READER, other) for other in others]
    if isinstance(metric, Brier):
        estimates += ceiling(table, metric)
    for estimate in estimates:
        yield replace(estimate, part=part, within=within)


def _stretch(
    table: ForecastTable, part: Part, examples: np.ndarray, strata: np.ndarray, tokens: np.ndarray
) -> Iterator[Estimate]:
    """Yield the results of a stretch, which spans these counts of tokens."""
    strata = strata_of(strata, table.asked_within)
    if not _comparable(table, examples, strata).any():
        return
    for estimate in _part(table, part, examples, strata, table.settings.get("within")):
        yield replace(estimate, nearest=float(tokens.min()), furthest=float(tokens.max()))


def _equal_shares(tokens: np.ndarray, among: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Cut a mask into at most so many masks of like size, by a count of tokens."""
    edges = np.quantile(tokens[among], np.arange(1, count) / count)
    shares = np.searchsorted(edges, tokens)
    for share in np.unique(shares[among]):
        yield among & (shares == share)


def _by_tokens_written(table: ForecastTable) -> Iterator[Estimate]:
    first = table.first_boundaries if table.is_of_futures else table.leading
    later = ~first
    if not later.any():
        return
    yield from _stretch(table, Part.WRITTEN, first, table.strata, table.written[first])
    for share in _equal_shares(table.written, later, _STRETCHES - 1):
        yield from _stretch(table, Part.WRITTEN, share, table.positions, table.written[share])


def _around_commitment(table: ForecastTable) -> Iterator[Estimate]:
    """Yield how closely a forecast follows the rollouts before the outcome is settled, and in all.

    Responses settle as they go on, so only boundaries at like positions are compared.
    """
    parts = {Part.FIRST: table.first_boundaries, Part.ALL: table.leading}
    if table.settings.get("forceable"):  # Only then is there one outcome to commit to.
        parts[Part.BEFORE_COMMITMENT] = before_commitment(table)
    within = table.settings.get("within")
    folds = strata_of(table.folds, table.asked_within)
    units = table.examples["paragraph"].to_numpy()
    for part, examples in parts.items():
        if not examples.any():
            continue
        strata = np.zeros(len(examples), int)
        strata[examples] = like_positions(folds[examples], units[examples], table.written[examples])
        sizes = np.bincount(strata[examples])
        has_company = examples & (sizes[strata] > 1)
        if _comparable(table, examples, strata).any():
            yield from _part(table, part, has_company, strata, within, "correlation")


def _by_distance(table: ForecastTable) -> Iterator[Estimate]:
    """Yield the positives at each distance from their event, against negatives at like positions.

    A target has an event if only its positives have a distance. Otherwise that is the distance to
    the end of the response, and to sort by it would be to sort by something that follows the truth.
    """
    ahead = table.examples["ahead"].to_numpy(float, na_value=np.nan)
    has_event = ~np.isnan(ahead)
    if len(table.classes) != 2 or not np.array_equal(has_event, table.truth == 1):
        return
    if table.settings.get("whole_response") or table.examples["document"].is_unique:
        return
    if not has_event.any():
        return
    for share in _equal_shares(ahead, has_event, _STRETCHES):
        yield from _stretch(table, Part.AHEAD, share | ~has_event, table.positions, ahead[share])


def _within_prompts(table: ForecastTable) -> Iterator[Estimate]:
    """Yield the results among the responses to one prompt, at boundaries of the same number."""
    columns = (table.examples[name] for name in ("group", "prompt", "paragraph"))
    strata = strata_of(table.folds, *columns)
    parts = {Part.CONFOUND: table.leading, Part.LATER: ~table.leading}
    if table.settings.get("within") == PROMPT:
        del parts[Part.CONFOUND]
    for part, examples in parts.items():
        comparable = _comparable(table, examples, strata)
        if len(np.unique(table.groups[comparable])) > 1:
            yield from _part(table, part, comparable, strata, PROMPT)


def _within_labels(table: ForecastTable, leading: list[Estimate]) -> Iterator[Estimate]:
    """Yield what the label of `--within` gives alone, and the results of others that come close."""
    asked = table.settings.get("within")
    if not (asked or table.labels):
        return
    labels = LabelsAlone(table)

    def alone(label: str, values: np.ndarray) -> Estimate:
        outputs = {Part.ALONE.value: labels.forecast(values)}
        comparison = table.compare(labels.metric, outputs, cross_validated=outputs)
        return replace(against_chance(comparison, Part.ALONE), part=Part.ALONE, within=label)

    if asked:
        yield alone(asked, table.asked_within)
    result = next((estimate for estimate in leading if estimate.method == MAIN_READER), None)
    if not (result and result.above_chance):
        return
    for label in labels.close_to(result.merit, result.chance or 0.0):
        values = labels.values_of(label)
        by_itself = alone(label, values)
        if label == asked or not by_itself.above_chance:
            continue
        yield by_itself
        strata = strata_of(table.strata, values)
        comparable = _comparable(table, table.leading, strata)
        yield from _part(table, Part.CONFOUND, comparable, strata, label)


def calibration(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the mean `forecast` and `outcome` in equal shares of one reader's ranked forecasts."""
    bins = np.ceil(rows["forecast"].rank(pct=True) * _CALIBRATION_BINS)
    return rows.groupby(bins)[["forecast", "outcome"]].mean()
