"""Which examples of a store are decoded, and whose activations each of them gets."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from psc_core.contracts.errors import PscError
from psc_core.formats.provenance import derive_seed, digest
from psc_core.formats.store import Store


class Place(NamedTuple):
    shard: int
    row: int


class Selected(NamedTuple):
    place: Place
    donor: Place | None
    """Where its activations are read. None if the shuffle has nothing to swap them with."""


def select(
    store: Store, split: str, limit: int | None, shuffle: str | None, seed: int
) -> list[Selected]:
    """The examples in store order. A limit takes the same ones for every decoder and seed."""
    table = store.rows(["example", "document", "shard", "row"], split=split).to_pydict()
    examples, documents = table["example"], table["document"]
    if not examples:
        raise PscError(
            f"{store.path} has no examples in the split {split!r}. "
            "Capture more documents, or use --split all."
        )
    places = list(map(Place, table["shard"], table["row"]))
    donors = _donors(documents, shuffle, seed) if shuffle else range(len(places))
    kept = set(sorted(set(examples), key=digest)[:limit])
    return [
        Selected(place, None if donor is None else places[donor])
        for example, place, donor in zip(examples, places, donors, strict=True)
        if example in kept
    ]


def _donors(documents: list[str], shuffle: str, seed: int) -> list[int | None]:
    """For each example, another of the same document (`within`) or of another (`across`)."""
    generator = np.random.default_rng(derive_seed(seed, shuffle))
    members = defaultdict(list)
    for index, document in enumerate(documents):
        members[document].append(index)
    orders = [generator.permutation(order).tolist() for order in members.values()]
    donors: list[int | None] = [None] * len(documents)
    if shuffle == "within":
        for order in orders:
            if len(order) > 1:
                for index, donor in zip(order, order[1:] + order[:1], strict=True):
                    donors[index] = donor
    elif len(orders) > 1:
        ring = [orders[index] for index in generator.permutation(len(orders))]
        for order, other in zip(ring, ring[1:] + ring[:1], strict=True):
            for place, index in enumerate(order):
                donors[index] = other[place % len(other)]
    return donors
