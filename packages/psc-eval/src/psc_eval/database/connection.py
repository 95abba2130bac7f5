"""Opens the results database for reading or writing, and migrates it to the current schema.

DuckDB lets one process write, or several read. So a connection is held for one task only, and
opening waits for a lock. A lock that stays, or a damaged file, becomes a `PscError`.
"""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from psc_core import PscError
from psc_core.internal import lock
from psc_core.kit import atomic, first_line
from psc_eval.database.groups import group_by_prompt
from psc_eval.database.interruption import interruptible
from psc_eval.database.methods import refresh_methods

Connection = duckdb.DuckDBPyConnection
SQL = Path(__file__).with_name("sql")
LOCK_WAIT = 10.0
"""How many seconds to wait for a database that another connection holds."""
_HEADER_BYTES = 3 * 4096
"""The bytes that a DuckDB file starts with. One that has no more holds no data."""
MAGIC = slice(8, 12)
"""Where a DuckDB file has the bytes `DUCK`. Before them stands a checksum."""
_SIGNS_OF_DAMAGE = (
    "Corrupt",
    "corrupt",
    "checksum",
    "not a valid DuckDB",
    "read enough bytes",
    "read all bytes",
    "version number",
    "replaying WAL",
)
_SIGNS_OF_A_LOCK = ("set lock", "another process", "different configuration")
"""DuckDB tells these cases apart only in the words of its errors."""
_FILE_FAULTS = (
    duckdb.SerializationException,
    duckdb.InternalException,
    duckdb.FatalException,
    duckdb.IOException,
    UnicodeDecodeError,
)
_held: ContextVar[tuple[Path, Connection] | None] = ContextVar("held", default=None)
"""The database that this thread is writing or keeping open, with the connection that does so."""


class LockedError(PscError):
    """Another connection holds the database."""


class DamagedError(PscError):
    """The file cannot be read as a database."""


@contextmanager
def reading(path: Path) -> Iterator[Connection]:
    """Open a database read-only, after migrating it if an earlier release wrote it.

    Inside `writing`, it reads through that transaction, and so sees what is not yet committed.
    """
    held = _held.get()
    if held and held[0] == path:
        yield held[1]
        return
    if not path.is_file():
        raise PscError(f"{path} does not exist. `psc eval` creates it.")
    with _connect(path, read_only=True, wait=LOCK_WAIT) as connection:
        try:
            version = _version(connection, path)
            if version == len(_migrations()):
                yield connection
                return
        except (duckdb.Error, UnicodeError) as error:
            if not (isinstance(error, _FILE_FAULTS) or is_damage(error)):
                raise
            raise _damaged(path, error) from error
    if not version:
        raise PscError(f"{path} is a DuckDB file, but holds no results of psc.")
    with writing(path):
        pass  # Opening it for writing migrates it.
    with reading(path) as connection:
        yield connection


@contextmanager
def kept_open(path: Path) -> Iterator[None]:
    """Hold a database open, so that the small queries inside need not each take 30 ms to open it.

    Writers wait meanwhile, so put nothing inside that writes, or may take as long as `LOCK_WAIT`.
    """
    with reading(path) as connection, _holding(path, connection):
        yield


@contextmanager
def _holding(path: Path, connection: Connection) -> Iterator[None]:
    """Let `reading` use this connection meanwhile."""
    earlier = _held.set((path, connection))
    try:
        yield
    finally:
        _held.reset(earlier)


def is_migrated(path: Path) -> bool:
    with _connect(path, read_only=True, wait=LOCK_WAIT) as connection:
        return _version(connection, path) == len(_migrations())


def holds_results(path: Path) -> bool:
    if _is_absent(path):
        return False
    with _connect(path, read_only=True, wait=LOCK_WAIT) as connection:
        return _version(connection, path) > 0


def read_every_block(path: Path) -> None:
    """Raise `DamagedError` now, where a later query would meet the damage."""
    with _connect(path, read_only=True, wait=LOCK_WAIT) as connection:
        try:
            tables = connection.execute(
                "SELECT table_name FROM duckdb_tables() WHERE starts_with(table_name, '_')"
            )
            for (table,) in tables.fetchall():
                connection.table(table).aggregate("max(hash(COLUMNS(*)))").fetchall()
        except (duckdb.Error, UnicodeError) as error:
            if is_damage(error):
                raise _damaged(path, error) from error


@contextmanager
def writing(path: Path, wait: float | None = None) -> Iterator[Connection]:
    """Open a database for one transaction. It is created or migrated first, if need be."""
    try:
        if _is_absent(path):
            _create(path)
        wait = LOCK_WAIT if wait is None else wait
        with (
            _writable(path, wait) as file,
            _connect(file, read_only=False, wait=wait) as connection,
        ):
            connection.begin()
            _migrate(connection, path)
            with _holding(path, connection):
                yield connection
            connection.commit()
    except (duckdb.Error, UnicodeError) as error:
        if is_damage(error):
            raise _damaged(path, error) from error
        if not isinstance(error, (*_FILE_FAULTS, duckdb.TransactionException)):
            raise
        raise PscError(f"Could not write {path}: {first_line(error)}") from error


