"""Writes that leave either the whole file or none of it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from rich.filesize import decimal
from safetensors import SafetensorError

from psc_core.base.errors import PscError, first_line


def hidden(path: Path, suffix: str) -> Path:
    """The name of a working file that belongs to `path`."""
    return path.with_name(f".{path.name}.{suffix}")


@contextmanager
def lock(path: Path, wait: bool = True) -> Iterator[None]:
    """The lock on `path`. The system releases it when its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(hidden(path, "lock"), is_singleton=True).acquire(blocking=wait) as held:
        try:
            yield
        finally:
            # While it is held. A waiter that gets the removed file notices, and makes a new one.
            if held.lock_counter == 1:
                with suppress(OSError):
                    hidden(path, "lock").unlink()


def clear_locks(folder: Path) -> None:
    """Remove the lock files that killed processes left in a folder."""
    for file in folder.glob(".?*.lock"):
        with suppress(OSError):  # It is held, or has just gone.
            if not file.stat().st_size:
                with lock(file.with_name(file.stem[1:]), wait=False):
                    pass


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which replaces `path` once it is safely on disk.

    The scratch name is fixed, so what a killed process left there is overwritten by the next.
    """
    scratch = hidden(path, "tmp")
    with lock(path):
        try:
            scratch.unlink(missing_ok=True)
            scratch.touch()
            usual = scratch.stat().st_mode
            yield scratch
            scratch.chmod(usual)  # safetensors makes its files private.
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
        except (OSError, SafetensorError) as error:
            raise PscError(
                f"Could not write {path}: {first_line(error)}\n"
                "Finished work is kept. Mend the cause and run the same command again."
            ) from error
        finally:
            scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def require_space(path: Path, size: int) -> None:
    """Refuse at the start what would fill the disk on the way."""
    existing = next(
        folder for folder in (path.resolve(), *path.resolve().parents) if folder.exists()
    )
    free = shutil.disk_usage(existing).free
    if size > free:
        raise PscError(
            f"{path} needs {decimal(size)} more, but its disk has {decimal(free)} free.\n"
            "Free some space, choose another disk, or keep less with --layers or --limit."
        )
