"""Lets a finished study be run again at once, without loading a model.

When every stage says that it is current, all that they consulted to say so is recorded. While none
of that has changed, they would say the same. After any change, or any doubt, each is asked again.
"""

import json
import os
import platform
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from importlib.util import find_spec
from io import StringIO
from pathlib import Path
from typing import Any

from psc_cli.study.file import Study
from psc_cli.study.paths import OUR_PACKAGES, StudyFolder
from psc_cli.study.redo import reasons
from psc_cli.study.steps import Step, show_results
from psc_core import PscError, kit, plugins

Runs = tuple[Mapping[str, Study], StudyFolder]
"""The runs of a study, and the folder that their paths start from."""
_RECORD = "finished.json"
_SELF_CONTAINED = ("report", "forecast")
"""The stages that can show their result without running."""
_VARIABLES = ("OPENAI_BASE_URL", "NDIF_HOST", "CUDA_VISIBLE_DEVICES")


def record_if_finished(study: Runs, steps: list[Step], folder: Path) -> None:
    if any(step.shown and step.name not in _SELF_CONTAINED for step in steps):
        return
    kit.unload_model()  # So that its files are looked at again.
    with kit.collecting_dependencies() as found:
        for step in steps:
            plugins().find("stage", step.name).load()
            for path in kit.paths_in([step.stage.flags(), step.stage.outputs()]):
                kit.depends_on("path", str(path))
        if _uses_others(found) or any(reasons(steps, (), folder)) or _uses_others(found):
            return
    dependencies = sorted((one for one in found if one[0] != "plugin"), key=str)
    with redirect_stdout(StringIO()) as printed:
        show_results([(step, None) for step in steps if step.shown])
    record = {"printed": printed.getvalue(), "dependencies": dependencies}
    record["state"] = _state(study, folder, printed.getvalue(), dependencies)
    kit.write_text(folder / _RECORD, json.dumps(record, indent=2))


def recorded_results(study: Runs, folder: Path) -> str | None:
    """What the study printed, if it is finished and nothing has changed since."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError, PscError):
        record = json.loads((folder / _RECORD).read_bytes())
        if record["state"] == _state(study, folder, record["printed"], record["dependencies"]):
            return record["printed"]
    return None


def _uses_others(found: set[Any]) -> bool:
    """Another plugin may consult what psc cannot know of, so its study has no record."""
    return any(one[0] == "plugin" and one[1] not in OUR_PACKAGES for one in found)


def _state(study: Runs, folder: Path, printed: str, dependencies: Sequence[Any]) -> str:
    """The machine counts, since `auto` may mean something else on another."""
    machine = platform.node(), os.getcwd(), [os.environ.get(name) for name in _VARIABLES]
    versions = sorted(one.name for place in sys.path for one in Path(place).glob("*.*-info"))
    # In a clone, psc's code changes under one version.
    specs = filter(None, (find_spec(name.replace("-", "_")) for name in OUR_PACKAGES))
    code = [list(_files(Path(spec.origin or "").parent)) for spec in specs]
    states = [_state_of(*one) for one in dependencies]
    # A study's stages stand in the order of its tables, which `digest` would sort.
    return kit.digest(repr(study), folder, printed, machine, versions, code, dependencies, states)


def _state_of(kind: str, name: str, *rest: Any) -> Any:
    if kind == "hub":
        with kit.loading(name):
            return kit.hub_file(name, *rest)
    return list(_files(Path(name))) if kit.is_input(Path(name)) else None


def _files(path: Path) -> Iterator[Any]:
    if path.is_dir():
        for inner in sorted(path.glob("[!.]*")):
            yield from _files(inner) if inner.name not in ("__pycache__", _RECORD) else ()
    elif path.exists():
        facts = path.stat()
        yield path, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
