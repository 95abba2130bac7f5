"""Groups: the documents that share a conversation or a prompt, and so must share a split."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from psc_core.io.digests import digest

SPLITS = ("train", "validation", "test")


def split_of(document: str, held_out: float = 0.1) -> str:
    """The split of a group's name. `held_out` is the share of test, and again of validation."""
    stem = document.partition("~")[0]
    fraction = int(digest(stem), 16) / 16**16
    if fraction < held_out:
        return "test"
    if fraction >= 1 - held_out:
        return "validation"
    return "train"


def prompt_key(prompt: str) -> str:
    """A hash of a prompt, however it is spaced. An empty prompt has an empty key."""
    words = prompt.split()
    if not words:
        return ""
    return digest(" ".join(words))[:12]


def find_groups(rows: Iterable[tuple[str, str]]) -> list[str]:
    """The group of each row, from its id and its `prompt_key`. One of them may be empty.

    Rows are joined by their prompts, and by what their ids have before a `~`. A group takes the
    name of its one id, or else of its prompt, so that it keeps its split in any file.
    """
    links = _Links()
    key_of_row = []
    for row_id, prompt in rows:
        keys = []
        if row_id:
            keys.append(_Key("id", row_id.partition("~")[0]))
        if prompt:
            keys.append(_Key("prompt", prompt))
        links.join(keys[0], keys[-1])
        key_of_row.append(keys[0])
    names = {root: _group_name(keys) for root, keys in links.groups().items()}
    return [names[links.root(key)] for key in key_of_row]


def join_groups(names: Sequence[str], ids: Sequence[str], prompts: Sequence[str]) -> list[str]:
    """The given group of each row, with those joined that share a prompt or an id before a `~`."""
    links = _Links()
    for name, row_id, prompt in zip(names, ids, prompts, strict=True):
        if row_id:
            links.join(_Key("id", row_id.partition("~")[0]), _Key("group", name))
        if prompt:
            links.join(_Key("prompt", prompt), _Key("group", name))
    joined_names: dict[_Key, str] = {}
    for name in sorted(set(names)):
        joined_names.setdefault(links.root(_Key("group", name)), name)
    return [joined_names[links.root(_Key("group", name))] for name in names]


class _Key(NamedTuple):
    """Something that rows can share."""

    kind: Literal["id", "prompt", "group"]
    name: str


def _group_name(keys: list[_Key]) -> str:
    ids = [key.name for key in keys if key.kind == "id"]
    if len(ids) == 1:
        return ids[0]
    return min(key.name for key in keys if key.kind == "prompt")


class _Links:
    """Keys that are joined into groups, by union-find. A group is known by its root."""

    def __init__(self) -> None:
        self._parents: dict[_Key, _Key] = {}

    def join(self, first: _Key, second: _Key) -> None:
        self._parents[self.root(first)] = self.root(second)

    def root(self, key: _Key) -> _Key:
        while self._parents.setdefault(key, key) != key:
            grandparent = self._parents[self._parents[key]]
            self._parents[key] = grandparent  # This halves the path for the next search.
            key = grandparent
        return key

    def groups(self) -> dict[_Key, list[_Key]]:
        members = defaultdict(list)
        for key in list(self._parents):
            members[self.root(key)].append(key)
        return members
