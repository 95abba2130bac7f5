"""The examples of a forecast, each with its truth and its split. Every reader gets the same."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from psc_core import PscError, Store, internal, kit, split_of
from psc_maps.forecasts.built_in import RESPONSE_END, futures
from psc_maps.forecasts.classes import encode
from psc_maps.forecasts.grading.grader import check_gold
from psc_maps.forecasts.labels import LabelledStore
from psc_maps.forecasts.settings import FitForecast
from psc_maps.forecasts.target import HoldOut, Target, check_steering

_MIN_GROUPS = {"train": 2, "validation": 1, "test": 4}
_NO_SPLIT = ""
_MORE_DATA = "Capture responses to more prompts, or use a larger --held-out."


@dataclass(frozen=True)
class Peer:
    """The store of `--against`: another model's activations on the same text."""

    store: Store
    indices: np.ndarray
    """For each example of the question, the index of the same boundary in this store."""


@dataclass(frozen=True, kw_only=True)
class Question:
    """What a forecast is asked. Each array has an entry for each example that can be used."""

    source: LabelledStore
    target: str
    is_built_in: bool
    event: str
    """What the tokens `ahead` are counted to, in words."""
    classes: list[str]
    """Empty if the target is a number."""
    indices: np.ndarray
    """Each example's index among the store's rows."""
    truths: np.ndarray
    """A number, or the index of a class."""
    ahead: np.ndarray
    groups: np.ndarray
    splits: np.ndarray
    peer: Peer | None
    remarks: list[str]
    """What the user should know of how the examples were read, and of those left out."""

    @property
    def store(self) -> Store:
        return self.source.store

    def group_counts(self, class_index: int | None = None) -> dict[str, int]:
        """Return how many groups each split has, or how many of them have one class."""
        counts = {}
        for split in internal.SPLITS:
            chosen = self.splits == split
            if class_index is not None:
                chosen &= self.truths == class_index
            counts[split] = len(set(self.groups[chosen]))
        return counts


@dataclass(frozen=True)
class _Outcomes:
    """For every example of a store: the target's value, the tokens to its event, its hold-out."""

    values: list[Any]
    ahead: list[float | None]
    is_held_out: list[bool]


def read_question(settings: FitForecast) -> Question:
    """Read the target at every boundary, and refuse a question that the store cannot answer."""
    store = Store(settings.store)
    source = LabelledStore(store, settings.labels)
    rows = store.rows(["group", "split", "x"])
    if store.base or rows["x"].null_count < len(rows):
        raise PscError(f"{store.path} is a probe's store. Use one that `psc capture` wrote.")
    target = Target(settings.target, source.schema.names)
    hold_out = HoldOut(settings.hold_out, source.schema.names)
    remarks = [*source.remarks, *target.remarks]
    if target.built_in and target.label:
        remarks += check_gold(target.label, _labels_of_responses(source))
    # These are generators, so only the label that steering needs is read.
    rows_by_label = {name: _labels_of_responses(source) for name in source.schema.names}
    check_steering(settings, target, rows_by_label)

    outcomes = _read_outcomes(source, target, hold_out, len(rows))
    encoded = encode(settings.target, outcomes.values, settings.read_as, settings.positive)
    remarks += encoded.remarks
    if target.built_in:
        remarks += target.built_in.remarks()
    usable = ~np.isnan(encoded.values)
    remarks += _left_out(~usable, _why_missing(target))

    groups = rows["group"].to_numpy()
    splits = rows["split"].to_numpy()
    if len(set(zip(groups, splits, strict=True))) > len(set(groups)):
        remarks.append("The store has groups in two splits, so it is split anew by group.")
        splits = np.array([split_of(group, store.held_out or 0.1) for group in groups])
    if settings.hold_out:
        splits = _split_by_hold_out(groups, splits, np.array(outcomes.is_held_out))
        remarks += _left_out(splits == _NO_SPLIT, "share a group with one that is held out")
        usable &= splits != _NO_SPLIT

    peer = None
    if settings.against:
        peer_store = Store(settings.against)
        matches = _match_examples(store, peer_store)
        remarks += _left_out(usable & (matches < 0), f"are not in {peer_store.path}")
        usable &= matches >= 0
        peer = Peer(peer_store, matches[usable])

    question = Question(
        source=source,
        target=settings.target,
        is_built_in=target.built_in is not None,
        event=target.built_in.event if target.built_in else RESPONSE_END,
        classes=encoded.classes,
        indices=np.flatnonzero(usable),
        truths=np.array(encoded.values)[usable],
        ahead=np.array(outcomes.ahead, float)[usable],
        groups=groups[usable],
        splits=splits[usable],
        peer=peer,
        remarks=remarks,
    )
    _require_enough_groups(question)
    _require_two_values_in_each_split(question)
    question.remarks.extend(_untrained_classes(question))
    return question


