"""Finds a results database that has been cut short or zeroed, so that it can be built again."""

from pathlib import Path

from psc_core.internal import lock, set_aside
from psc_core.kit import note
from psc_eval.database.connection import MAGIC, DamagedError, read_every_block


def is_damaged(db: Path) -> bool:
    """Return whether a file is the remains of a database. One of another format is not."""
    if not db.is_file():
        return False
    with db.open("rb") as file:
        start = file.read(MAGIC.stop)
    if not b"DUCK".startswith(start[MAGIC].rstrip(b"\0")):
        return False
    if len(start) < MAGIC.stop:  # What is left of a header is its checksum, which is no text.
        return not start.strip(b"\0") or not start.isascii()
    try:
        read_every_block(db)
    except DamagedError:
        return True
    return False


def clear_if_damaged(db: Path) -> None:
    """Set a damaged database aside, so that the next transaction starts a new one."""
    with lock(db):
        if not is_damaged(db):
            return
        log = db.with_name(f"{db.name}.wal")
        if log.exists():
            set_aside(log)
        set_aside(db)
    note("Whatever else that database held has to be evaluated again.")
