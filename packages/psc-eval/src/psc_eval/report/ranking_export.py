"""Saves a scan's ranked views as CSV."""

from pathlib import Path

from psc_core.kit import atomic
from psc_eval.database.queries import executed
from psc_eval.report.csv_export import write_csv
from psc_eval.settings import Evaluate


def write_ranking(db: Path, view: str, path: Path) -> None:
    """Write the default run's rows of `scan` or `scan_conversations`, the highest score first.

    Where something was not read and there is no alarm, `flagged` says so. An empty cell at the
    foot of a ranking would look safe.
    """
    is_unread = "unread IS NOT NULL" if view == "scan" else "unread > 0"
    sql = f"""SELECT * EXCLUDE (run) REPLACE (
            CASE WHEN flagged THEN 'True' WHEN NOT flagged THEN 'False'
                WHEN {is_unread} THEN 'not read' END AS flagged
        )
        FROM {view} WHERE run = ?"""
    with (
        executed(db, sql, [Evaluate.run]) as result,
        atomic(path) as scratch,
        scratch.open("w", encoding="utf-8", newline="") as file,
    ):
        columns = [column[0] for column in result.description]
        write_csv(file, columns, iter(result.fetchone, None))
