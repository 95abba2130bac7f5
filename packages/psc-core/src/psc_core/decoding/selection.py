"""Which examples of a store are decoded, and whose activations each of them gets."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from psc_core.base.errors import PscError
from psc_core.io.provenance import derive_seed, digest
from psc_core.store.reader import Store


class Place(NamedTuple):
    shard: int
    row: int


class Selected(NamedTuple):
    place: Place
    donor: Place | None
    """Where its activations are read. None if the shuffle has nothing to swap them with."""
    first: bool
    """Whether no earlier example of its document is selected."""


def select(
    store: Store, split: str, limit: int | None, shuffle: str | None, seed: int
) -> list[Selected]:
    """The examples in store order. A limit takes the same ones for every decoder and seed."""
    columns = ["example", "document", "group", "position", "shard", "row"]
    table = store.rows(columns, split=split).to_pydict()
    examples = table["example"]
    if not examples:
        raise PscError(
            f"{store.path} has no examples in the split {split!r}. "
            "Capture more documents, or use --split all."
        )
    places = list(map(Place, table["shard"], table["row"]))
    donors: Sequence[int | None] = range(len(places))
    generator = np.random.default_rng(derive_seed(seed, shuffle))
    if shuffle == "within":
        donors = _earlier(table["document"], table["position"], generator)
    elif shuffle:
        donors = _of_other_groups(table["group"], generator)
    kept = set(sorted(set(examples), key=digest)[:limit])
    selected, begun = [], set()
    for example, document, place, donor in zip(
        examples, table["document"], places, donors, strict=True
    ):
        if example in kept:
            source = None if donor is None else places[donor]
            selected.append(Selected(place, source, document not in begun))
            begun.add(document)
    return selected


def count_leaks(store: Store, selected: list[Selected], trained_on: Collection[str]) -> int:
    """How many of the examples answer a prompt that a decoder has learnt from."""
    if not trained_on:
        return 0
    keys = store.prompt_keys()
    rows = store.rows(["shard", "row", "document"]).to_pydict()
    documents = dict(zip(map(Place, rows["shard"], rows["row"]), rows["document"], strict=True))
    return sum(keys[documents[one.place]] in trained_on for one in selected)


def _members(keys: list[str]) -> list[list[int]]:
    members = defaultdict(list)
    for index, key in enumerate(keys):
        members[key].append(index)
    return list(members.values())


def _earlier(
    documents: list[str], positions: list[int], generator: np.random.Generator
) -> list[int | None]:
    """For each example, an earlier one of its document. A later one has read its reference."""
    donors: list[int | None] = [None] * len(documents)
    for members in _members(documents):
        members.sort(key=positions.__getitem__)
        for index in members:
            if before := bisect_left(members, positions[index], key=positions.__getitem__):
                donors[index] = members[generator.integers(before)]
    return donors


def _of_other_groups(groups: list[str], generator: np.random.Generator) -> list[int | None]:
    orders = [generator.permutation(order).tolist() for order in _members(groups)]
    donors: list[int | None] = [None] * len(groups)
    if len(orders) > 1:
        ring = [orders[index] for index in generator.permutation(len(orders))]
        for order, other in zip(ring, ring[1:] + ring[:1], strict=True):
            for place, index in enumerate(order):
                donors[index] = other[place % len(other)]
    return donors
