"""Saves a report's figures or tables in a folder, without loss of another report's files.

The folder itself holds what was saved last, under the usual names. Two reports that want the same
name each get a subfolder too. A hidden record says which report has saved which file.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, StringConstraints, TypeAdapter

from psc_core.internal import new_folder
from psc_core.kit import atomic, note

_RECORD = ".psc-reports.json"
_OF_NO_REPORT = "earlier"
"""The subfolder for files that the record does not know."""

_FileName = Annotated[str, StringConstraints(pattern=r"^[^./\\][^/\\]*$")]


class _Report(BaseModel):
    db: str
    page: str
    """Both paths start from the folder, so that a project can be moved."""
    name: _FileName
    files: list[_FileName] = []
    """Those in the folder itself."""
    subfolder: _FileName | None = None


_REPORTS = TypeAdapter(list[_Report])


def save_files(folder: Path, files: dict[str, bytes], db: Path, page: Path, name: str) -> None:
    """Save the `files` of the report called `name`, which was written from `db` to `page`."""
    reports = _read_record(folder)
    ours = _Report(db=_path_from(folder, db), page=_path_from(folder, page), name=name)
    others = []
    for report in reports:
        if (report.db, report.page) == (ours.db, ours.page):
            ours = report
        else:
            others.append(report)

    recorded = {file for report in reports for file in report.files}
    _keep_unrecorded(folder, {file: files[file] for file in files.keys() - recorded})
    for other in others:
        if files.keys() & other.files:
            _keep_in_subfolder(folder, other)
            other.files = [file for file in other.files if file not in files]
            ours.subfolder = ours.subfolder or new_folder(folder, ours.name).name

    ours.files = sorted({*ours.files, *files})
    _write(folder, {_RECORD: _REPORTS.dump_json([*others, ours], indent=2)})
    _write(folder, files)
    if ours.subfolder:
        _write(folder / ours.subfolder, files)
        note(f"Several reports share {folder}. This one's files are also in {ours.subfolder}/.")


def _keep_in_subfolder(folder: Path, report: _Report) -> None:
    contents = _read(folder, report.files)
    if contents and not (report.subfolder and (folder / report.subfolder).is_dir()):
        report.subfolder = new_folder(folder, report.name).name
        _write(folder / report.subfolder, contents)
        note(f"The files of the report {report.name} are kept in {folder / report.subfolder}.")


def _keep_unrecorded(folder: Path, files: dict[str, bytes]) -> None:
    """Copy what these files would replace into a new subfolder, unless nothing would change."""
    contents = _read(folder, list(files))
    if any(content != files[file] for file, content in contents.items()):
        subfolder = new_folder(folder, _OF_NO_REPORT)
        _write(subfolder, contents)
        note(f"{folder} had other files of the same names. They are kept in {subfolder}.")


def _read_record(folder: Path) -> list[_Report]:
    with suppress(OSError, ValueError):  # Without a record, every file is kept.
        return _REPORTS.validate_json((folder / _RECORD).read_bytes())
    return []


def _read(folder: Path, files: list[str]) -> dict[str, bytes]:
    return {file: (folder / file).read_bytes() for file in files if (folder / file).is_file()}


def _write(folder: Path, files: dict[str, bytes]) -> None:
    for file, content in files.items():
        with atomic(folder / file) as scratch:
            scratch.write_bytes(content)


def _path_from(folder: Path, path: Path) -> str:
    return os.path.relpath(path.resolve(), folder.resolve())
