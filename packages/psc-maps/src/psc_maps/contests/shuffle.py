"""Chooses for each example another, whose activations the control `shuffled` gets in its place."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

import numpy as np

NO_DONOR = -1


def choose_donors(groups: np.ndarray, strata: Iterable[Hashable], seed: int) -> np.ndarray:
    """Return for each example a random one of its stratum and of another group, or `NO_DONOR`."""
    members_of_stratum = defaultdict(list)
    for example, stratum in enumerate(strata):
        members_of_stratum[stratum].append(example)
    generator = np.random.default_rng(seed)
    donors = np.full(len(groups), NO_DONOR)
    for members in map(np.array, members_of_stratum.values()):
        groups_of_members = groups[members]
        for group in np.unique(groups_of_members):
            recipients = members[groups_of_members == group]
            others = members[groups_of_members != group]
            if len(others):
                donors[recipients] = generator.choice(others, len(recipients))
    return donors
