"""Writes a forecast's tables: each reader's forecasts of unseen groups, and the tuning."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from psc_core import Example, internal, kit
from psc_maps.forecasts.question import Question
from psc_maps.readers.fitting import FittedReader
from psc_maps.readers.folds import Trial

_EXAMPLE_COLUMNS = ("example", "document", "group", "paragraph", "section", "prompt", "reference")
_RESERVED_COLUMNS = {*internal.FORECASTS_SCHEMA.names, *internal.PLACE_IN_TEXT.names, "run"}
"""The names that a label cannot have in the table of forecasts."""
_FUTURES_COLUMNS = ("class_probabilities", "class_counts", "first_counts")
_Columns = dict[str, Any]


def write_forecasts(
    path: Path, question: Question, readers: Mapping[str, FittedReader], header: kit.Provenance
) -> None:
    """Write a row for each reader and each scored example."""
    examples = _scored_examples(question)
    rows = len(examples)
    example_schema = pa.schema([internal.FORECASTS_SCHEMA.field(name) for name in _EXAMPLE_COLUMNS])
    labels = _labels_table(examples, question)
    places = _places_table(examples)
    shared_columns = (
        _columns_of(pa.Table.from_pylist(examples, example_schema))
        | _columns_of(labels)
        | _truth_columns(question)
    )
    absent: list[str] = []
    if not question.distributions:
        absent += _FUTURES_COLUMNS
    if not question.spans:
        absent += internal.ALARM_COLUMNS
    fields = [field for field in internal.FORECASTS_SCHEMA if field.name not in absent]
    schema = pa.schema([*fields, *labels.schema, *places.schema])

    def table_of(name: str) -> pa.Table:
        columns = shared_columns | _forecast_columns(question, readers[name])
        columns["target"] = [question.target] * rows
        columns["reader"] = [name] * rows
        columns["reads"] = [readers[name].reads] * rows
        # The documents' texts are long, so only one reader's rows hold them.
        for column in places.column_names:
            columns[column] = places[column] if name == "activations" else [None] * rows
        return pa.table(columns, schema)

    kit.write_table(path, map(table_of, readers), schema, header)


def label_column(label: str, question: Question) -> str:
    """Return the name that a label has in the table of forecasts."""
    renamed = internal.renamed_labels(question.source.schema.names, _RESERVED_COLUMNS)
    return renamed.get(label, label)


def _scored_examples(question: Question) -> list[Example]:
    """Return the scored examples without their tokens, which would take the memory."""
    scored = set(question.indices[question.splitting.is_scored].tolist())
    all_examples = chain.from_iterable(question.source.documents())
    return [
        replace(example, tokens=(), token_ends=())
        for index, example in enumerate(all_examples)
        if index in scored
    ]


def _columns_of(table: pa.Table) -> _Columns:
    return dict(zip(table.column_names, table.columns, strict=True))


def _labels_table(examples: Sequence[Example], question: Question) -> pa.Table:
    table = pa.Table.from_pylist([example.labels for example in examples], question.source.schema)
    return table.rename_columns([label_column(name, question) for name in table.column_names])


def _places_table(examples: Sequence[Example]) -> pa.Table:
    """Return where each example lies in its document, whose text goes with the first."""
    rows = []
    documents_seen = set()
    for example in examples:
        rows.append(internal.place_in_text(example, example.document not in documents_seen))
        documents_seen.add(example.document)
    return pa.Table.from_pylist(rows, internal.PLACE_IN_TEXT)


def _truth_columns(question: Question) -> _Columns:
    splitting = question.splitting
    is_scored = splitting.is_scored
    truths = question.truths[is_scored]
    columns = {
        "truth": truths,
        "ahead": pa.array(question.ahead[is_scored], from_pandas=True),
        "fold": splitting.folds[is_scored] if splitting.count > 1 else [None] * len(truths),
        "written": question.written[is_scored],
    }
    if question.spans:
        columns["alarm_span"] = question.spans.names[is_scored]
        columns["tokens_left"] = question.spans.tokens_left[is_scored]
    if question.distributions is None:
        return columns | {"true_class": _class_names(question, truths)}
    counts = question.distributions.counts[is_scored]
    return columns | {
        "true_class": _class_names(question, counts.argmax(1)),
        "class_counts": counts.tolist(),
        "first_counts": question.distributions.first_counts[is_scored].tolist(),
    }


def _forecast_columns(question: Question, reader: FittedReader) -> _Columns:
    is_scored = question.splitting.is_scored
    values = internal.probabilities(reader.scores[is_scored], len(question.classes))
    columns: _Columns = {}
    if reader.monitors:
        thresholds = reader.monitors.thresholds[is_scored]
        columns["unpooled"] = values[:, 0]
        columns["pooling"] = reader.monitors.poolings[is_scored]
        columns["alarm_threshold"] = pa.array(thresholds, from_pandas=True)
        values = internal.probabilities(reader.monitors.logits[is_scored, None], 2)
    likeliest = values.argmax(1) if len(question.classes) > 2 else values[:, 0] > 0.5
    columns |= {"forecast": values.max(1), "forecast_class": _class_names(question, likeliest)}
    if question.distributions:
        of_all_classes = values if len(question.classes) > 2 else np.hstack([1 - values, values])
        columns["class_probabilities"] = of_all_classes.tolist()
    return columns


def _class_names(question: Question, indices: np.ndarray) -> list[str | None]:
    if not question.classes:
        return [None] * len(indices)
    return [question.classes[int(index)] for index in indices]


def write_tuning(path: Path, target: str, trials: Sequence[Trial], header: kit.Provenance) -> None:
    """Write a row for each matrix of features that the fit on everything has tried."""
    rows = []
    for trial in trials:
        site = re.fullmatch(r"mlp\.(?P<layer>\d+)", trial.features)
        layer = int(site["layer"]) if site else None
        rows.append({"target": target, **asdict(trial), "layer": layer})
    table = pa.Table.from_pylist(rows)
    kit.write_table(path, [table], table.schema, header)
