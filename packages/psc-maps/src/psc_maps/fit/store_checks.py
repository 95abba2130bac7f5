"""Checks that a store can give a map, and a fair one, before any fitting."""

from psc_core import PscError, Store
from psc_core.kit import require_sites
from psc_maps.settings import Inputs


def require_trainable(store: Store, inputs: Inputs, limit: int | None) -> None:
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
    if limit and not 2 <= limit <= train:
        raise PscError(
            f"--limit is {limit:,}, but must be from 2 to the {train:,} training examples of "
            f"{store.path}. Lower it, or capture more."
        )


def count_leaks(store: Store) -> int:
    """Return how many held-out examples share their group or their prompt with a training one."""
    prompt_of_document = store.prompt_keys()
    rows = store.rows(["document", "group", "split"]).to_pylist()
    training_rows = [row for row in rows if row["split"] == "train"]
    training_groups = {row["group"] for row in training_rows}
    # An empty key is that of a document without a prompt, which shares it with no other.
    training_prompts = {prompt_of_document[row["document"]] for row in training_rows} - {""}
    return sum(
        row["group"] in training_groups or prompt_of_document[row["document"]] in training_prompts
        for row in rows
        if row["split"] != "train"
    )
