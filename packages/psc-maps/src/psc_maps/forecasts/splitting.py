"""Decides which fold scores each example of a forecast, and refuses data too scant for that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from psc_core import PscError, Store, internal, split_of
from psc_maps.forecasts.settings import FitForecast
from psc_maps.readers.problem import NEVER_SCORED

MAX_CROSS_VALIDATED = 20_000
"""A store with more examples gets a single split, unless folds are asked for."""
_MIN_GROUPS_PER_FOLD = 2
_MIN_GROUPS = 7
_MIN_TRAINING_GROUPS = 3
_MIN_TEST_GROUPS = 4


def count_folds(settings: FitForecast, store: Store) -> int:
    """Return the number of folds, which is 1 for a single split."""
    if settings.hold_out:
        return 1
    if settings.folds is not None:
        return settings.folds
    if settings.futures:
        examples = internal.read_parquet(settings.futures_folder.boundaries_file, ["example"])
    else:
        examples = store.with_cut_units().rows(["row"])
    return 1 if len(examples) > MAX_CROSS_VALIDATED else internal.FOLDS


def split_examples(
    settings: FitForecast,
    store: Store,
    has_truth: np.ndarray,
    is_held_out: Sequence[bool],
    remarks: list[str],
) -> tuple[np.ndarray, "Splitting"]:
    """Return whether each of the store's rows is used, and the folds of those that are."""
    groups = store.rows(["group"])["group"].to_numpy()
    folds = count_folds(settings, store)
    if settings.hold_out:
        is_test = np.array(is_held_out)
        tested_groups = set(groups[is_test])
        shares_group = np.array([group in tested_groups for group in groups]) & ~is_test
        remarks += left_out(shares_group, "share a group with one that is held out")
        usable = has_truth & ~shares_group
        return usable, Splitting.single(groups[usable], is_test[usable])
    if folds > 1:
        return has_truth, Splitting.into_folds(groups[has_truth], folds)
    is_test = _is_test_split(store, remarks)
    if settings.folds is None:
        remarks.append("So large a store gets a single split. --folds 5 would test all of it.")
    return has_truth, Splitting.single(groups[has_truth], is_test[has_truth])


def left_out(mask: np.ndarray, reason: str) -> list[str]:
    """Return a remark on the examples in the mask, if there are any."""
    if not mask.any():
        return []
    return [f"{mask.sum():,} of {len(mask):,} examples {reason}, and are left out."]


def _is_test_split(store: Store, remarks: list[str]) -> np.ndarray:
    """Return whether each of the store's rows is in its test split."""
    rows = store.rows(["group", "split"])
    groups = rows["group"].to_numpy()
    splits = rows["split"].to_numpy()
    parts_a_group = len(set(zip(groups, splits, strict=True))) > len(set(groups))
    if parts_a_group:
        remarks.append("The store has groups in two splits, so it is split anew by group.")
        splits = np.array([split_of(group, store.held_out or 0.1) for group in groups])
    return splits == "test"


@dataclass(frozen=True)
class Splitting:
    """The group of each example that can be used, and the fold that scores it."""

    groups: np.ndarray
    folds: np.ndarray
    count: int
    """The number of folds. With 1, the test split is the fold 0."""

    @classmethod
    def into_folds(cls, groups: np.ndarray, count: int) -> "Splitting":
        return cls(groups, internal.folds_of_examples(groups, count), count)

    @classmethod
    def single(cls, groups: np.ndarray, is_test: np.ndarray) -> "Splitting":
        return cls(groups, np.where(is_test, 0, NEVER_SCORED), 1)

    def limited_to(self, is_kept: np.ndarray) -> "Splitting":
        if self.count == 1:
            return Splitting(self.groups[is_kept], self.folds[is_kept], 1)
        return Splitting.into_folds(self.groups[is_kept], self.count)

    @property
    def is_scored(self) -> np.ndarray:
        return self.folds != NEVER_SCORED

    def group_counts(self, chosen: np.ndarray | bool = True) -> dict[str, int]:
        """Return how many groups of the chosen examples are trained on, and how many are tested."""
        # With several folds, every example is trained on by the fits of the other folds.
        is_trained_on = ~self.is_scored | (self.count > 1)
        return {
            "train": len(set(self.groups[is_trained_on & chosen])),
            "test": len(set(self.groups[self.is_scored & chosen])),
        }

    def describe(self, chosen: np.ndarray | bool = True) -> str:
        """Return the chosen examples' groups in words: `90 train, 10 test`."""
        counts = self.group_counts(chosen)
        if self.count == 1:
            return f"{counts['train']:,} train, {counts['test']:,} test"
        folds = len(set(self.folds[self.is_scored & chosen]))
        return f"{counts['test']:,}, in {folds} fold{'' if folds == 1 else 's'}"

    def require_enough_groups(self, remarks: list[str]) -> None:
        counts = self.group_counts()
        if self.count > 1:
            least = max(_MIN_GROUPS, _MIN_GROUPS_PER_FOLD * self.count)
            if counts["test"] >= least:
                return
            needed = f"{least} for --folds {self.count}"
        else:
            if counts["train"] >= _MIN_TRAINING_GROUPS and counts["test"] >= _MIN_TEST_GROUPS:
                return
            needed = f"{_MIN_TRAINING_GROUPS} train, {_MIN_TEST_GROUPS} test"
        raise PscError(
            f"Too few groups for a forecast with an interval: {self.describe()}. The least is "
            f"{needed}.\n{self._advice(remarks)}"
        )

    def require_two_values(
        self, target: str, truths: np.ndarray, classes: list[str], remarks: list[str]
    ) -> None:
        """Refuse a target that some fit could not learn, or that no fold could score."""
        in_folds = [self.folds == fold for fold in range(self.count)]
        if any(_is_constant(truths[~in_fold]) for in_fold in in_folds):
            where = "the train split" if self.count == 1 else "all the folds but one"
        elif all(_is_constant(truths[in_fold]) for in_fold in in_folds):
            where = "the test split" if self.count == 1 else "each fold"
        else:
            return
        sentences = [f"{target!r} has a single value in {where}."]
        for index, name in enumerate(classes[:4]):
            sentences.append(f"The groups with {name!r} are {self.describe(truths == index)}.")
        raise PscError(f"{' '.join(sentences)}\n{self._advice(remarks)}")

    def untrained_classes(self, truths: np.ndarray, classes: list[str]) -> Iterator[str]:
        """Yield a remark on each class that is tested by a fit which has not seen it."""
        for index, name in enumerate(classes):
            folds = set(self.folds[truths == index])
            if len(folds) == 1 and NEVER_SCORED not in folds:
                yield f"The class {name!r} is tested, but was never trained on."

    def _advice(self, remarks: list[str]) -> str:
        other_way = ", or use a larger --held-out" if self.count == 1 else ""
        return " ".join([*remarks, f"Capture responses to more prompts{other_way}."])


def _is_constant(truths: np.ndarray) -> bool:
    """Return whether all the examples have the same value, or the same row of shares."""
    return not np.ptp(truths, axis=0).any()
