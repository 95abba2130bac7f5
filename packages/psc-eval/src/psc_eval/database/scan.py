"""Takes a scan into a run: every document's score, and the text of the highest-scoring ones."""

from itertools import groupby
from operator import attrgetter

import pyarrow as pa

from psc_core import internal
from psc_eval.database.connection import Connection
from psc_eval.database.labels import add_labelled_rows
from psc_eval.database.scan_file import read_documents
from psc_eval.database.scan_pieces import pieces_of
from psc_eval.database.source_files import Source

CONVERSATIONS_WITH_TEXT = 100
"""The database keeps the text of so many conversations, which are all that a report can show."""


def add_scan(connection: Connection, run: str, source: Source) -> None:
    """Add the registered rows `incoming`, and read the text that goes with them from the file."""
    labels = [name for name in source.table.column_names if name not in internal.SCAN_COLUMNS]
    add_labelled_rows(connection, "_scan", "incoming", run, labels, source.path)
    target = source.settings["target"]
    highest = connection.execute(
        "SELECT conversation FROM scan_conversations WHERE run = ? AND target = ? AND rank <= ?",
        [run, target, CONVERSATIONS_WITH_TEXT],
    ).fetchall()
    documents = read_documents(source.path, [conversation for (conversation,) in highest])
    rows = []
    for conversation, turns in groupby(documents, attrgetter("conversation")):
        key = {"run": run, "target": target, "conversation": conversation}
        for place, piece in enumerate(pieces_of(turns)):
            rows.append(key | {"place": place} | vars(piece))
    if rows:
        connection.from_arrow(pa.Table.from_pylist(rows)).insert_into("_scan_pieces")
