"""The table of views in docs/sql.md, from the comments and columns of the views themselves."""

import re

from psc_eval import database, query


def view_rows(db):
    source = (database.SQL / "views.sql").read_text()
    for comment, name in re.findall(r"-- (.*)\nCREATE OR REPLACE VIEW (\w+)", source):
        columns = query(db, f"FROM {name} LIMIT 0").columns.drop("run")
        yield f"| `{name}` | {comment} | {', '.join(columns)} |"
