"""The examples of a forecast: each one's truth, and its split. Every reader gets the same."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from psc_core import Example, PscError, Store, kit, split_of
from psc_maps.forecasts.built_in import RESPONSE_END, futures
from psc_maps.forecasts.classes import encode
from psc_maps.forecasts.grading.grader import check_gold
from psc_maps.forecasts.labels import LabelTable
from psc_maps.forecasts.settings import FitForecast
from psc_maps.forecasts.target import HoldOut, Target, check_steering

_LEAST_GROUPS = {"train": 2, "validation": 1, "test": 4}


class Question:
    """`kept` are the examples' places among the store's rows. The arrays are of those alone."""

    def __init__(self, stage: FitForecast) -> None:
        self.store, self.target = Store(stage.store), stage.target
        store = self.store
        self.table = LabelTable(Path(stage.labels), store) if stage.labels else None
        self.remarks = list(self.table.remarks if self.table else ())
        fields = [*store.labels, *(self.table.schema if self.table else ())]
        self.labels = pa.schema({field.name: field for field in fields}.values())
        rows = store.rows(["group", "split", "x"])
        if store.base or rows["x"].null_count < len(rows):
            raise PscError(f"{store.path} is a probe's store. Use one that `psc capture` wrote.")
        target = Target(stage.target, self.labels.names)
        hold_out = HoldOut(stage.hold_out, self.labels.names)
        self.built_in = target.built_in
        self.event = self.built_in.event if self.built_in else RESPONSE_END
        self.remarks += target.remarks
        self._check_gold(stage, target)

        with kit.progress("reading the target", len(rows)) as bar:
            values, ahead, held = self._outcomes(target, hold_out, bar.advance)
        hold_out.require_met(len(rows))
        encoded = encode(self.target, values, stage.read_as, stage.positive)
        truths, self.classes = encoded.values, encoded.classes
        self.remarks += encoded.remarks
        if self.built_in:
            self.remarks += self.built_in.remarks()
        usable = ~np.isnan(truths)
        self._leave_out(~usable, self._why_missing)
        groups = rows["group"].to_numpy()
        splits = self._splits(groups, rows["split"].to_numpy(), np.array(held), stage)
        usable &= splits != ""
        self.against = Store(stage.against) if stage.against else None
        if self.against:
            twins = _twins(store, self.against)
            self._leave_out(usable & (twins < 0), f"are not in {self.against.path}")
            usable &= twins >= 0
            self.twins = twins[usable]
        self.kept = np.flatnonzero(usable)
        self.truths, self.ahead = np.array(truths)[usable], np.array(ahead, float)[usable]
        self.groups, self.splits = groups[usable], splits[usable]
        self._require_enough()

    def documents(self) -> Iterator[list[Example]]:
        """The examples of each document, with the labels of the table too."""
        for shard in self.store.shards:
            rows = self.store.examples(shard)
            if self.table:
                rows = [replace(row, labels={**row.labels, **self.table.of(row)}) for row in rows]
            yield from (list(own) for _, own in groupby(rows, lambda row: row.document))

    def _labels_of_responses(self) -> Iterator[Mapping[str, Any]]:
        for rows in self.documents():
            yield rows[0].labels

    def _check_gold(self, stage: FitForecast, target: Target) -> None:
        if target.built_in and target.label:
            self.remarks += check_gold(target.label, self._labels_of_responses())
        unread = {name: self._labels_of_responses() for name in self.labels.names}
        check_steering(stage, target, unread)

    def _outcomes(
        self, target: Target, hold_out: HoldOut, advance: Callable[[int], None]
    ) -> tuple[list[Any], list[float | None], list[bool]]:
        """For each example: the target's value, the tokens to its event, and if it is held out."""
        # A label of a single boundary may be of anything, so it has no known event.
        by_example = (
            self.table and self.table.key == "example" and target.label in self.table.schema.names
        )
        values, ahead, held = [], [], []
        for rows in self.documents():
            for row, future in zip(rows, futures(rows), strict=True):
                if target.built_in:
                    value, tokens = target.built_in.measure(future)
                else:
                    assert target.label is not None  # A target is built in or is a label.
                    value = row.labels[target.label]
                    tokens = None if by_example else future.tokens
                values.append(value)
                ahead.append(tokens)
                held.append(hold_out.holds(row))
            advance(len(rows))
        return values, ahead, held

    @property
    def _why_missing(self) -> str:
        cut = "are of a response that was cut off before the target was known"
        if not self.built_in:
            return "have a missing label"
        return f"have a missing label, or {cut}" if self.built_in.label else cut

    def _leave_out(self, rows: np.ndarray, why: str) -> None:
        if rows.any():
            self.remarks.append(
                f"{rows.sum():,} of {len(rows):,} examples {why}, and are left out."
            )

    def _splits(
        self, groups: np.ndarray, splits: np.ndarray, held: np.ndarray, stage: FitForecast
    ) -> np.ndarray:
        """An example that is in no split has an empty one."""
        if len(set(zip(groups, splits, strict=True))) > len(set(groups)):
            self.remarks.append("The store has groups in two splits, so it is split anew by group.")
            splits = np.array([split_of(group, self.store.held_out or 0.1) for group in groups])
        if not stage.hold_out:
            return splits
        tested = set(groups[held])
        near = np.array([group in tested for group in groups]) & ~held
        self._leave_out(near, "share a group with one that is held out")
        return np.select([held, near, splits == "validation"], ["test", "", "validation"], "train")

    def counts(self, among: np.ndarray | bool = True) -> dict[str, int]:
        """The groups in each split."""
        return {one: len(set(self.groups[(self.splits == one) & among])) for one in kit.SPLITS}

    def _require_enough(self) -> None:
        def listed(counts: dict[str, int]) -> str:
            return ", ".join(f"{count:,} {split}" for split, count in counts.items())

        advice = "Capture responses to more prompts, or use a larger --held-out."
        counts = self.counts()
        if any(counts[split] < least for split, least in _LEAST_GROUPS.items()):
            raise PscError(
                f"Too few groups for a forecast with an interval: {listed(counts)}. The least is "
                f"{listed(_LEAST_GROUPS)}.\n{' '.join([*self.remarks, advice])}"
            )
        for split in kit.SPLITS:
            if len(set(self.truths[self.splits == split])) < 2:
                sizes = [
                    f" The groups with {name!r} are {listed(self.counts(self.truths == index))}."
                    for index, name in enumerate(self.classes[:4])
                ]
                raise PscError(
                    f"{self.target!r} has a single value in the {split} split, of "
                    f"{counts[split]:,} groups.{''.join(sizes)}\n{advice}"
                )
        for index, name in enumerate(self.classes if self.classes[2:] else ()):
            if (own := self.counts(self.truths == index))["test"] and not own["train"]:
                self.remarks.append(f"The class {name!r} is tested, but was never trained on.")


def _twins(store: Store, other: Store) -> np.ndarray:
    """For each example, the place in the other store of the same boundary in the same text."""

    def keys(one: Store) -> Iterator[str]:
        for shard in one.shards:
            table = one.rows(["example", "prompt", "previous", "reference"], shards=[shard])
            yield from (kit.digest(row) for row in table.to_pylist())

    if other.origin == store.origin:
        raise PscError(f"--against needs another model's store, and {other.path} is this one.")
    places = {key: index for index, key in enumerate(keys(other))}
    twins = np.array([places.get(key, -1) for key in keys(store)])
    if twins.max() < 0:
        raise PscError(
            f"None of the {len(places):,} examples of {other.path} is one of the {len(twins):,} of "
            f"{store.path}. Capture the same corpus, with the same --unit and --section."
        )
    return twins
