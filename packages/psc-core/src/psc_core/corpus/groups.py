"""Groups: the documents that share a conversation or a prompt, and so must share a split."""

from collections import defaultdict
from collections.abc import Iterable

from psc_core.io.provenance import digest

SPLITS = ("train", "validation", "test")


def split_of(document: str, held_out: float = 0.1) -> str:
    """The split of a group's name. `held_out` is the share of test, and again of validation."""
    place = int(digest(document.partition("~")[0]), 16) / 16**16
    return "test" if place < held_out else "validation" if place >= 1 - held_out else "train"


def prompt_key(prompt: str) -> str:
    """Stands for a prompt, however it is spaced. An empty prompt is shared with no other."""
    return digest(" ".join(prompt.split()))[:12] if prompt.strip() else ""


def find_groups(rows: Iterable[tuple[str, str]]) -> list[str]:
    """The group of each row, from its id and its `prompt_key`. One of them may be empty.

    Rows are joined by their prompts, and by what their ids have before a `~`. A group takes the
    name of its one id, or else of its prompt, so that it keeps its split in any file.
    """
    parents: dict[tuple[str, str], tuple[str, str]] = {}

    def root(node: tuple[str, str]) -> tuple[str, str]:
        while parents.setdefault(node, node) != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    firsts = []
    for name, prompt in rows:
        nodes = [("id", name.partition("~")[0])] * bool(name) + [("prompt", prompt)] * bool(prompt)
        parents[root(nodes[0])] = root(nodes[-1])
        firsts.append(nodes[0])
    members: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for kind, name in list(parents):
        members[root((kind, name))][kind].append(name)
    names = {
        top: min(own["id" if len(own["id"]) == 1 else "prompt"]) for top, own in members.items()
    }
    return [names[root(node)] for node in firsts]
