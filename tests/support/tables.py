"""Small tables on disk."""

import json
from pathlib import Path

import pytest

from psc_core.io.table_reader import read_rows

SHARED = Path(__file__).parents[3] / "shared" / "data"


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def rows_of(path):
    return [row for _, row in read_rows(Path(path), ["id"], ["example"])]


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not beside the repository")
    return SHARED / name
