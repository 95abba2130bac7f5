"""The columns of a table of predictions, which has a row for each guess, and its reader."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import pyarrow as pa
from pydantic import Field

from psc_core.corpus.label_values import is_missing_among_numbers
from psc_core.corpus.labels import renamed_labels
from psc_core.io.table_reader import Record, Row, Text, check_row, read_rows
from psc_core.store.example import Example

PREDICTION_COLUMNS = ("example", "decoder", "text", "reference")
"""The columns that a table needs, whichever tool has written it."""

PREDICTIONS_SCHEMA = pa.schema(
    {
        "example": pa.string(),
        "decoder": pa.string(),
        "text": pa.string(),
        "reference": pa.string(),
        "document": pa.string(),
        "sample": pa.int32(),
        "skipped": pa.string(),
        "condition": pa.string(),
        "x": pa.float64(),
        "paragraph": pa.int32(),
        "repeats": pa.bool_(),
        "method": pa.string(),
        "reads": pa.string(),
        "shuffle": pa.string(),
        "fold": pa.int32(),
    }
)

PLACE_IN_TEXT = pa.schema({"seen_characters": pa.int32(), "document_text": pa.string()})
"""The columns from which the report shows each unit in its transcript."""

LOSS_COLUMNS = ("map", "example", "split", "loss")
"""The columns by which `psc eval` knows a table of a map's held-out losses."""

_NOT_SKIPPED = ("", "false", "0", "0.0", "no", "na", "nan", "null", "none")
_Count = Annotated[int, Field(ge=0, lt=2**31)]


class Prediction(Record):
    """A row of a predictions table."""

    example: str
    decoder: str
    text: Text = ""
    reference: Text
    document: str | None = None
    sample: _Count = 0
    skipped: str | None = None
    """Why the decoder gave no answer."""
    condition: str | None = None
    """With `x`, the curve and the point on it that a probe's row belongs to."""
    x: float | None = None
    paragraph: _Count | None = None
    repeats: bool | None = None
    """Whether the reference copies an earlier paragraph of its document."""
    method: str | None = None
    """The registered decoder behind the label in `decoder`."""
    reads: str | None = None
    """What the decoder declared, such as `activations+context`, or `nothing`."""
    shuffle: str | None = None
    fold: _Count | None = None
    """The fold whose fit made the guess, if the decoder is cross-validated."""


def without_label_fold(labels: Sequence[str]) -> list[str]:
    """Return the names of a store's labels in a table of results, which has a `fold` of its own.

    Only a store of an earlier release can have a label of that name.
    """
    renamed = renamed_labels(labels, ["fold"])
    return [renamed.get(label, label) for label in labels]


def place_in_text(example: Example, first: bool) -> Row:
    """An example's `PLACE_IN_TEXT`. The text goes only in the `first` row of each document."""
    if example.targets:  # A probe's reference is not what follows in its text.
        return {}
    return {"seen_characters": example.seen, "document_text": example.text if first else None}


def read_predictions(path: str | Path) -> Iterator[Prediction]:
    """The rows of a predictions table, checked."""
    for number, row in read_rows(Path(path), PREDICTION_COLUMNS):
        yield check_prediction(row, Path(path), number)


def check_prediction(row: Row, path: Path, number: int) -> Prediction:
    """A row as a `Prediction`, or an error that names the row and the column."""
    # The column `skipped` holds a reason, but other tools write a flag there.
    if str(row.get("skipped")).strip().lower() in _NOT_SKIPPED:
        row["skipped"] = None
    elif row.get("skipped") is True:
        row["skipped"] = "skipped"
    settle_fold(row)
    return check_row(Prediction, row, path, number)


def fold_number(value: object) -> int | None:
    """Return the fold that a cell numbers, even as the `2.0` that pandas writes, or else None."""
    try:
        number = float(str(value))
    except ValueError:
        return None
    return int(number) if number.is_integer() and number >= 0 else None


def settle_fold(row: Row) -> None:
    """Turn a row's `fold` into a number, or else into the label `label_fold`.

    Other tools and earlier releases may have a label of this name, with any values.
    """
    value = row.pop("fold", None)
    if value is None or is_missing_among_numbers(value):
        return
    number = fold_number(value)
    if number is None:
        row["label_fold"] = value
    else:
        row["fold"] = number
