"""Means, paired differences and correlations, each with the examples that it is of."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from psc_core.kit import Row
from psc_eval.statistics.score_table import ScoreTable


def means(table: ScoreTable) -> Iterator[Row]:
    everyone = np.ones(len(table.decoders), bool)
    everything, asked = np.ones(len(table.examples), bool), table.asked.sum(1) == len(everyone)
    yield from _means(table, "all", "mean", everything, asked, everyone)
    if table.point["x"] is not None:
        yield from _means(table, "all", "best", everything, asked, everyone)
    if any(value is not None for value in table.point.values()):
        return
    # A shuffle is only ever compared with its original, and that in pairs.
    narrowing = table.answered.any(0) & ~np.isin(table.decoders, list(table.shuffled))
    shared = asked & table.answered[:, narrowing].all(1)
    yield from _means(table, "shared", "mean", everything, shared, everyone)
    parts = {kind: table.examples["kind"] == kind for kind in ("first", "heading", "body")}
    parts["not_repeated"] = (table.examples["repeats"] == 0).fillna(False)
    for part, members in parts.items():
        if members.any():
            rows = members.to_numpy(bool)
            listed = table.answered[rows].mean(0) >= 0.5
            yield from _means(
                table, part, "mean", rows, rows & table.asked[:, listed].all(1), listed
            )


def _means(
    table: ScoreTable,
    part: str,
    statistic: str,
    rows: np.ndarray,
    compared: np.ndarray,
    listed: np.ndarray,
) -> Iterator[Row]:
    """For each `listed` decoder, on those of the `compared` examples that it answered."""
    documents = table.examples["document"].factorize()[0]
    for decoder in np.flatnonzero(listed):
        shared = compared & table.answered[:, decoder]
        every = (table.best if statistic == "best" else table.values)[:, decoder]
        values = np.where(shared[:, None], every, np.nan)
        estimates = table.bootstrap.means(values)
        for index, metric in enumerate(table.metrics):
            failed = table.failed[:, decoder, index]
            if np.isnan(failed).all():  # This decoder was not given to that scorer.
                continue
            present = ~np.isnan(values[:, index])
            counted = values[present, index]
            low, high = estimates.interval(index)
            yield table.point | {
                "part": part,
                "statistic": statistic,
                "decoder": table.decoders[decoder],
                "metric": metric,
                "n": len(counted),
                "documents": len(np.unique(documents[present])),
                "groups": estimates.groups[index],
                "left_out": rows.sum() - shared.sum(),
                "failed": int(np.nan_to_num(failed[shared], nan=1).sum()),  # Or never reached.
                "mean": estimates.mean[index] if len(counted) else None,
                "std": counted.std(ddof=1) if len(counted) > 1 else None,
                "median": np.median(counted) if len(counted) else None,
                "ci_low": low,
                "ci_high": high,
            }


def differences(table: ScoreTable) -> Iterator[Row]:
    for one, other in combinations(range(len(table.decoders)), 2):
        estimates = table.bootstrap.means(table.values[:, one] - table.values[:, other])
        either = (table.answered[:, one] | table.answered[:, other]).sum()
        for index in np.flatnonzero(estimates.n):
            low, high = estimates.interval(int(index))
            yield table.point | {
                "decoder": table.decoders[one],
                "other": table.decoders[other],
                "metric": table.metrics[index],
                "n": estimates.n[index],
                "left_out": either - estimates.n[index],
                "difference": estimates.mean[index],
                "ci_low": low,
                "ci_high": high,
            }


def correlations(table: ScoreTable) -> Iterator[Row]:
    from scipy.stats import kendalltau

    decoders, metrics = range(len(table.decoders)), range(len(table.metrics))
    pairs = [((a, m), (b, m)) for m in metrics for a, b in combinations(decoders, 2)]
    pairs += [((d, a), (d, b)) for d in decoders for a, b in combinations(metrics, 2)]
    for one, other in pairs:
        first, second = table.values[:, *one], table.values[:, *other]
        both = ~np.isnan(first + second)
        if both.sum() > 2:
            tau = kendalltau(first[both], second[both], method="asymptotic").statistic
            yield {
                "decoder": table.decoders[one[0]],
                "metric": table.metrics[one[1]],
                "other_decoder": table.decoders[other[0]],
                "other_metric": table.metrics[other[1]],
                "n": both.sum(),
                "tau": None if np.isnan(tau) else tau,
            }
