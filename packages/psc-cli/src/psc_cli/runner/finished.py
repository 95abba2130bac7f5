"""Remembers that every step was current, so that a finished study answers without loading a model.

This is a cache of `statuses`, and judges no output itself. When every step says that it is current,
all that they consulted to say so is recorded. While none of that has changed, they would say the
same. After any change, or any doubt, each is asked again.
"""

import json
import os
import platform
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import redirect_stdout
from importlib.util import find_spec
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from psc_cli.plugin import OUR_PACKAGES
from psc_cli.runner.execute import StepResult, show_results
from psc_cli.runner.status import statuses
from psc_cli.runner.step import Step
from psc_core import PscError, internal, kit, plugins

_FILE_NAME = "finished.json"
_ENVIRONMENT_VARIABLES = ("OPENAI_BASE_URL", "NDIF_HOST", "CUDA_VISIBLE_DEVICES")


class _Record(BaseModel):
    """The content of finished.json."""

    printed: str
    dependencies: list[internal.Dependency]
    state: str
    """A digest of the study, the machine, and the state of each dependency."""


class _FileStamp(NamedTuple):
    path: Path
    size: int
    modified_ns: int
    metadata_changed_ns: int


def record_if_finished(
    study: str, steps: Sequence[Step], results: Sequence[StepResult], folder: Path
) -> None:
    """Record what the steps printed, if all are current.

    `study` is a text that changes whenever the study's settings do.
    """
    if len(results) < sum(step.is_shown for step in steps):
        return  # Only a part of the study was run, so what the whole prints is not known.
    internal.unload_model()  # So that its files are looked at again.
    with internal.collecting_dependencies() as consulted:
        for step in steps:
            for plugin in _plugins_behind(step):
                internal.depends_on("plugin", plugin)
            for path in (*step.plan.inputs(), *step.plan.outputs()):
                internal.depends_on("path", str(path))
        if _has_outside_plugin(consulted):
            return
        all_current = not any(statuses(steps))
    # Asking the steps may have loaded further plugins, such as a decoder's.
    if not all_current or _has_outside_plugin(consulted):
        return
    if any(entry.kind == "remote" for entry in consulted):
        return  # Only a download would tell whether that data has changed.
    dependencies = sorted((entry for entry in consulted if entry.kind != "plugin"), key=str)
    with redirect_stdout(StringIO()) as output:
        show_results(results)
    printed = output.getvalue()
    try:
        state = _state(study, folder, printed, dependencies)
    except PscError:
        return  # A model that the study did without, such as the peer, has to be tried again.
    record = _Record(printed=printed, dependencies=dependencies, state=state)
    internal.write_text(folder / _FILE_NAME, json.dumps(record.model_dump(), indent=2))


def recorded_results(study: str, folder: Path) -> str | None:
    """Return what the study printed, if it is finished and nothing has changed since."""
    try:
        record = _Record.model_validate(json.loads((folder / _FILE_NAME).read_bytes()))
        state = _state(study, folder, record.printed, record.dependencies)
    except (OSError, ValueError, TypeError, RecursionError, PscError):
        return None
    return record.printed if record.state == state else None


def _plugins_behind(step: Step) -> list[str]:
    """Return the plugin of a step's stage, and those that add follow-ups to it."""
    follow_ups = [entry for entry in plugins().of_kind("follow_up") if entry.name == step.name]
    return [entry.plugin for entry in (plugins().find("stage", step.name), *follow_ups)]


def _has_outside_plugin(dependencies: Collection[internal.Dependency]) -> bool:
    """A plugin from outside psc may consult what psc cannot know of, so its study has no record."""
    return any(entry.kind == "plugin" and entry.name not in OUR_PACKAGES for entry in dependencies)


def _state(
    study: str, folder: Path, printed: str, dependencies: Sequence[internal.Dependency]
) -> str:
    # The machine counts, since `auto` may mean something else on another.
    variables = [os.environ.get(name) for name in _ENVIRONMENT_VARIABLES]
    machine = [platform.node(), os.getcwd(), variables]
    states = [_state_of(dependency) for dependency in dependencies]
    software = [_installed_versions(), _our_source_files()]
    return kit.digest(study, folder, printed, machine, software, dependencies, states)


def _installed_versions() -> list[str]:
    """Return the names of the packages' metadata folders, which is quicker than to read them."""
    return sorted(folder.name for place in sys.path for folder in Path(place).glob("*.*-info"))


def _our_source_files() -> list[_FileStamp]:
    """Return the stamps of psc's own code, which in a clone changes under one version."""
    stamps: list[_FileStamp] = []
    for package in OUR_PACKAGES:
        spec = find_spec(package.replace("-", "_"))
        if spec and spec.origin:
            stamps += _stamps(Path(spec.origin).parent)
    return stamps


def _state_of(dependency: internal.Dependency) -> object:
    if dependency.kind == "hub":
        with internal.loading(dependency.name):
            return internal.hub_file(dependency.name, *dependency.details)
    path = Path(dependency.name)
    return list(_stamps(path)) if internal.is_input(path) else None


def _stamps(path: Path) -> Iterator[_FileStamp]:
    """Yield the stamp of a file, or those of the files in a folder that are not hidden."""
    if path.is_dir():
        for child in sorted(path.glob("[!.]*")):
            if child.name not in ("__pycache__", _FILE_NAME):
                yield from _stamps(child)
    elif path.exists():
        stat = path.stat()
        yield _FileStamp(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