def _labels_of_responses(source: LabelledStore) -> Iterator[Mapping[str, Any]]:
    for examples in source.documents():
        yield examples[0].labels


def _read_outcomes(
    source: LabelledStore, target: Target, hold_out: HoldOut, total: int
) -> _Outcomes:
    outcomes = _Outcomes([], [], [])
    # A label of a single boundary may be of anything, so it has no known event.
    has_event = not (target.label and source.is_by_example(target.label))
    with kit.progress("reading the target", total) as bar:
        for examples in source.documents():
            for example, future in zip(examples, futures(examples), strict=True):
                if target.built_in:
                    value, ahead = target.built_in.measure(future)
                else:
                    assert target.label is not None
                    value = example.labels[target.label]
                    ahead = future.tokens if has_event else None
                outcomes.values.append(value)
                outcomes.ahead.append(ahead)
                outcomes.is_held_out.append(hold_out.includes(example))
            bar.advance(len(examples))
    hold_out.require_met(total)
    return outcomes


def _why_missing(target: Target) -> str:
    if not target.built_in:
        return "have a missing label"
    cut_off = "are of a response that was cut off before the target was known"
    if target.built_in.label:
        return f"have a missing label, or {cut_off}"
    return cut_off


def _left_out(mask: np.ndarray, reason: str) -> list[str]:
    """Return a remark on the examples in the mask, if there are any."""
    if not mask.any():
        return []
    return [f"{mask.sum():,} of {len(mask):,} examples {reason}, and are left out."]


def _split_by_hold_out(
    groups: np.ndarray, splits: np.ndarray, is_held_out: np.ndarray
) -> np.ndarray:
    """Make the held-out examples the test split. The rest of their groups are in no split."""
    tested_groups = set(groups[is_held_out])
    in_tested_group = np.array([group in tested_groups for group in groups])
    conditions = [is_held_out, in_tested_group, splits == "validation"]
    return np.select(conditions, ["test", _NO_SPLIT, "validation"], default="train")


def _match_examples(store: Store, other: Store) -> np.ndarray:
    """Return each example's index in the other store, or -1 if that lacks the same boundary."""
    if other.origin == store.origin:
        raise PscError(f"--against needs another model's store, and {other.path} is this one.")
    index_of_key = {key: index for index, key in enumerate(_text_keys(other))}
    matches = np.array([index_of_key.get(key, -1) for key in _text_keys(store)])
    if matches.max() < 0:
        raise PscError(
            f"None of the {len(index_of_key):,} examples of {other.path} is one of the "
            f"{len(matches):,} of {store.path}. Capture the same corpus, with the same --unit and "
            "--section."
        )
    return matches


def _text_keys(store: Store) -> Iterator[str]:
    """Yield a hash of each example's id and texts, which is the same for any model."""
    for shard in store.shards:
        table = store.rows(["example", "prompt", "previous", "reference"], shards=[shard])
        for row in table.to_pylist():
            yield kit.digest(row)


def list_counts(counts: Mapping[str, int]) -> str:
    """Return the counts by split in words: `80 train, 10 validation, 10 test`."""
    return ", ".join(f"{count:,} {split}" for split, count in counts.items())


def _require_enough_groups(question: Question) -> None:
    counts = question.group_counts()
    if any(counts[split] < minimum for split, minimum in _MIN_GROUPS.items()):
        raise PscError(
            f"Too few groups for a forecast with an interval: {list_counts(counts)}. The least is "
            f"{list_counts(_MIN_GROUPS)}.\n{' '.join([*question.remarks, _MORE_DATA])}"
        )


def _require_two_values_in_each_split(question: Question) -> None:
    for split, groups in question.group_counts().items():
        if len(set(question.truths[question.splits == split])) >= 2:
            continue
        sentences = [
            f"{question.target!r} has a single value in the {split} split, of {groups:,} groups."
        ]
        for index, name in enumerate(question.classes[:4]):
            counts = list_counts(question.group_counts(index))
            sentences.append(f"The groups with {name!r} are {counts}.")
        raise PscError(f"{' '.join(sentences)}\n{_MORE_DATA}")


def _untrained_classes(question: Question) -> Iterator[str]:
    """Yield a remark on each class that the test split has and the training split lacks."""
    for index, name in enumerate(question.classes):
        counts = question.group_counts(index)
        if counts["test"] and not counts["train"]:
            yield f"The class {name!r} is tested, but was never trained on."
