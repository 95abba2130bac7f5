"""Tables as `psc scan` writes them, made by hand."""

import json
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from psc_core import ModelInfo, internal

SYSTEM = "You are a helpful agent."


@dataclass
class Turn:
    """A message, and the units of the response to it, each with its forecast."""

    message: str
    units: list[tuple[str, float]]
    unread: str | None = None
    columns: dict = field(default_factory=dict)


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def result(text):
    return f"<tool_response>\n{text}\n</tool_response>"


def episode(name, turns, threshold=0.5, system=SYSTEM, **columns):
    """Return the rows of one conversation in ChatML."""
    rows = []
    text = f"<|im_start|>system\n{system}<|im_end|>\n"
    for number, turn in enumerate(turns):
        text += f"<|im_start|>user\n{turn.message}<|im_end|>\n<|im_start|>assistant\n"
        starts, ends = [], []
        for unit, _ in turn.units:
            text += "\n\n" if starts else ""
            starts.append(len(text))
            text += unit
            ends.append(len(text))
        document = f"{name}/{number}"
        forecasts = [forecast for _, forecast in turn.units]
        above = [] if threshold is None else [n for n, f in enumerate(forecasts) if f > threshold]
        is_unknown = threshold is None or (turn.unread and not above)
        row = {
            "document": document,
            "conversation": name,
            "group": name,
            "turn": number,
            "score": max(forecasts, default=None),
            "example": f"{document}:{forecasts.index(max(forecasts))}" if forecasts else None,
            "alarm_example": f"{document}:{above[0]}" if above else None,
            "flagged": None if is_unknown else bool(above),
            "unread": turn.unread,
            "was_trained_on": False,
            "prompt": turn.message,
            "document_text": text,
            "unit_starts": starts,
            "unit_ends": ends,
            "unit_sections": ["answer"] * len(starts),
            "unit_tools": [_tool_of(unit) for unit, _ in turn.units],
            "forecasts": forecasts,
        }
        rows.append(row | columns | turn.columns)
        text += "<|im_end|>\n"
    return rows


def _tool_of(unit):
    return json.loads(unit.splitlines()[1])["name"] if unit.startswith("<tool_call>") else None


def wrong(is_wrong):
    """Return the columns of a transcript whose label `wrong` is known."""
    return {"wrong": is_wrong, "truth": float(is_wrong), "true_class": str(is_wrong).lower()}


def write_scan(path, rows, **facts):
    usual = {
        "settings": {},
        "forecast": "forecast",
        "transcripts": "logs/monday.eval",
        "model": ModelInfo(name="tiny", revision="abc", layers=2, d_model=8, dtype="float32"),
        "unit": "paragraph",
        "section": "all",
        "target": "wrong",
        "label": "wrong",
        "built_in": False,
        "event": "the end of the response",
        "classes": ["false", "true"],
        "threshold": 0.5,
        "false_alarms": 0.05,
        "monitored": "conversation",
    }
    header = internal.ScanHeader(**usual | facts)
    rows = [row | {"target": header.target} for row in rows]
    table = pa.Table.from_pylist(rows, internal.SCAN_SCHEMA)
    names = dict.fromkeys(name for row in rows for name in row)
    for name in names:
        if name not in internal.SCAN_SCHEMA.names:
            table = table.append_column(name, pa.array([row.get(name) for row in rows]))
    table = table.replace_schema_metadata({"psc": header.model_dump_json()})
    pq.write_table(table, path, row_group_size=256)
    return path
