"""The means, paired differences and correlations of decoders."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np

from psc_eval.statistics.cheat_tokens import METRICS_OF_FORM, cheat_tokens
from psc_eval.statistics.choice import chosen_against_shuffles, chosen_on_curves
from psc_eval.statistics.comparison import Comparison
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.score_table import RunScores, ScoreTable, score_tables

YARDSTICK_PARTS = ("body", "body_after_body", "not_repeated", "body_not_repeated")
"""The parts in which each decoder is held against the copy and the largest cheat."""


@dataclass(frozen=True)
class _Part:
    """Some of a table's examples, on which means are given."""

    name: str
    members: np.ndarray
    """`[examples]`"""
    compared: np.ndarray
    """`[examples]`: the members on which the decoders can be compared."""
    listed: np.ndarray
    """`[decoders]`: those that get a mean."""


def decoder_estimates(scores: RunScores) -> Iterator[Estimate]:
    curves: dict[str | None, list[ScoreTable]] = {}
    for table in score_tables(scores):
        for estimate in _estimates(table):
            yield replace(estimate, condition=table.condition, x=table.x)
        if table.is_on_curve:
            curves.setdefault(table.condition, []).append(table)
    for tables in curves.values():
        yield from chosen_on_curves(tables)


def _estimates(table: ScoreTable) -> Iterator[Estimate]:
    everything = _Part(
        "all",
        members=np.ones(len(table.examples), bool),
        compared=np.asarray(table.asked[:, ~table.is_aside].all(1)),
        listed=np.ones(len(table.decoders), bool),
    )
    parts = [everything]
    if not table.is_on_curve:
        parts += [_shared_part(table, everything), *_parts_by_kind(table)]
        parts += _parts_of_training_curve(table)
        yield from _correlations(table)
    for metric in table.metrics:
        comparison = table.comparison(metric, table.values)
        for part in parts:
            yield from _means(table, comparison, metric, table.values, part)
        yield from _differences(table, comparison)
        if metric not in METRICS_OF_FORM and table.run.better[metric] != "neither":
            yield from _against_yardsticks(table, comparison, parts)
        if table.x is not None:
            of_the_best = table.comparison(metric, table.best)
            for mean in _means(table, of_the_best, metric, table.best, everything):
                yield replace(mean, statistic="best")
        if not table.is_on_curve:
            yield from cheat_tokens(table, comparison, metric)
            yield from chosen_against_shuffles(table, metric)


def _shared_part(table: ScoreTable, everything: _Part) -> _Part:
    """Return the examples that no decoder skipped."""
    narrowing = table.answered.any(0) & ~table.is_aside
    compared = everything.compared & table.answered[:, narrowing].all(1)
    return replace(everything, name="shared", compared=compared)


def _parts_by_kind(table: ScoreTable) -> Iterator[_Part]:
    masks = {kind: table.examples["kind"] == kind for kind in ("first", "heading", "body")}
    masks["not_repeated"] = (table.examples["repeats"] == 0).fillna(False)
    for name, mask in masks.items():
        if mask.any():
            members = mask.to_numpy(bool)
            listed = table.answered[members].mean(0) >= 0.5
            asked_of_all = table.asked[:, listed & ~table.is_aside].all(1)
            yield _Part(name, members, members & asked_of_all, listed)
    within_body = {
        "body_after_body": table.examples.index.isin(table.run.copied_body),
        "body_not_repeated": masks["not_repeated"],
    }
    only_contrasts = np.zeros(len(table.decoders), bool)
    for name, mask in within_body.items():
        members = (masks["body"] & mask).to_numpy(bool)
        yield _Part(name, members, members, listed=only_contrasts)


def _parts_of_training_curve(table: ScoreTable) -> Iterator[_Part]:
    """Yield the examples that all fits of the curve and the copies answered, if there is one."""
    if not table.run.on_training_curve.isdisjoint(table.decoders):
        listed = np.isin(table.decoders, [*table.run.on_training_curve, *table.run.copies])
        members = np.asarray(table.answered[:, listed].all(1))
        yield _Part("training", members, members, listed)


def _means(
    table: ScoreTable, comparison: Comparison, metric: str, scores: np.ndarray, part: _Part
) -> Iterator[Estimate]:
    """Yield each listed decoder's mean, on those of the compared examples that it answered."""
    metric_index = table.metrics.index(metric)
    documents = table.examples["document"].factorize()[0]
    for index in np.flatnonzero(part.listed):
        failures = table.failed[:, index, metric_index]
        if np.isnan(failures).all():  # This decoder was not given to that scorer.
            continue
        answered = part.compared & table.answered[:, index]
        counted = answered & ~np.isnan(scores[:, index, metric_index])
        values = scores[counted, index, metric_index]
        yield replace(
            comparison.estimate(table.decoders[index], among=counted),
            part=part.name,
            documents=len(np.unique(documents[counted])),
            left_out=int(part.members.sum() - answered.sum()),
            # NaN is an example that the scorer never reached, which counts as one failure.
            failed=int(np.nan_to_num(failures[answered], nan=1).sum()),
            std=values.std(ddof=1) if len(values) > 1 else None,
            median=np.median(values) if len(values) else None,
        )


def _differences(table: ScoreTable, comparison: Comparison) -> Iterator[Estimate]:
    for first, second in combinations(range(len(table.decoders)), 2):
        contrast = comparison.contrast(table.decoders[first], table.decoders[second])
        if contrast.n:
            answered_by_either = table.answered[:, first] | table.answered[:, second]
            yield replace(contrast, left_out=int(answered_by_either.sum()) - contrast.n)


def _against_yardsticks(
    table: ScoreTable, comparison: Comparison, parts: list[_Part]
) -> Iterator[Estimate]:
    """Yield each decoder minus the copy of the previous unit, and minus the largest cheat."""
    cheats = {name: k for name, k in table.run.true_tokens.items() if k}
    largest_cheat = sorted(cheats, key=lambda name: (-cheats[name], name))[:1]
    yardsticks = [name for name in (*table.run.copies, *largest_cheat) if name in table.decoders]
    others = [name for name in table.decoders if name not in yardsticks]
    # A contrast is stored in one direction only.
    pairs = [*product(others, yardsticks), *combinations(yardsticks, 2)]
    for part in parts:
        if part.name not in (*YARDSTICK_PARTS, "training"):
            continue
        for decoder, yardstick in pairs:
            contrast = comparison.contrast(decoder, yardstick, among=part.members)
            if contrast.n:
                yield replace(contrast, part=part.name)


def _correlations(table: ScoreTable) -> Iterator[Estimate]:
    """Yield Kendall's tau of two decoders on one metric, and of two metrics of one decoder."""
    from scipy.stats import kendalltau  # It takes a second to import, and a query does not need it.

    columns = list(np.ndindex(len(table.decoders), len(table.metrics)))
    for (decoder, metric), (other, other_metric) in combinations(columns, 2):
        if decoder != other and metric != other_metric:
            continue
        first = table.values[:, decoder, metric]
        second = table.values[:, other, other_metric]
        both = ~np.isnan(first + second)
        if both.sum() <= 2:
            continue
        tau = kendalltau(first[both], second[both], method="asymptotic").statistic
        yield Estimate(
            kind="decoder",
            statistic="tau",
            method=table.decoders[decoder],
            metric=table.metrics[metric],
            other=table.decoders[other],
            other_metric=table.metrics[other_metric],
            value=None if np.isnan(tau) else tau,
            n=int(both.sum()),
        )
