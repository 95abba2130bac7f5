"""Chooses the examples of a contest, and the fold that tests each."""

from dataclasses import dataclass

import numpy as np

from psc_core import Store, internal
from psc_maps.contests.settings import Contest
from psc_maps.readers.problem import NEVER_SCORED, shared_with_opponents

_GROUPS_PER_FOLD = 2


@dataclass(frozen=True)
class ContestExamples:
    """Some of a store's examples. Each array has a value for each."""

    indices: np.ndarray
    """Each example's index among the store's rows, in rising order."""
    groups: np.ndarray
    folds: np.ndarray
    """The fold that tests each example, or `NEVER_SCORED`."""


def choose_examples(
    store: Store, opponents: internal.Opponents, settings: Contest
) -> ContestExamples:
    """Return the examples that every opponent has, up to the limit."""
    indices = np.flatnonzero(shared_with_opponents(opponents))
    if len(indices) > settings.limit:
        generator = np.random.default_rng(0)  # Runs that differ in their seed stay paired.
        indices = np.sort(generator.choice(indices, settings.limit, replace=False))
    rows = store.rows(["group", "split"]).take(indices)
    groups = rows["group"].to_numpy()
    if settings.folds == 1:
        folds = np.where(rows["split"].to_numpy() == "test", 0, NEVER_SCORED)
    else:
        folds = internal.folds_of_examples(groups, settings.folds)
    return ContestExamples(indices, groups, folds)


def why_too_few(examples: ContestExamples, folds: int) -> str:
    """Say why no reader can be fitted and tested on these examples, or return "" if one can."""
    if folds == 1:
        tested = len(set(examples.groups[examples.folds != NEVER_SCORED]))
        training = len(set(examples.groups[examples.folds == NEVER_SCORED]))
        if min(tested, training) >= _GROUPS_PER_FOLD:
            return ""
        return (
            f"The store has too few groups for a single split: {training:,} to train on and "
            f"{tested:,} to test. Capture responses to more prompts, or use more --folds."
        )
    groups = len(set(examples.groups))
    needed = _GROUPS_PER_FOLD * folds
    if groups >= needed:
        return ""
    return (
        f"The store has too few groups for {folds} folds: {groups:,}, where they need {needed:,}. "
        "Capture responses to more prompts."
    )
