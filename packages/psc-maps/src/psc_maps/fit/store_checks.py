"""Checks that a store can give a map, and a fair one, before any fitting."""

import numpy as np

from psc_core import Folds, PscError, Store
from psc_core.internal import find_leak
from psc_core.kit import note, require_sites
from psc_maps.features.sampling import draw_by_id
from psc_maps.settings import Inputs


def require_trainable(store: Store, inputs: Inputs) -> None:
    require_sites(inputs.sites(store.model.layers), store.sites, "The map")
    splits = store.rows(["split"])["split"].to_pylist()
    train = splits.count("train")
    validation = splits.count("validation")
    if train < 2 or not validation:
        groups = len(store.rows(["group"])["group"].unique())
        raise PscError(
            f"{store.path} is too small to fit a map: it has {train} training and {validation} "
            f"validation examples, of {groups:,} groups.\n"
            "Capture responses to more prompts, or use a larger --held-out. "
            "A corpus's column `group` overrides the grouping by prompt."
        )


def training_split(store: Store, limit: int | None) -> np.ndarray:
    """Return the indices of the examples that a map with a single split learns from."""
    table = store.rows(["example", "split"])
    train = np.flatnonzero(table["split"].to_numpy() == "train")
    if limit and not 2 <= limit <= len(train):
        raise PscError(
            f"--limit is {limit:,}, but must be from 2 to the {len(train):,} training examples of "
            f"{store.path}. Lower it, or capture more."
        )
    return draw_by_id(train, table["example"].to_pylist(), limit)


def warn_of_leaks(store: Store, folds: Folds | None) -> int:
    """Return how many held-out examples a leak of the store's groups flatters, and say why."""
    leak = find_leak(store, by_split=folds is None)
    if not leak:
        return 0
    leaks = _count_leaks_of_folds(store, folds) if folds else _count_leaks_of_split(store)
    if leaks:
        note(f"Warning: {leak} That leak flatters the map on {leaks:,} held-out examples.")
    return leaks


def _count_leaks_of_folds(store: Store, folds: Folds) -> int:
    placements = folds.place(store)
    documents = store.rows(["document"])["document"].to_pylist()
    return sum(placements[document].leaks for document in documents)


def _count_leaks_of_split(store: Store) -> int:
    """Return how many held-out examples share their group or their prompt with a training one."""
    prompt_of_document = store.prompt_keys()
    training_prompts = store.training_prompts()
    rows = store.rows(["document", "group", "split"]).to_pylist()
    training_groups = {row["group"] for row in rows if row["split"] == "train"}
    return sum(
        row["group"] in training_groups or prompt_of_document[row["document"]] in training_prompts
        for row in rows
        if row["split"] != "train"
    )
