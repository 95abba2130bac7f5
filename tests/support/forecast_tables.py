"""Tables of forecasts that are made up, for the statistics, which need no model and no fit."""

import numpy as np
import pandas as pd
import pyarrow as pa

from psc_core import internal, kit
from psc_core.internal import Controlled, Method

OPPONENTS = ("text", "text+untrained", "text+peer")
SETTINGS = {
    "model": {"name": "made-up", "revision": None},
    "unit": "paragraph",
    "classes": ["false", "true"],
    "built_in": False,
    "event": "the match",
    "hold_out": [],
    "remarks": [],
    "folds": 5,
}


def reader_method(reader):
    role = reader.removeprefix("text+")
    if role in ("forced", "entropy"):
        controls = Controlled(name="activations" if reader == role else "both")
        return Method(
            role=role, description=f"reads {reader}", family="forecast", controls=controls
        )
    if reader.startswith("text+"):
        return Method(
            role=role,
            description="reads the text and other activations",
            family="forecast",
            controls=Controlled(name="both"),
            model="gpt2",
            parameters=124_000_000,
        )
    reads = {"activations": ["activations"], "both": ["activations", "context"]}
    return Method.reading(reads.get(reader, ["context"]), "forecast", f"reads {reader}")


def example_rows(truth, boundaries=1, responses=1, **columns):
    """Return a row an example, with so many boundaries a response and responses a group."""
    index = np.arange(len(truth))
    document, paragraph = np.divmod(index, boundaries)
    group = document // responses
    rows = {
        "example": [
            f"d{number:05}:{unit:02}" for number, unit in zip(document, paragraph, strict=True)
        ],
        "document": [f"d{number:05}" for number in document],
        "group": [f"g{number}" for number in group],
        "prompt": [f"Task {number}." for number in group],
        "paragraph": paragraph,
        "section": "answer",
        "reference": "Some text.",
        "truth": 1.0 * truth,
        "ahead": np.nan,
        "fold": group % 5,
        "written": 10 * paragraph,
    }
    return pd.DataFrame(rows | columns)


def readers(ours, theirs):
    """Return the outputs of our two readers and of the opponents."""
    return {"activations": ours, "both": ours} | dict.fromkeys(OPPONENTS, theirs)


def write_forecast(path, examples, outputs, target="wrong", without=(), **settings):
    """Write a forecasts.parquet. `without` names settings that an earlier release did not have."""
    settings = {key: value for key, value in (SETTINGS | settings).items() if key not in without}
    classes = np.array(settings["classes"])
    tables = []
    for reader, output in outputs.items():
        rows = examples.assign(target=target, reader=reader, reads="", forecast=1.0 * output)
        rows["true_class"] = rows["forecast_class"] = None
        if len(classes):
            rows["true_class"] = classes[examples["truth"].astype(int)]
            rows["forecast_class"] = classes[
                np.array(output if len(classes) > 2 else output > 0.5, int)
            ]
        tables.append(rows)
    table = pa.Table.from_pandas(pd.concat(tables), preserve_index=False)
    for field in internal.FORECASTS_SCHEMA:
        if field.name in ("true_class", "forecast_class"):
            table = table.set_column(
                table.column_names.index(field.name), field, table[field.name].cast(field.type)
            )
    methods = {reader: reader_method(reader) for reader in outputs}
    header = kit.Provenance(format="forecasts", settings=settings, methods=methods)
    kit.write_table(path, [table], table.schema, header)
    return path
