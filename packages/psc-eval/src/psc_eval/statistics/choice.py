"""Tests the best of several candidates on groups that had no part in choosing it.

A candidate that is picked for its score on some examples has had luck on them. So each fold of
groups is scored by the candidate that did best on the other folds.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from psc_core.internal import folds_of_examples
from psc_eval.statistics.bootstrap import Bootstrap
from psc_eval.statistics.comparison import Comparison, Metric
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.score_table import ScoreTable


def chosen_against_shuffles(table: ScoreTable, metric: str) -> Iterator[Estimate]:
    """Yield, for each kind of shuffle, how far the best decoder of the activations is ahead of it.

    The estimate's `part` is the kind of shuffle. It names the decoder that is best on all groups.
    """
    for shuffle, control_of in table.run.shuffles_of_candidates.items():
        gains = [_gains(table, metric, name, control) for name, control in control_of.items()]
        rows = pd.concat(gains, ignore_index=True)
        if rows.empty:
            continue
        measure = table.metric(metric)
        has_folds = bool(table.run.cross_validated & set(rows["candidate"]))
        contrast, best = _best_gain(
            rows, measure, highest=not measure.lower_is_better, has_folds=has_folds
        )
        yield replace(contrast, method=best, other=control_of[best], part=shuffle)


def chosen_on_curves(tables: list[ScoreTable]) -> Iterator[Estimate]:
    """Yield the tests of the extremes of a probe's curves. The tables are those of one condition.

    With the `part` `range`, it is a curve's highest point minus its lowest. With `highest` and
    `lowest`, it is a decoder minus a control at the `x` where that difference is so.
    """
    run, condition = tables[0].run, tables[0].condition
    for metric in sorted({metric for table in tables for metric in table.metrics}):
        measure = tables[0].metric(metric)
        for decoder in sorted({decoder for table in tables for decoder in table.decoders}):
            has_folds = decoder in run.cross_validated
            scores = _along_x(tables, metric, decoder, None)
            if scores["candidate"].nunique() > 1:
                contrast = _range(scores, measure)
                yield replace(contrast, method=decoder, part="range", condition=condition)
            for control in run.controls.get(decoder, []):
                gains = _along_x(tables, metric, decoder, control)
                if gains["candidate"].nunique() <= 1:
                    continue
                for part in ("highest", "lowest"):
                    contrast, _ = _best_gain(gains, measure, part == "highest", has_folds)
                    yield replace(
                        contrast, method=decoder, other=control, part=part, condition=condition
                    )


def _gains(table: ScoreTable, metric: str, decoder: str, control: str | None) -> pd.DataFrame:
    """Return each example's `group`, the `score` and the `control`'s, and `value`, the difference.

    Without a control, that scores 0.
    """
    rows = pd.DataFrame(
        {
            "candidate": decoder,
            "group": table.examples["group"].to_numpy(),
            "score": table.scores_of(decoder, metric),
            "control": 0.0 if control is None else table.scores_of(control, metric),
        }
    )
    return rows.assign(value=rows["score"] - rows["control"]).dropna()


def _along_x(
    tables: list[ScoreTable], metric: str, decoder: str, control: str | None
) -> pd.DataFrame:
    """Return the gains at all the points of a curve, each of which is a candidate."""
    points = [
        _gains(table, metric, decoder, control).assign(candidate=table.x or 0.0) for table in tables
    ]
    return pd.concat(points, ignore_index=True)


def _best_gain(
    rows: pd.DataFrame, metric: Metric, highest: bool, has_folds: bool
) -> tuple[Estimate, str]:
    """Return the held-out gain of the chosen candidates, and the one that all the rows choose."""
    if rows["candidate"].nunique() == 1:
        held_out = rows
        is_cross_validated = has_folds
    else:
        held_out = rows[_chosen_by_other_folds(rows, highest)]
        is_cross_validated = True
    if held_out.empty:  # There are too few groups to choose by. One gives a value and no interval.
        held_out = rows[rows["group"] == rows["group"].iloc[0]]
    comparison = Comparison(
        "decoder",
        metric,
        Bootstrap(held_out["group"].to_numpy()),
        {column: held_out[column].to_numpy() for column in ("score", "control")},
        cross_validated=["score"] if is_cross_validated else [],
    )
    contrast = comparison.contrast("score", "control")
    return replace(contrast, statistic="chosen"), _best(rows, highest)


def _range(rows: pd.DataFrame, metric: Metric) -> Estimate:
    """Subtract the held-out mean at the lowest point from that at the highest."""
    at_top = _chosen_by_other_folds(rows, highest=True)
    at_bottom = _chosen_by_other_folds(rows, highest=False)
    if not (at_top.any() and at_bottom.any()):
        return Estimate(
            kind="decoder", statistic="chosen", method="", metric=metric.name, value=None, n=0
        )
    comparison = Comparison(
        "decoder",
        replace(metric, lower_is_better=False),
        Bootstrap(rows["group"].to_numpy()),
        {"score": rows["value"].to_numpy()},
        cross_validated=["score"],
    )
    difference = comparison.resample("score", at_top) - comparison.resample("score", at_bottom)
    estimate = comparison.summarise("score", difference, at_top | at_bottom)
    return replace(estimate, statistic="chosen")


def _chosen_by_other_folds(rows: pd.DataFrame, highest: bool) -> np.ndarray:
    """Return the mask of the rows whose candidate is the best on the folds other than theirs."""
    folds = folds_of_examples(rows["group"].tolist())
    chosen = np.zeros(len(rows), bool)
    for fold in np.unique(folds):
        in_fold = folds == fold
        if not in_fold.all():
            best = _best(rows[~in_fold], highest)
            chosen |= in_fold & (rows["candidate"] == best).to_numpy()
    return chosen


def _best(rows: pd.DataFrame, highest: bool) -> str:
    means = rows.groupby("candidate")["value"].mean()
    return means.idxmax() if highest else means.idxmin()
