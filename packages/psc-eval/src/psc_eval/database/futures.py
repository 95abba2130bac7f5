"""Takes the tables of `psc resample` into a run, which holds one set of rollouts."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from duckdb import ColumnExpression, ConstantExpression, DuckDBPyRelation

from psc_core import Futures, PscError, internal
from psc_eval.database.connection import Connection
from psc_eval.database.labels import add_labelled_rows
from psc_eval.database.source_files import FUTURES_TABLES, Source, require_same_store
from psc_eval.database.transcripts import forget_unused

_TABLE_OF_KIND = {"boundaries": "_futures", "rollouts": "_rollouts", "returns": "_returns"}
_ROWS_AT_ONCE = 8192
_IDENTITY = "hash(example, condition, sample, text)"
"""What a rollout keeps when more are drawn beside it."""


def add_futures_table(connection: Connection, run: str, source: Source) -> None:
    """Copy a table of `psc resample` into a run, unless the run has it.

    `forget_earlier_futures` must have removed any other rollouts.
    """
    stored = connection.execute(
        "SELECT digest FROM _sources WHERE run = ? AND kind = ?", [run, source.kind]
    )
    if stored.fetchall():
        return
    if source.kind == "boundaries":
        _add_boundaries(connection, run, source)
        return
    table = _TABLE_OF_KIND[source.kind]
    columns = [name for name in connection.table(table).columns if name != "run"]
    for batch in _batches(connection, source.path, columns):
        batch.select(ConstantExpression(run), *map(ColumnExpression, columns)).insert_into(table)


def _add_boundaries(connection: Connection, run: str, source: Source) -> None:
    not_labels = {*internal.BOUNDARIES_SCHEMA.names, *internal.PLACE_IN_TEXT.names, "row"}
    labels = [name for name in source.table.column_names if name not in not_labels]
    add_labelled_rows(connection, "_futures", "incoming", run, labels, source.path)


def _batches(connection: Connection, path: Path, columns: list[str]) -> Iterator[DuckDBPyRelation]:
    """Yield a file's rows in parts. Registered, they would all stay in memory until the end."""
    for batch in internal.parquet_batches(path, columns, _ROWS_AT_ONCE):
        yield connection.from_arrow(batch)


def forget_earlier_futures(
    connection: Connection, run: str, sources: list[Source], replace: bool
) -> None:
    """Make room for the sources' rollouts, if the run has others.

    Those of the same folder, from before more were drawn, give way. Any others need `replace`.
    """
    incoming = {source.kind: source for source in sources if source.kind in FUTURES_TABLES}
    stored = connection.execute(
        "SELECT kind, name, digest FROM _sources WHERE run = ? AND kind IN ?",
        [run, list(FUTURES_TABLES)],
    ).fetchall()
    if not incoming or not stored:
        return
    stored_digests = {kind: digest for kind, _, digest in stored}
    if stored_digests == {kind: source.digest for kind, source in incoming.items()}:
        return
    if not replace:
        _, stored_outcome, _ = stored[0]
        _require_continuation(connection, run, stored_outcome, incoming["rollouts"])
    forget_futures(connection, run)


def _require_continuation(connection: Connection, run: str, outcome: str, rollouts: Source) -> None:
    """Refuse rollouts that are of another outcome, or lack some of those that the run holds."""
    folder = rollouts.path.parent
    require_same_store(connection, run, folder, rollouts.settings)
    advice = "Keep both with --run NAME, or overwrite the earlier with --replace."
    if rollouts.names != [outcome]:
        raise PscError(
            f"The run {run!r} holds rollouts of the outcome {outcome}, and {folder} has those of "
            f"{rollouts.names[0]}.\n{advice}"
        )
    connection.execute("CREATE OR REPLACE TEMP TABLE drawn (identity UBIGINT)")
    columns = ["example", "condition", "sample", "text"]
    for batch in _batches(connection, rollouts.path, columns):
        batch.select(_IDENTITY).insert_into("drawn")
    [(lost,)] = connection.execute(
        f"""SELECT count(*) FROM (SELECT {_IDENTITY} AS identity FROM _rollouts WHERE run = ?)
        ANTI JOIN drawn USING (identity)""",
        [run],
    ).fetchall()
    if lost:
        raise PscError(f"The run {run!r} holds {lost:,} rollouts that {folder} lacks.\n{advice}")


def forget_futures(connection: Connection, run: str) -> None:
    for table in _TABLE_OF_KIND.values():
        connection.execute(f"DELETE FROM {table} WHERE run = ?", [run])
    connection.execute(
        "DELETE FROM _sources WHERE run = ? AND kind IN ?", [run, list(FUTURES_TABLES)]
    )
    forget_unused(connection, run)


def expand_futures_folders(paths: Iterable[Path]) -> list[Path]:
    """Return the paths, with all the tables of a folder of rollouts in place of it or of one."""
    files = []
    folders: dict[Path, Futures] = {}
    for path in paths:
        folder = _folder_of_rollouts(path)
        if folder is None:
            files.append(path)
        else:
            folders.setdefault(folder.resolve(), Futures(folder))
    if len(folders) > 1:
        first, second, *_ = folders.values()
        raise PscError(
            f"A run holds one set of rollouts, and both {first.path} and {second.path} were given. "
            "Take them in one at a time, each with its own --run NAME."
        )
    for futures in folders.values():
        _ = futures.provenance  # It refuses a folder that is not finished.
        files += futures.tables()
    return files


def _folder_of_rollouts(path: Path) -> Path | None:
    if path.is_dir():
        return path if Futures(path).tables() else None
    if not path.is_file():
        return None
    header = internal.read_provenance(path)
    if header is None or header.format not in FUTURES_TABLES:
        return None
    if path not in Futures(path.parent).tables():
        raise PscError(f"{path} is a table of `psc resample` under another name. Give its folder.")
    return path.parent
