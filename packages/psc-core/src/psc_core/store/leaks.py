"""Whether a store's groups keep apart what a fit learns from and what it is scored on."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

from psc_core.corpus.shots import is_widely_shared
from psc_core.corpus.turn_ids import turn_of
from psc_core.io.digests import digest
from psc_core.store.reader import Store


@dataclass(frozen=True, kw_only=True, slots=True)
class _Document:
    id: str
    group: str
    split: str
    prompt: str
    """Its `prompt_key`, which is empty for a later turn."""
    response: str
    """A hash of its units."""


def find_leak(store: Store, by_split: bool = False) -> str | None:
    """Why the store's groups leak, and what to do, or None if they do not.

    Use `by_split` for a fit that goes by the store's splits, and not by folds of its groups.
    """
    documents = list(_documents(store))
    fault = _shots_as_examples(documents)
    if not fault and not store.manifest.settings.get("group"):
        fault = _parted_prompts(documents)
    if not fault and by_split:
        fault = _parted_groups(documents)
    return f"In {store.path}, {fault}" if fault else None


def _documents(store: Store) -> Iterator[_Document]:
    prompts = store.prompt_keys()
    for shard in store.shards:
        table = store.rows(["document", "group", "split", "reference"], shards=[shard])
        for name, members in groupby(table.to_pylist(), itemgetter("document")):
            rows = list(members)
            yield _Document(
                id=name,
                group=rows[0]["group"],
                split=rows[0]["split"],
                prompt=prompts[name],
                response=digest([row["reference"] for row in rows]),
            )


def _shots_as_examples(documents: list[_Document]) -> str | None:
    """Describe a few-shot example that was stored as a document of many groups."""
    groups_of_opening = defaultdict(set)
    for document in documents:
        if turn_of(document.id) == 0:
            groups_of_opening[document.prompt, document.response].add(document.group)
    sharers = max(map(len, groups_of_opening.values()), default=0)
    if not is_widely_shared(sharers, len({document.group for document in documents})):
        return None
    return (
        f"the same opening exchange is an example in {sharers:,} groups, so a fit is scored on "
        "text that it learnt from. Capture the corpus anew, which leaves few-shot examples out, "
        "or give those conversations one group."
    )


def _parted_prompts(documents: list[_Document]) -> str | None:
    """Describe the prompts that are both in a group of the user's and in one that psc made.

    psc's own groups never part a prompt, and the user's may, if that is what they ask for.
    """
    named_by_psc = {
        document.group
        for document in documents
        if document.group in (document.prompt, document.id.partition("~")[0])
    }
    groups_of_prompt = defaultdict(set)
    for document in documents:
        if document.prompt:
            groups_of_prompt[document.prompt].add(document.group)
    parted = 0
    for groups in groups_of_prompt.values():
        named_by_user = groups - named_by_psc
        if named_by_user and groups & named_by_psc:
            parted += 1
    if not parted:
        return None
    return (
        f"{parted:,} prompts stand in two groups, because only some of their rows have a `group`. "
        "So a fit is scored on prompts that it learnt from. Give every row a group, or none, and "
        "capture the corpus anew."
    )


def _parted_groups(documents: list[_Document]) -> str | None:
    """Describe the groups whose documents stand in more than one split."""
    splits_of_group = defaultdict(set)
    for document in documents:
        splits_of_group[document.group].add(document.split)
    parted = sum(len(splits) > 1 for splits in splits_of_group.values())
    if not parted:
        return None
    return (
        f"{parted:,} prompts stand in two splits, because it was split by document. So a fit is "
        "scored on prompts that it learnt from. Capture the corpus anew."
    )
