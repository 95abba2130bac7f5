"""Reads and checks the files that `psc eval` takes, from predictions to rollouts."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pyarrow as pa
from pydantic import Field

from psc_core import Prediction, PscError, internal, kit
from psc_eval.database.connection import Connection
from psc_eval.database.scan_file import read_scores, scan_provenance

FORECAST_TABLES = ("forecasts", "tuning", "forced", "steering")
"""The formats that `psc forecast` writes."""

FUTURES_TABLES = ("boundaries", "rollouts", "returns")
"""The formats that `psc resample` writes."""

CONTEST_COLUMNS = frozenset(
    {"reader", "example", "document", "fold", "loss", "cosine", "rank", "candidates"}
    | set(internal.PLACE_IN_CORPUS.names)
)
"""The columns of a contest that are no labels."""

_ROWS_AT_ONCE = 16384
_GUESSES = pa.schema([*internal.PREDICTIONS_SCHEMA, ("kind", pa.string()), *internal.PLACE_IN_TEXT])
_LOSSES = pa.schema(
    dict.fromkeys(("map", "example", "document", "split"), pa.string())
    | dict.fromkeys(("loss", "cosine"), pa.float64())
    | dict.fromkeys(("rank", "candidates", "fold"), pa.int32())
)
_Count = Annotated[int, Field(ge=0, lt=2**31)]


class _Loss(internal.Record):
    map: str
    example: str
    document: str | None = None
    split: str
    loss: float
    cosine: float | None = None
    rank: _Count | None = None
    candidates: _Count | None = None
    fold: _Count | None = None


class _PlaceInCorpus(internal.Record):
    section: str | None = None
    turn: _Count | None = None
    group: str | None = None


class _PlaceInText(internal.Record):
    seen_characters: _Count | None = None
    document_text: str | None = None


@dataclass(frozen=True)
class Source:
    """A file that has been read and checked."""

    path: Path
    kind: str
    """`decoder` for predictions, `map` for losses, `contest`, or the format of another table."""
    table: pa.Table
    """Its rows. Those of rollouts are too many to hold, and are left in the file."""
    labels: pa.Table
    """For each example of each name: its section, turn and group, and any other column."""
    provenance: kit.Provenance | None
    digest: str

    @property
    def names(self) -> list[str]:
        """The decoders, maps, readers, targets or outcome that it has rows of."""
        if self.kind in FUTURES_TABLES:
            return [self.settings["outcome"]]
        if self.kind == "scan":
            return [self.settings["target"]]
        column = {"decoder": "decoder", "map": "map", "contest": "reader"}.get(self.kind, "target")
        return self.table[column].unique().to_pylist()

    @property
    def settings(self) -> internal.Row:
        return self.provenance.settings if self.provenance else {}


class _LabelCollector:
    """Gathers the columns that are not psc's own, from the first row of each name and example."""

    def __init__(self, path: Path, kind: str, has_folds: bool) -> None:
        record = Prediction if kind == "decoder" else _Loss
        self._path = path
        self._kind = kind
        self._known_columns = {*record.model_fields, *_PlaceInText.model_fields}
        if not has_folds:
            self._known_columns.discard("fold")
        self._has_folds = has_folds
        not_labels = {*self._known_columns, *_PlaceInCorpus.model_fields}
        self._labels = internal.Labels(path, not_labels, internal.RESULT_COLUMNS - {"fold"})
        self._rows: dict[tuple[str, str], internal.Row] = {}

    def without_fold_label(self, row: internal.Row) -> internal.Row:
        return row if self._has_folds else row | {"fold": None}

    def add(self, name: str, example: str, row: internal.Row, number: int) -> None:
        if (name, example) in self._rows:
            return
        extra = {
            column: value
            for column, value in row.items()
            if column not in self._known_columns and value is not None
        }
        if extra:
            self._labels.learn(extra)
            place = internal.check_row(_PlaceInCorpus, extra, self._path, number)
            self._rows[name, example] = extra | vars(place)

    def table(self) -> pa.Table:
        keys = [(self._kind, pa.string()), ("example", pa.string())]
        rows = [
            row | self._labels.of(row) | {self._kind: name, "example": example}
            for (name, example), row in self._rows.items()
        ]
        schema = pa.schema([*keys, *internal.PLACE_IN_CORPUS, *self._labels.schema])
        return pa.Table.from_pylist(rows, schema)


def forecast_columns(settings: internal.Row) -> set[str]:
    """Return a forecast's columns that are no labels. Only a monitored one has those of alarms."""
    columns = set(internal.FORECASTS_SCHEMA.names)
    return columns if settings.get("monitored") else columns - set(internal.ALARM_COLUMNS)


