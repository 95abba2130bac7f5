"""Decides the group of each row of a corpus, from its id, its prompt and the user's columns."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from psc_core.base.errors import PscError, unknown
from psc_core.corpus.groups import find_groups, join_groups
from psc_core.corpus.label_values import LabelClasses, label_spelling
from psc_core.corpus.shots import Outline, count_shots, is_widely_shared
from psc_core.io.table_reader import Row


@dataclass(frozen=True, kw_only=True, slots=True)
class RowKeys:
    """What one row may share with others."""

    id: str
    id_is_given: bool
    system: str
    """A hash of its system message."""
    outline: Outline
    group: str
    """What its column `group` has."""


class Membership(NamedTuple):
    """Where one row belongs."""

    group: str
    shots: int
    """How many of its responses are few-shot examples."""


class GroupColumn:
    """The column that `--group` names, as it is read a row at a time."""

    def __init__(self, name: str, source: Path | str) -> None:
        self.name = name.strip().lower()
        self._source = source
        self._columns: set[str] = set()
        self._spellings: dict[int, str] = {}

    def read(self, row: Row, number: int) -> None:
        self._columns.update(row)
        value = row.get(self._found_in(row) or self.name)
        if isinstance(value, list | dict):
            raise PscError(
                f"{self._source}, row {number}: --group needs one word or number in {self.name!r}."
            )
        self._spellings[number] = label_spelling(value)

    def _found_in(self, columns: Collection[str]) -> str | None:
        names = (self.name, f"label_{self.name}", self.name.removeprefix("label_"))
        return next((name for name in names if name in columns), None)

    def values(self) -> list[str]:
        """Each row's value, in one spelling. A missing column or value is refused."""
        if not self._found_in(self._columns):
            raise unknown("column for --group", self.name, sorted(self._columns))
        classes = LabelClasses(Counter(self._spellings.values()))
        names = {number: classes.name(spelling) for number, spelling in self._spellings.items()}
        empty = [number for number, name in names.items() if name is None]
        if empty:
            raise PscError(
                f"{self._source}, row {empty[0]}, has no value in {self.name!r}, which --group "
                f"names. {len(empty):,} of the {len(names):,} rows lack one.\n"
                "Give every row a value. A row that belongs with no other needs one of its own."
            )
        return [name for name in names.values() if name is not None]


def group_rows(rows: Sequence[RowKeys], column: GroupColumn | None) -> list[Membership]:
    """The group of each row, and how many of its responses are shots."""
    values = column.values() if column else _in_one_spelling([row.group for row in rows])
    stems = [row.id.partition("~")[0] for row in rows]
    given_groups = [value or stem for value, stem in zip(values, stems, strict=True)]
    shots = count_shots([row.outline for row in rows], given_groups)

    prompts = []  # The key of each row's first question after its shots.
    shot_responses = []
    ids = []
    for row, count in zip(rows, shots, strict=True):
        prompt = row.outline.questions[count] if row.outline.questions else ""
        prompts.append(prompt)
        shot_responses.append(row.outline.responses[count] if count else 0)
        # An id that psc has made up names a group only where there is no prompt to go by.
        ids.append(row.id if row.id_is_given or not prompt else "")

    if column and column.name != "group":
        groups = join_groups(values, ids, _sampled_contexts(rows, prompts, values))
    else:
        derived = find_groups(zip(ids, prompts, strict=True))
        groups = [value or name for value, name in zip(values, derived, strict=True)]
    return list(map(Membership, groups, shot_responses))


def _in_one_spelling(names: list[str]) -> list[str]:
    """Spell `1.0` as `1` where both occur. Any other name stays, since it decides the split."""
    present = set(names)
    as_integers = [re.sub(r"^(-?\d+)\.0+$", r"\1", name) for name in names]
    return [
        integer if integer in present else name
        for integer, name in zip(as_integers, names, strict=True)
    ]


def _sampled_contexts(rows: Sequence[RowKeys], prompts: list[str], values: list[str]) -> list[str]:
    """A key that the samples of one prompt share. A prompt of very many groups has none."""
    contexts = [
        f"{row.system} {prompt}" if prompt else ""
        for row, prompt in zip(rows, prompts, strict=True)
    ]
    values_of_context = defaultdict(set)
    for context, value in zip(contexts, values, strict=True):
        values_of_context[context].add(value)
    total = len(set(values))
    return [
        "" if is_widely_shared(len(values_of_context[context]), total) else context
        for context in contexts
    ]
