"""Opens the results database: briefly, at the current schema, and with a clear word on locks."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from psc_core import PscError
from psc_core.kit import first_line

Connection = duckdb.DuckDBPyConnection
SQL = Path(__file__).with_name("sql")
LOCK_WAIT = 10.0


class LockedError(PscError):
    """Another connection holds the database."""


@contextmanager
def reading(path: Path) -> Iterator[Connection]:
    if not path.is_file():
        raise PscError(f"{path} does not exist. `psc eval` creates it.")
    with _connect(path, read_only=True, wait=LOCK_WAIT) as connection:
        version = _version(connection, path)
        if version == len(_migrations()):
            yield connection
            return
    if not version:
        raise PscError(f"{path} is a DuckDB file, but holds no results of psc.")
    with writing(path):
        pass  # That has migrated it.
    with reading(path) as connection:
        yield connection


@contextmanager
def writing(path: Path, wait: float | None = None) -> Iterator[Connection]:
    """One transaction."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _connect(path, read_only=False, wait=LOCK_WAIT if wait is None else wait) as connection:
        try:
            connection.begin()
            _migrate(connection, path)
            yield connection
            connection.commit()
        except (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException) as error:
            raise PscError(f"Could not write {path}: {first_line(error)}") from error


def _connect(path: Path, read_only: bool, wait: float) -> Connection:
    deadline = time.monotonic() + wait
    while True:
        try:
            connection = duckdb.connect(path, read_only=read_only)
            connection.execute("SET enable_progress_bar = false")
            return connection
        except duckdb.Error as error:
            held = ("set lock", "another process", "different configuration")
            if not any(sign in str(error) for sign in held):
                raise PscError(f"Could not open {path}: {first_line(error)}") from error
            if time.monotonic() >= deadline:
                holder = str(error).partition("is held in ")[2].partition(". ")[0]
                raise LockedError(
                    f"{path} is locked by {holder or 'another connection'}, perhaps a notebook.\n"
                    "Close that connection and run the same command again. No score is lost."
                ) from error
        time.sleep(0.2)


def _migrations() -> list[Path]:
    return sorted(SQL.glob("[0-9]*.sql"))


def _version(connection: Connection, path: Path) -> int:
    if not connection.execute("FROM duckdb_tables() WHERE table_name = '_schema'").fetchall():
        return 0
    [(version,)] = connection.execute("SELECT version FROM _schema").fetchall()
    if version > len(_migrations()):
        raise PscError(f"{path} has schema version {version}. Upgrade psc to open it.")
    return version


def _migrate(connection: Connection, path: Path) -> None:
    migrations = _migrations()
    if due := migrations[_version(connection, path) :]:
        for script in (*due, SQL / "views.sql"):
            connection.execute(script.read_text(encoding="utf-8"))
        connection.execute(
            f"CREATE OR REPLACE TABLE _schema AS SELECT {len(migrations)} AS version"
        )