@contextmanager
def _writable(path: Path, wait: float) -> Iterator[Path]:
    """Yield the file for DuckDB to write: the database, or a copy that then takes its place.

    DuckDB takes a `?` for the start of a URL's query, and so cannot find its log in such a folder.
    """
    if "?" not in str(path.resolve().parent):
        yield path
        return
    path = path.resolve()
    with lock(path), TemporaryDirectory() as folder:
        with _connect(path, read_only=False, wait=wait):
            copy = Path(shutil.copy(path, folder))
        yield copy
        with _connect(copy, read_only=False, wait=wait) as connection:
            connection.execute("CHECKPOINT")  # Closing does so too, but hides a full disk.
        with atomic(path) as scratch:
            shutil.copyfile(copy, scratch)


def _is_absent(path: Path) -> bool:
    """Return whether there is no file, or only the stub that a full disk left of a database."""
    if not path.exists():
        return True
    if not path.is_file() or path.stat().st_size >= _HEADER_BYTES:
        return False
    start = path.read_bytes()[: MAGIC.stop]
    is_zeroed = not start.strip(b"\0")
    return start[MAGIC] == b"DUCK" or is_zeroed


def _create(path: Path) -> None:
    with lock(path):
        if _is_absent(path):
            with atomic(path) as scratch:
                scratch.unlink()  # DuckDB refuses an empty file.
                try:
                    duckdb.connect(scratch.absolute()).close()
                finally:
                    scratch.with_name(f"{scratch.name}.wal").unlink(missing_ok=True)


def is_damage(error: Exception) -> bool:
    """Return whether an error of DuckDB means that the file is damaged."""
    faults = duckdb.SerializationException, duckdb.InternalException, UnicodeDecodeError
    if isinstance(error, faults):
        return True
    return any(sign in str(error) for sign in _SIGNS_OF_DAMAGE)


def _damaged(path: Path, error: Exception) -> DamagedError:
    return DamagedError(
        f"{path} is damaged, or is no database: {first_line(error)}\n"
        "Restore it, or delete it and run `psc eval` on the predictions again."
    )


@contextmanager
def _connect(path: Path, read_only: bool, wait: float) -> Iterator[Connection]:
    with _open(path, read_only, wait) as connection, interruptible(connection):
        yield connection


def _open(path: Path, read_only: bool, wait: float) -> Connection:
    deadline = time.monotonic() + wait
    while True:
        try:
            # In full, since DuckDB reads a meaning into a start such as `~` or `md:`.
            connection = duckdb.connect(path.absolute(), read_only=read_only)
            _hide_progress_bar(connection)
            return connection
        except (duckdb.Error, UnicodeError) as error:
            if is_damage(error):
                raise _damaged(path, error) from error
            if not any(sign in str(error) for sign in _SIGNS_OF_A_LOCK):
                raise PscError(f"Could not open {path}: {first_line(error)}") from error
            if time.monotonic() >= deadline:
                holder = str(error).partition("is held in ")[2].partition(". ")[0]
                raise LockedError(
                    f"{path} is locked by {holder or 'another connection'}, perhaps a notebook.\n"
                    "Close that connection and run the same command again. No score is lost."
                ) from error
        time.sleep(0.2)


def _hide_progress_bar(connection: Connection) -> None:
    # In a notebook without ipywidgets the bar is off already, and DuckDB refuses to set it.
    [(is_shown,)] = connection.execute("SELECT current_setting('enable_progress_bar')").fetchall()
    if is_shown:
        connection.execute("SET enable_progress_bar = false")


def _migrations() -> list[Path]:
    return sorted(SQL.glob("[0-9]*.sql"))


def _version(connection: Connection, path: Path) -> int:
    """Return how many migrations a database has had. One that is not of psc has had none."""
    if not connection.execute("FROM duckdb_tables() WHERE table_name = '_schema'").fetchall():
        return 0
    [(version,)] = connection.execute("SELECT version FROM _schema").fetchall()
    if version > len(_migrations()):
        raise PscError(f"{path} has schema version {version}. Upgrade psc to open it.")
    return version


def create_views(connection: Connection) -> None:
    """Make all the views again. A new label calls for that, since a view's columns are fixed."""
    for script in sorted(SQL.glob("views*.sql")):
        connection.execute(script.read_text(encoding="utf-8"))


def _migrate(connection: Connection, path: Path) -> None:
    migrations = _migrations()
    due = migrations[_version(connection, path) :]
    if not due:
        return
    for script in due:
        connection.execute(script.read_text(encoding="utf-8"))
    for (run,) in connection.execute("SELECT DISTINCT run FROM _sources").fetchall():
        refresh_methods(connection, run)
        group_by_prompt(connection, run)
    create_views(connection)
    connection.execute(f"CREATE OR REPLACE TABLE _schema AS SELECT {len(migrations)} AS version")
