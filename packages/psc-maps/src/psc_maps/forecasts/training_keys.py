"""The keys by which a saved forecast knows a conversation that it has learnt from."""

from collections import defaultdict

import numpy as np

from psc_core import Example, Store, internal


def response_key(example: Example) -> str:
    """Return a hash of a response and its prompt, without the template, which may print a date."""
    response = [example.text[section.start : section.end] for section in example.sections]
    return internal.prompt_key("\n".join([example.prompt, *response]))


def opening_key(example: Example) -> str:
    """Return a hash of the prompt that opens a conversation. A later turn has an empty one."""
    return "" if example.turn else internal.prompt_key(example.prompt)


def training_keys(store: Store, indices: np.ndarray) -> frozenset[str]:
    """Return the keys of the groups that hold these rows of a store.

    A conversation is known by its first response, and by its prompt, since other samples of that
    belong to its group. A prompt that stands in several groups says nothing of any.
    """
    trained_groups = set(store.rows(["group"])["group"].take(indices).to_pylist())
    keys = set()
    conversations = set()
    groups_of_opening = defaultdict(set)
    for shard in store.shards:
        for example in store.examples(shard):
            conversation = internal.conversation_of(example.document)
            if conversation in conversations:
                continue
            conversations.add(conversation)
            groups_of_opening[opening_key(example)].add(example.group)
            if example.group in trained_groups:
                keys.add(response_key(example))
    for key, groups in groups_of_opening.items():
        if len(groups) == 1 and groups <= trained_groups:
            keys.add(key)
    return frozenset(keys - {""})
