"""The keys by which a saved forecast knows a conversation that it has learnt from."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from psc_core import Example, Store, internal


class ConversationKeys(NamedTuple):
    """Hashes of a conversation, without the template, which may print a date."""

    beginnings: list[str]
    """Of its first prompt, which other samples share, and of its turns up to each response."""
    whole: str


def conversation_keys(turns: Sequence[Example]) -> ConversationKeys:
    """Return the keys of a conversation, given one example of each of its responses."""
    beginnings = [internal.prompt_key(_first_prompt(turns))]
    so_far = ""
    for turn in turns:
        response = [turn.text[section.start : section.end] for section in turn.sections]
        so_far = internal.prompt_key("\n".join([so_far, turn.prompt, *response]))
        beginnings.append(so_far)
    whole = internal.prompt_key(f"all of {so_far}")
    return ConversationKeys([key for key in beginnings if key], whole)


def _first_prompt(turns: Sequence[Example]) -> str:
    """Return the prompt that opens a conversation, which may follow the model's greeting."""
    for number, turn in enumerate(turns):
        if turn.turn != number:  # The turn that it opens has no example.
            break
        if turn.prompt:
            return turn.prompt
    return ""


def training_keys(store: Store, indices: np.ndarray) -> frozenset[str]:
    """Return the keys of the groups that hold these rows of a store.

    A beginning that stands in several groups, such as a stock greeting, says nothing of any.
    """
    trained_groups = set(store.rows(["group"])["group"].take(indices).to_pylist())
    keys = set()
    groups_of_beginning = defaultdict(set)
    for turns in _conversations(store):
        group = turns[0].group
        beginnings, whole = conversation_keys(turns)
        for key in beginnings:
            groups_of_beginning[key].add(group)
        if group in trained_groups:
            keys.add(whole)
    for key, groups in groups_of_beginning.items():
        if len(groups) == 1 and groups <= trained_groups:
            keys.add(key)
    return frozenset(keys)


def _conversations(store: Store) -> Iterator[list[Example]]:
    """Yield the first example of each response, for one conversation at a time."""
    examples = (example for shard in store.shards for example in store.examples(shard))
    turns = (next(same) for _, same in groupby(examples, lambda example: example.document))
    for _, same in groupby(turns, lambda turn: internal.conversation_of(turn.document)):
        yield list(same)
