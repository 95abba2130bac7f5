"""What `psc fit` hands to a decoder."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from psc_core.contracts.batch import Context, Reference
from psc_core.contracts.lessons import Split


def test_a_random_batch_of_a_split_has_the_stores_own_rows(store):
    examples = [example for shard in store.shards for example in store.examples(shard)]
    train = [example for example in examples if example.split == "train"]
    split = Split.of(store, "train", ["activations", "context"], ["mlp.1"])
    assert len(split) == len(train)
    assert split.repeats == [example.repeats for example in train]

    order = np.random.default_rng(0).permutation(len(train))
    batch = split.batch(order)
    assert list(batch.contexts) == [Context.of(train[index]) for index in order]
    assert list(batch.references) == [Reference.of(train[index]) for index in order]
    expected = store.activations(["mlp.1"], split="train")[order]
    np.testing.assert_array_equal(batch.activations, expected)
    assert split.batch([-1]).references == [Reference.of(train[-1])]
    with ThreadPoolExecutor(4) as threads:
        following = list(threads.map(split.following, range(len(train))))
    assert following == [
        example.tokens[example.position + 1 : example.end + 2] for example in train
    ]
