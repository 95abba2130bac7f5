"""Which examples of a store are decoded, and whose activations each of them gets."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection
from itertools import cycle, pairwise
from typing import Any, NamedTuple

import numpy as np

from psc_core.base.errors import PscError
from psc_core.io.digests import derive_seed, digest
from psc_core.store.folds import Folds, Placement, affords_folds
from psc_core.store.leaks import find_leak
from psc_core.store.reader import Store

_NO_FOLD = Placement(fold=None, leaks=False)


class Place(NamedTuple):
    """Where an example and its activations are in a store."""

    shard: int
    row: int


class Selected(NamedTuple):
    """An example that is to be decoded."""

    place: Place
    donor: Place | None
    """Where its activations are read. None if the shuffle has nothing to swap them with."""
    first: bool
    """Whether no earlier example of its document is selected."""
    fold: int | None
    """The fold whose version of the decoder it gets, if there is one."""
    leaks: bool
    """Whether even that version has learnt from its group or its prompt."""


def resolve_split(store: Store, split: str) -> str:
    """Return the split that `auto` stands for in this store, or else the split itself."""
    if split != "auto":
        return split
    return "all" if affords_folds(store) else "test"


def select(
    store: Store,
    split: str,
    limit: int | None,
    shuffle: str | None,
    seed: int,
    folds: Folds | None = None,
) -> list[Selected]:
    """The examples in store order. A limit takes the same ones for every decoder and seed."""
    columns = ["example", "document", "group", "split", "position", "shard", "row"]
    table = store.rows(columns).to_pydict()
    in_split = [index for index, name in enumerate(table["split"]) if split in (name, "all")]
    if not in_split:
        raise PscError(
            f"{store.path} has no examples in the split {split!r}. "
            "Capture more documents, or use --split all."
        )
    places = list(map(Place, table["shard"], table["row"]))
    by_document = folds.place(store) if folds else {}
    placements = [by_document.get(document, _NO_FOLD) for document in table["document"]]

    # Donors are drawn before the limit applies, so that an example's does not depend on it.
    generator = np.random.default_rng(derive_seed(seed, shuffle))
    donors = _draw_donors(table, in_split, placements, shuffle, generator)

    # Each example is as likely as any other, so a mean estimates that of the whole split. Taking
    # the groups in turn would favour short responses, whose units are of other kinds.
    ids = {table["example"][index] for index in in_split}
    in_order_of_draw = sorted(ids, key=digest)
    kept_ids = set(in_order_of_draw[:limit])

    selected = []
    documents_begun = set()
    for index in in_split:
        if table["example"][index] not in kept_ids:
            continue
        document = table["document"][index]
        donor = donors[index]
        donor_place = None if donor is None else places[donor]
        first = document not in documents_begun
        selected.append(Selected(places[index], donor_place, first, *placements[index]))
        documents_begun.add(document)
    return selected


def count_leaks(store: Store, selected: list[Selected], trained_on: Collection[str]) -> int:
    """How many of the examples answer a prompt that a decoder has learnt from.

    `trained_on` is of the decoder itself, and so does not count for an example that has a fold.
    """
    leaks = sum(example.leaks for example in selected)
    if not trained_on:
        return leaks
    table = store.rows(["shard", "row", "document", "split"]).to_pydict()
    places = map(Place, table["shard"], table["row"])
    index_at = {place: index for index, place in enumerate(places)}
    indices = [index_at[example.place] for example in selected if example.fold is None]
    # The user's own groups may part a prompt. Then only the training split is no fair test.
    if set(trained_on) == store.training_prompts() and not find_leak(store, by_split=True):
        return leaks + sum(table["split"][index] == "train" for index in indices)
    prompt_keys = store.prompt_keys()
    return leaks + sum(prompt_keys[table["document"][index]] in trained_on for index in indices)


def _draw_donors(
    table: dict[str, list[Any]],
    in_split: list[int],
    placements: list[Placement],
    shuffle: str | None,
    generator: np.random.Generator,
) -> dict[int, int | None]:
    """For each example of the split, the one whose activations it gets, both by their index."""
    if not shuffle:
        return {index: index for index in in_split}
    donors = {}
    for pool in _pools(in_split, placements):
        if shuffle == "within":
            documents = [table["document"][index] for index in pool]
            positions = [table["position"][index] for index in pool]
            drawn = _earlier_donors(documents, positions, generator)
        else:
            drawn = _donors_from_other_groups([table["group"][index] for index in pool], generator)
        for receiver, donor in zip(pool, drawn, strict=True):
            donors[receiver] = None if donor is None else pool[donor]
    return donors


def _pools(in_split: list[int], placements: list[Placement]) -> list[list[int]]:
    """The sets of examples that may swap activations, since one fit has learnt from none of them.

    A fold is held out whole, so its pool spans the splits. In one split it may have a lone group.
    """
    without_fold = [index for index in in_split if placements[index].fold is None]
    by_fold = defaultdict(list)
    for index, placement in enumerate(placements):
        if placement.fold is not None:
            by_fold[placement.fold].append(index)
    return [without_fold, *by_fold.values()]


def _indices_by_key(keys: list[str]) -> list[list[int]]:
    """For each distinct key, in order of appearance, the indices at which it stands."""
    indices = defaultdict(list)
    for index, key in enumerate(keys):
        indices[key].append(index)
    return list(indices.values())


def _earlier_donors(
    documents: list[str], positions: list[int], generator: np.random.Generator
) -> list[int | None]:
    """For each example, an earlier one of its document. A later one has read its reference."""
    donors: list[int | None] = [None] * len(documents)
    for indices in _indices_by_key(documents):
        indices.sort(key=lambda index: positions[index])
        sorted_positions = [positions[index] for index in indices]
        for index in indices:
            earlier_count = bisect_left(sorted_positions, positions[index])
            if earlier_count > 0:
                donors[index] = indices[generator.integers(earlier_count)]
    return donors


def _donors_from_other_groups(
    groups: list[str], generator: np.random.Generator
) -> list[int | None]:
    """For each example, one of another group: in a random ring, each takes from the next."""
    shuffled = [generator.permutation(indices).tolist() for indices in _indices_by_key(groups)]
    donors: list[int | None] = [None] * len(groups)
    if len(shuffled) < 2:
        return donors
    ring = [shuffled[group] for group in generator.permutation(len(shuffled))]
    for receivers, givers in pairwise([*ring, ring[0]]):
        for receiver, giver in zip(receivers, cycle(givers)):
            donors[receiver] = giver
    return donors
