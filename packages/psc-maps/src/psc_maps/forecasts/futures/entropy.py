"""How unsure the model is of its next token, at each boundary."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd
from scipy.special import entr, log_softmax

from psc_core import LanguageModel, Store, kit

_VECTORS_AT_ONCE = 256
"""Each has as many logits as the vocabulary has tokens."""


def last_site(model: LanguageModel) -> str:
    return f"mlp.{model.info.layers - 1}"


def next_token_distributions(model: LanguageModel, streams: kit.Floats) -> Iterator[np.ndarray]:
    """Yield the next token's log probabilities for each of the last layer's `[n, d_model]`."""
    for start in range(0, len(streams), _VECTORS_AT_ONCE):
        yield from log_softmax(model.unembed(streams[start : start + _VECTORS_AT_ONCE]), axis=1)


def read_entropies(store: Store, documents: Collection[str], model: LanguageModel) -> pd.DataFrame:
    """Return the `document` and the `entropy`, in nats, of each example of these documents."""
    site = last_site(model)
    rows = []
    with kit.progress("reading the entropy, in shards", len(store.shards)) as bar:
        for shard in store.shards:
            examples = [
                example for example in store.examples(shard) if example.document in documents
            ]
            if not examples:
                streams = np.zeros((0, 1, 0), np.float32)
            elif site in store.sites:
                streams = store.activations_of(examples, [site])
            else:
                sequences = [example.tokens for example in examples]
                positions = [[example.position] for example in examples]
                streams = model.streams(sequences, positions, [site])
            distributions = next_token_distributions(model, streams[:, 0])
            for example, log_probabilities in zip(examples, distributions, strict=True):
                entropy = float(entr(np.exp(log_probabilities)).sum())
                rows.append((example.id, example.document, entropy))
            bar.advance(1)
    return pd.DataFrame(rows, columns=["example", "document", "entropy"]).set_index("example")
