"""Finds the boundaries before a response's commitment point without using their own rollouts."""

import numpy as np

from psc_core import internal, outcome_curve
from psc_eval.statistics.forecast_table import OWN_ANSWER_CLASS, ForecastTable


def before_commitment(table: ForecastTable) -> np.ndarray:
    """Return the mask of the boundaries after which the response was still seen to be undecided.

    To pick a boundary by the rollouts that score it would be to pick their luck. So a response's
    even boundaries are picked by the curve of its odd ones, and the other way round.
    """
    is_before = np.zeros(len(table.examples), bool)
    counts = np.stack(table.examples["class_counts"].to_list())
    for document, rows in table.examples.groupby("document").indices.items():
        final = _final_class(table, document)
        if final is None:
            continue
        in_order = rows[np.argsort(table.written[rows])]
        even, odd = in_order[::2], in_order[1::2]
        for judges, judged in ((even, odd), (odd, even)):
            undecided = _count_undecided(counts[judges], final)
            if undecided:
                last_undecided = judges[undecided - 1]
                is_before[judged] = table.written[judged] < table.written[last_undecided]
    return is_before


def _final_class(table: ForecastTable, document: str) -> int | None:
    """Return the class of the outcome that a response really had, if it is known."""
    if table.class_outcomes is None:
        return OWN_ANSWER_CLASS
    for index, outcomes in enumerate(table.class_outcomes):
        if table.actual.get(document) in outcomes:
            return index
    return None


def _count_undecided(counts: np.ndarray, final: int) -> int:
    """Return how many of these boundaries come before their commitment point."""
    if not len(counts):
        return 0
    point = internal.commitment_point(outcome_curve(counts).probability, final)
    return len(counts) if point is None else point