def require_same_store(
    connection: Connection, run: str, path: Path, settings: internal.Row
) -> None:
    # Not `fetchone`, which leaves the result open, and DuckDB then refuses to register a table.
    rows = connection.execute("SELECT store FROM runs WHERE run = ?", [run]).fetchall()
    store_of_run = rows[0][0] if rows else None
    store_of_file = settings.get("store")
    if store_of_run and store_of_file and store_of_run != store_of_file:
        raise PscError(
            f"{path} comes from another store than the run {run!r}. "
            "Give it a run of its own with --run NAME."
        )


def _futures_table(path: Path, kind: str) -> pa.Table:
    if kind != "boundaries":
        return pa.table({"example": pa.array([], pa.string())})
    table = internal.read_parquet(path)
    return table.append_column("row", pa.array(range(len(table)), pa.int64()))


def read_source(path: Path) -> Source:
    header = internal.read_provenance(path) if path.is_file() else None
    if header and header.format in FUTURES_TABLES:
        table = _futures_table(path, header.format)
        return Source(path, header.format, table, pa.table({}), header, kit.file_digest(path))
    if header and header.format in FORECAST_TABLES:
        table = internal.read_parquet(path)
        return Source(path, header.format, table, pa.table({}), header, kit.file_digest(path))
    if header and header.format == "scan":
        header = scan_provenance(path)
        return Source(path, "scan", read_scores(path), pa.table({}), header, kit.file_digest(path))
    if header and header.settings.get("contest"):
        # Its readers have names that users give their own maps, so it is kept apart from those.
        table = internal.read_parquet(path).drop_columns("split").rename_columns({"map": "reader"})
        return Source(path, "contest", table, pa.table({}), header, kit.file_digest(path))

    _, first_row = next(kit.read_rows(path, internal.PREDICTION_COLUMNS, internal.LOSS_COLUMNS))
    kind = "decoder" if first_row.keys() >= set(internal.PREDICTION_COLUMNS) else "map"
    labels = _LabelCollector(path, kind, _has_folds(path, header, first_row))
    if kind == "decoder":
        table = _as_table(_checked_guesses(path, labels), _GUESSES)
    else:
        table = _as_table(_checked_losses(path, labels), _LOSSES)
    return Source(path, kind, table, labels.table(), header, kit.file_digest(path))


def _has_folds(path: Path, header: kit.Provenance | None, first_row: internal.Row) -> bool:
    """Return whether a column `fold` numbers the folds of a cross-validation, or is a label."""
    if header:
        return (header.settings.get("folds") or 1) > 1
    if "fold" not in first_row:
        return True  # Any row that has one is then judged by itself.
    rows = kit.read_rows(path, internal.PREDICTION_COLUMNS, internal.LOSS_COLUMNS)
    spellings = dict.fromkeys(str(row.get("fold")) for _, row in rows)
    given = [text for text in spellings if not internal.is_missing_among_numbers(text)]
    others = [text for text in given if internal.fold_number(text) is None]
    if 0 < len(others) < len(given):
        kit.note(
            f"Warning: the column 'fold' of {path} has {others[0][:40]!r} among its numbers, so it "
            "is taken for a label, and no interval is widened for folds."
        )
    return not others


def _checked_guesses(path: Path, labels: _LabelCollector) -> Iterator[internal.Row]:
    for number, row in kit.read_rows(path, internal.PREDICTION_COLUMNS):
        guess = internal.check_prediction(labels.without_fold_label(row), path, number)
        checked = vars(guess) | {"kind": internal.kind_of(guess.reference, guess.paragraph)}
        if "seen_characters" in row or "document_text" in row:
            checked |= vars(internal.check_row(_PlaceInText, row, path, number))
        labels.add(guess.decoder, guess.example, row, number)
        yield checked


def _checked_losses(path: Path, labels: _LabelCollector) -> Iterator[internal.Row]:
    for number, row in kit.read_rows(path, internal.LOSS_COLUMNS):
        cells = labels.without_fold_label(row)
        internal.settle_fold(cells)
        loss = internal.check_row(_Loss, cells, path, number)
        labels.add(loss.map, loss.example, row, number)
        yield vars(loss)


def _as_table(rows: Iterator[internal.Row], schema: pa.Schema) -> pa.Table:
    chunks = internal.chunked(rows, _ROWS_AT_ONCE)
    return pa.concat_tables(pa.Table.from_pylist(chunk, schema) for chunk in chunks)
