"""Which examples of a store are decoded, and whose activations each of them gets."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import cycle, pairwise
from typing import NamedTuple

import numpy as np

from psc_core.base.errors import PscError
from psc_core.io.digests import derive_seed, digest
from psc_core.store.reader import Store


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


def select(
    store: Store, split: str, limit: int | None, shuffle: str | None, seed: int
) -> list[Selected]:
    """The examples in store order. A limit takes the same ones for every decoder and seed."""
    columns = ["example", "document", "group", "position", "shard", "row"]
    table = store.rows(columns, split=split).to_pydict()
    ids = table["example"]
    if not ids:
        raise PscError(
            f"{store.path} has no examples in the split {split!r}. "
            "Capture more documents, or use --split all."
        )
    places = list(map(Place, table["shard"], table["row"]))

    # Donors are drawn before the limit applies, so that an example's does not depend on it.
    generator = np.random.default_rng(derive_seed(seed, shuffle))
    donors: Sequence[int | None]
    if shuffle == "within":
        donors = _earlier_donors(table["document"], table["position"], generator)
    elif shuffle:
        donors = _donors_from_other_groups(table["group"], generator)
    else:
        donors = range(len(places))

    kept_ids = set(sorted(set(ids), key=digest)[:limit])
    selected = []
    documents_begun = set()
    for index, donor in enumerate(donors):
        if ids[index] not in kept_ids:
            continue
        document = table["document"][index]
        donor_place = None if donor is None else places[donor]
        selected.append(Selected(places[index], donor_place, document not in documents_begun))
        documents_begun.add(document)
    return selected


def count_leaks(store: Store, selected: list[Selected], trained_on: Collection[str]) -> int:
    """How many of the examples answer a prompt that a decoder has learnt from."""
    if not trained_on:
        return 0
    prompt_keys = store.prompt_keys()
    table = store.rows(["shard", "row", "document"]).to_pydict()
    places = map(Place, table["shard"], table["row"])
    document_at = dict(zip(places, table["document"], strict=True))
    return sum(prompt_keys[document_at[example.place]] in trained_on for example in selected)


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
