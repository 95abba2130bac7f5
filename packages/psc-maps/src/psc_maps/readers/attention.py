"""Attention's query: a second ridge on a reader's features, for how telling a boundary is."""

from dataclasses import dataclass

import numpy as np

from psc_core import internal
from psc_maps.readers.problem import Problem
from psc_maps.readers.search import Mixture
from psc_maps.readers.solvers import DualSystem

_FOLDS = 3


@dataclass(frozen=True)
class Query:
    """How telling each boundary is, in standard deviations."""

    left_out: np.ndarray
    """For each training example, by a query that owes nothing to the truths of its group."""
    relevance: np.ndarray
    """For all the problem's examples, by the mean of those queries."""
    coefficients: list[np.ndarray]
    """That mean's `[width, 1]` for each block."""

    def sharpened(self, factor: float) -> "Query":
        coefficients = [factor * part for part in self.coefficients]
        return Query(factor * self.left_out, factor * self.relevance, coefficients)


def fit_query(problem: Problem, mixture: Mixture, rows: np.ndarray) -> Query:
    """Learn a query on a mixture's tuning sample, with its penalties. `rows` are all it trains on.

    Leaving out one group's targets would not do. The others' targets come from fits that have seen
    its truth, and would draw attention to just those of its boundaries that are right. So each
    inner fold gets a query whose targets too are made without it.
    """
    folds = np.full(len(problem.groups), -1)
    _, folds[rows] = np.unique(
        internal.folds_of_examples(problem.groups[rows], _FOLDS), return_inverse=True
    )
    sample = mixture.sample.rows
    duals = np.zeros((len(folds), folds.max() + 1))
    for fold in range(duals.shape[1]):
        duals[sample, fold] = _dual_of_query(problem, mixture, folds[sample] != fold)

    relevance = np.zeros_like(duals)
    coefficients = []
    for term in mixture.terms:
        of_folds = term.weight * term.block.transposed_times(duals)
        relevance += term.block.times(of_folds)
        coefficients.append(of_folds.mean(1, keepdims=True))
    relevance -= relevance[rows].mean(0)
    left_out = relevance[rows, folds[rows]]
    query = Query(left_out, relevance.mean(1), coefficients)
    return query.sharpened(1 / max(float(left_out.std()), 1e-12))


def _dual_of_query(problem: Problem, mixture: Mixture, is_learnt: np.ndarray) -> np.ndarray:
    """Return the dual solution at the sample's rows, of which only some are learnt from."""
    sample = mixture.sample
    weights = sample.weights * is_learnt
    system = DualSystem(mixture.gram, weights)
    truths = problem.targets[sample.rows]
    centred = truths - np.average(truths[:, 0], weights=weights)
    left_out = centred.copy()
    left_out[system.rows] -= system.left_out_errors(centred, problem.groups[sample.rows])
    # A boundary is telling if its left-out score points far in the direction of the truth.
    solution, _ = system.solve(centred * left_out)
    dual = np.zeros(len(weights))
    dual[system.rows] = solution[:, 0]
    return dual
