"""What a cross-validated fit remembers of its folds, so that any store can be decoded fairly."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from psc_core.corpus.folds import FOLDS, folds_of_groups
from psc_core.io.digests import digest
from psc_core.store.leaks import find_leak
from psc_core.store.reader import Store

_MAX_CHEAP_EXAMPLES = 5000
"""Up to here, solving ridge for each fold takes about as long as reading and embedding a store."""


def affords_folds(store: Store, limit: int | None = None) -> bool:
    """Return whether a store has enough groups for the usual folds, and is small enough for them.

    A fit that learns from at most `limit` examples costs no more than one on a store of that size.
    """
    groups = store.rows(["group"])["group"]
    examples = limit or len(groups)
    return len(groups.unique()) >= FOLDS and examples <= _MAX_CHEAP_EXAMPLES


class Placement(NamedTuple):
    """Which of the fits a document gets."""

    fold: int | None
    """None if no fit has learnt from its group or its prompt."""
    leaks: bool
    """Whether even that fold's fit has learnt from its group or its prompt."""


@dataclass(frozen=True)
class Folds:
    """The groups and prompts that each fit of a cross-validation was kept from."""

    count: int
    of_group: Mapping[str, int]
    """By a hash of the group's name."""
    of_prompt: Mapping[str, Sequence[int]]
    """By `prompt_key`. A prompt that stands in several groups may have several folds."""
    groups_are_sound: bool
    """Whether the store had no leak, so that any such prompt was parted at the user's wish."""

    @classmethod
    def of(cls, store: Store, count: int = FOLDS) -> "Folds":
        """Deal a store's groups out into `count` folds."""
        group_of_document = _groups_of_documents(store)
        fold_of_group = folds_of_groups(group_of_document.values(), count)
        prompt_of_document = store.prompt_keys()
        folds_of_prompt = defaultdict(set)
        for document, group in group_of_document.items():
            if prompt_of_document[document]:
                folds_of_prompt[prompt_of_document[document]].add(fold_of_group[group])
        return cls(
            count,
            {digest(group): fold for group, fold in fold_of_group.items()},
            {prompt: sorted(folds) for prompt, folds in folds_of_prompt.items()},
            groups_are_sound=find_leak(store) is None,
        )

    @classmethod
    def from_json(cls, text: str | bytes) -> "Folds":
        return cls(**json.loads(text))

    def to_json(self) -> str:
        return json.dumps(vars(self), sort_keys=True)

    def prompts_outside(self, fold: int) -> frozenset[str]:
        """Return the keys of the prompts that this fold's fit has learnt from."""
        return frozenset(prompt for prompt, folds in self.of_prompt.items() if set(folds) != {fold})

    def place(self, store: Store) -> dict[str, Placement]:
        """Return the fold of each document of a store, which need not be the one of the fit."""
        prompt_of_document = store.prompt_keys()
        documents_of_group = defaultdict(list)
        for document, group in _groups_of_documents(store).items():
            documents_of_group[group].append(document)
        placements: dict[str, Placement] = {}
        for group, documents in documents_of_group.items():
            prompts = [prompt_of_document[document] for document in documents]
            placements.update(zip(documents, self._place_group(group, prompts), strict=True))
        return placements

    def _place_group(self, group: str, prompts: list[str]) -> list[Placement]:
        """Return a placement for each document of a group, given its prompt's key, if any."""
        folds_of_prompts = [self.of_prompt.get(prompt, ()) for prompt in prompts]
        known = [folds for folds in folds_of_prompts if folds]
        fold_by_name = self.of_group.get(digest(group))
        if all(fold_by_name in folds for folds in known):
            return [
                Placement(fold_by_name, leaks=len(folds) > 1 and not self.groups_are_sound)
                for folds in folds_of_prompts
            ]
        # The store is grouped or named otherwise, so only the prompts can be trusted. If they are
        # of several folds, every fit has learnt from some of the group.
        folds_of_group = sorted({fold for folds in known for fold in folds})
        leaks = len(folds_of_group) > 1
        return [Placement((folds or folds_of_group)[0], leaks) for folds in folds_of_prompts]


def _groups_of_documents(store: Store) -> dict[str, str]:
    table = store.rows(["document", "group"]).to_pydict()
    return dict(zip(table["document"], table["group"], strict=True))
