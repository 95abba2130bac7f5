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


def _working_file(path: Path, suffix: str) -> Path:
    """A hidden file beside `path` that belongs to it."""
    return path.with_name(f".{path.name}.{suffix}")


@contextmanager
def lock(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold the lock on `path`. The system releases it when its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock_file = _working_file(path, "lock")
    with FileLock(lock_file, is_singleton=True).acquire(blocking=wait) as held:
        try:
            yield
        finally:
            # The file is removed while it is held. A waiter notices that, and makes a new one.
            is_outermost = held.lock_counter == 1
            if is_outermost:
                with suppress(OSError):
                    lock_file.unlink()


def clear_locks(folder: Path) -> None:
    """Remove the lock files that killed processes left in a folder."""
    for file in folder.glob(".?*.lock"):
        locked_path = file.with_name(file.stem.removeprefix("."))
        with suppress(OSError):  # It is held, or has just gone.
            # A file with content is some other program's. Releasing one of ours removes it.
            if file.stat().st_size == 0:
                with lock(locked_path, wait=False):
                    pass


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which replaces `path` once it is safely on disk.

    The scratch name is fixed, so what a killed process left there is overwritten by the next.
    """
    scratch = _working_file(path, "tmp")
    with lock(path):
        try:
            scratch.unlink(missing_ok=True)
            scratch.touch()
            usual_mode = scratch.stat().st_mode
            yield scratch
            scratch.chmod(usual_mode)  # safetensors makes its files private.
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
    resolved = path.resolve()
    nearest_existing = next(folder for folder in (resolved, *resolved.parents) if folder.exists())
    free = shutil.disk_usage(nearest_existing).free
    if size > free:
        raise PscError(
            f"{path} needs {decimal(size)} more, but its disk has {decimal(free)} free.\n"
            "Free some space, choose another disk, or keep less with --layers or --limit."
        )
