"""Gives a group to the rows of an imported table that name only their prompt."""

import pyarrow as pa
from duckdb import DuckDBPyConnection

from psc_core.internal import find_groups, prompt_key

_PROMPT = "label_prompt"
"""The label under which a table's column `prompt` is kept."""
_ROWS = f"""
    WITH documents AS (
        SELECT example, document FROM _predictions WHERE run = $run
        UNION SELECT example, document FROM _losses WHERE run = $run
    ), labelled AS (
        SELECT example, max({_PROMPT}::TEXT) AS prompt, max("group") AS "group"
        FROM _labels WHERE run = $run GROUP BY example
    )
    SELECT example, coalesce(max(document), example), coalesce(max(prompt), ''), max("group")
    FROM documents LEFT JOIN labelled USING (example) GROUP BY example ORDER BY example"""


def group_by_prompt(connection: DuckDBPyConnection, run: str) -> None:
    """Join the examples that share a prompt or a document. One that has a group keeps it."""
    columns = [row[0] for row in connection.execute("DESCRIBE _labels").fetchall()]
    if _PROMPT not in columns:
        return
    rows = connection.execute(_ROWS, {"run": run}).fetchall()
    keys = [prompt_key(prompt) for _, _, prompt, _ in rows]
    if not any(keys):
        return
    examples, documents, _, stated_groups = zip(*rows, strict=True)
    joined = find_groups(zip(documents, keys, strict=True))

    # An example without a group takes that of another of its prompt, as from an earlier file.
    pairs = zip(joined, stated_groups, strict=True)
    stated_for = {name: stated for name, stated in pairs if stated}
    groups = [
        stated or stated_for.get(name, name)
        for name, stated in zip(joined, stated_groups, strict=True)
    ]
    connection.register("grouped", pa.table({"example": examples, "group": groups}))
    connection.execute(
        """UPDATE _labels SET "group" = grouped."group" FROM grouped
        WHERE run = ? AND _labels.example = grouped.example AND _labels."group" IS NULL""",
        [run],
    )
    connection.unregister("grouped")
