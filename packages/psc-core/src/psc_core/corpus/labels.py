"""Labels: the user's own columns, which travel with their documents and keep their types."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pyarrow as pa

from psc_core.corpus.label_values import is_missing_among_numbers
from psc_core.io.table_reader import Row, is_csv

RESULT_COLUMNS = frozenset(
    """example document paragraph split position end reference repeats prompt previous tokens
    finished x targets shard row section turn group seen source decoder text sample skipped
    condition method reads shuffle kind run metric value scorer error best samples failed map loss
    cosine rank candidates seen_characters document_text section_spans
    server_error cut_unit token_lengths fold call_spans""".split()  # noqa: SIM905
)
"""The names that stores, predictions and views use themselves."""

_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][+-]?\d{1,2})?")
_ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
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

    The `excluded` columns are no labels. A label whose name is `taken` becomes `label_NAME`. Among
    numbers or truth values, a word such as NA is a missing value, and leaves their type as it is.
    """

    def __init__(self, path: Path, excluded: Collection[str], taken: Collection[str]) -> None:
        self._excluded = excluded
        self._taken = taken
        self._is_csv = is_csv(path)
        self._types: dict[str, pa.DataType] = {}
        self._float_spellings: dict[tuple[str, float], str] = {}
        """By column and value, how a CSV file first spelt it."""
        self._columns_with_missing_words: set[str] = set()
        self._renamed: dict[str, str] | None = None

    def learn(self, row: Row) -> None:
        """Widen each label's type, if need be, to hold this row's value."""
        self._renamed = None
        for column, value in row.items():
            if column in self._excluded:
                continue
            known_type = self._types.setdefault(column, pa.null())
            if value is None or known_type == pa.string():
                continue
            if _is_missing_word(value):
                self._columns_with_missing_words.add(column)
                continue
            value_type = self._type_of_cell(column, value) if self._is_csv else _type_of(value)
            if value_type != known_type:
                self._types[column] = _wider(known_type, value_type)

    def _type_of_cell(self, column: str, text: str) -> pa.DataType:
        """CSV has no types. `007` is no number, and neither is `1.10` in a column with `1.1`."""
        value = _parse_cell(text)
        if type(value) is float:
            first_spelling = self._float_spellings.setdefault((column, value), text.strip())
            if first_spelling != text.strip():
                return pa.string()
        return _ARROW_TYPES[type(value)]

    def _column_type(self, column: str) -> pa.DataType:
        learnt_type = self._types[column]
        if learnt_type == pa.null():
            return pa.string()
        if column in self._columns_with_missing_words and learnt_type not in _NUMBERS_OR_TRUTH:
            return pa.string()
        return learnt_type

    @property
    def renamed(self) -> dict[str, str]:
        """The new name of each column whose name is taken."""
        if self._renamed is None:
            self._renamed = renamed_labels(self._types, self._taken)
        return self._renamed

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

    def _converted(self, value: Any, column_type: pa.DataType) -> Any:
        if value is None:
            return None
        if column_type == pa.string() and not isinstance(value, bool | list | dict):
            return str(value)
        if column_type in (pa.string(), pa.json_()):
            return json.dumps(value, ensure_ascii=False, default=str)
        if _is_missing_word(value):
            return None
        return _parse_cell(value) if self._is_csv else value


def _is_missing_word(value: Any) -> bool:
    return isinstance(value, str) and is_missing_among_numbers(value)


def _parse_cell(text: str) -> bool | int | float | str:
    """The truth value or the number that a cell of CSV spells, or else its text."""
    word = text.strip().lower()
    if word in ("true", "false") or _NUMBER.fullmatch(word):
        return json.loads(word)
    return text


def _type_of(value: Any) -> pa.DataType:
    """The type of the narrowest column that holds a value. What is nested is kept as JSON."""
    if type(value) is int and abs(value) >= 2**63:
        return pa.string()
    if type(value) in _ARROW_TYPES:
        return _ARROW_TYPES[type(value)]
    items = value if isinstance(value, list) else []
    if isinstance(value, dict) or any(isinstance(item, dict | list) for item in items):
        return pa.json_()
    try:
        return pa.scalar(value).type
    except (pa.ArrowException, OverflowError):
        return pa.json_() if items else pa.string()


def _wider(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """The type that holds both. Values that have none in common become text."""
    try:
        schemas = [pa.schema({"": first}), pa.schema({"": second})]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return pa.string()
