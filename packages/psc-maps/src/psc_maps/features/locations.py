"""Finds where examples lie in a store's shards, for reading their activations or embeddings."""

import numpy as np

from psc_core import Store


def shards_and_rows(store: Store, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each example's shard and its row there, given its index among the store's rows."""
    table = store.rows(["shard", "row"]).take(indices)
    return table["shard"].to_numpy(), table["row"].to_numpy()
