"""Finds the files that a setting's value names, makes new folders, and removes outputs."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path


def paths_in(value: object) -> Iterator[Path]:
    """Yield whatever could name a file in a setting's value, which may be a list or a mapping."""
    if isinstance(value, str | os.PathLike):
        yield Path(os.path.expanduser(value))
    elif isinstance(value, Mapping):
        yield from paths_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from paths_in(item)


def is_input(path: Path) -> bool:
    """Return whether a path exists, and can be something that a stage reads.

    The working folder and those above it do not count: they hold the outputs too, and a value such
    as `.` may be just text.
    """
    return os.path.exists(path) and not Path.cwd().is_relative_to(path.resolve())


def new_folder(parent: Path, name: str) -> Path:
    """Make a folder that did not exist, with a number after its name if that is taken."""
    parent.mkdir(parents=True, exist_ok=True)
    folder = parent / name
    number = 1
    while True:
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            number += 1
            folder = parent / f"{name}-{number}"


def remove_paths(paths: Sequence[Path]) -> None:
    """Remove those of the files and folders that exist, the last first."""
    for path in reversed(paths):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
