"""Labels: the user's own columns, which travel with their documents and keep their types."""

import json
import re
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from psc_core.corpus.label_values import is_missing_among_numbers
from psc_core.io.table_reader import DELIMITED, Row, file_type

RESULT_COLUMNS = frozenset(
    """example document paragraph split position end reference repeats prompt previous tokens
    finished x targets shard row section turn group seen source decoder text sample skipped
    condition method reads shuffle kind run metric value scorer error best samples failed map loss
    cosine rank candidates seen_characters document_text section_spans
    server_error""".split()  # noqa: SIM905
)
"""The names that stores, predictions and views use themselves."""

_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][+-]?\d{1,2})?")
_PLAIN = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_NUMBERS_OR_TRUTH = (pa.bool_(), pa.int64(), pa.float64())


def renamed_labels(names: Collection[str], taken: Collection[str]) -> dict[str, str]:
    """The new name, `label_NAME`, of each label that has no name or one that is `taken`."""
    renamed: dict[str, str] = {}
    for name in names:
        if name and name not in taken:
            continue
        new_name = f"label_{name}"
        while new_name in names or new_name in renamed.values():
            new_name += "_"
        renamed[name] = new_name
    return renamed


class Labels:
    """Learns each label's type from one pass over a table, and then converts its rows.

    The columns in `own` are no labels. A label whose name is `taken` becomes `label_NAME`. Among
    numbers or truth values, a word such as NA is a missing value, and leaves their type as it is.
    """

    def __init__(self, path: Path, own: Collection[str], taken: Collection[str]) -> None:
        self._own, self._taken, self._typeless = own, taken, file_type(path) in DELIMITED
        self._types: dict[str, pa.DataType] = {}
        self._spellings: dict[str, dict[Any, str]] = {}
        self._columns_with_missing_words: set[str] = set()

    def learn(self, row: Row) -> None:
        vars(self).pop("renamed", None)
        for column, value in row.items():
            if column in self._own:
                continue
            known = self._types.setdefault(column, pa.null())
            if value is None or known == pa.string():
                continue
            if _is_missing_word(value):
                self._columns_with_missing_words.add(column)
                continue
            kind = self._type_of_cell(column, value) if self._typeless else _type_of(value)
            if kind != known:
                self._types[column] = _wider(known, kind)

    def _type_of_cell(self, column: str, text: str) -> pa.DataType:
        """CSV has no types. `007` is no number, and neither is `1.10` in a column with `1.1`."""
        value = _spelt(text)
        if type(value) is float:
            first = self._spellings.setdefault(column, {}).setdefault(value, text.strip())
            return pa.float64() if first == text.strip() else pa.string()
        return _PLAIN[type(value)]

    def _column_type(self, column: str) -> pa.DataType:
        kind = self._types[column]
        holds_words = column in self._columns_with_missing_words and kind not in _NUMBERS_OR_TRUTH
        return pa.string() if holds_words or kind == pa.null() else kind

    @cached_property
    def renamed(self) -> dict[str, str]:
        return renamed_labels(self._types, self._taken)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(
            (self.renamed.get(column, column), self._column_type(column)) for column in self._types
        )

    def of(self, row: Row) -> Row:
        """The labels of a row, as `schema` has them."""
        labels = {}
        for column in self._types:
            name = self.renamed.get(column, column)
            labels[name] = self._converted(row.get(column), self._column_type(column))
        return labels

    def _converted(self, value: Any, kind: pa.DataType) -> Any:
        if value is None:
            return None
        if kind == pa.string() and not isinstance(value, bool | list | dict):
            return str(value)
        if kind in (pa.string(), pa.json_()):
            return json.dumps(value, ensure_ascii=False, default=str)
        if _is_missing_word(value):
            return None
        return _spelt(value) if self._typeless else value


def _is_missing_word(value: Any) -> bool:
    return isinstance(value, str) and is_missing_among_numbers(value)


def _spelt(text: str) -> bool | int | float | str:
    word = text.strip().lower()
    return json.loads(word) if word in ("true", "false") or _NUMBER.fullmatch(word) else text


def _type_of(value: Any) -> pa.DataType:
    if type(value) in _PLAIN:
        return pa.string() if type(value) is int and abs(value) >= 2**63 else _PLAIN[type(value)]
    inner = value if isinstance(value, list) else []
    if isinstance(value, dict) or any(isinstance(one, dict | list) for one in inner):
        return pa.json_()
    try:
        return pa.scalar(value).type
    except (pa.ArrowException, OverflowError):
        return pa.json_() if inner else pa.string()


def _wider(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """The type that holds both. Values that have none in common become text."""
    try:
        schemas = [pa.schema({"": one}), pa.schema({"": other})]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return pa.string()
