"""The error for a missing package of psc, with the line that installs it here."""

import json
import shlex
import sys
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit

from psc_core.base.errors import PscError


def not_installed(what: str, requirement: str) -> PscError:
    """`requirement` is a package, perhaps with an extra: `psc-capture[ray]`."""
    return PscError(
        f"{what} needs {requirement}, which is not installed. Run:\n"
        + shlex.join(_install_command(requirement))
    )


def _install_command(requirement: str) -> list[str]:
    """It comes from where psc-core came from. On PyPI, the bare name would be a stranger's."""
    from urllib.request import url2pathname  # Too slow an import for every start of `psc`.

    core, package = distribution("psc-core"), requirement.partition("[")[0]
    origin = json.loads(core.read_text("direct_url.json") or "{}")
    command = ["uv", "pip", "install", "--python", sys.executable]
    if (core.read_text("INSTALLER") or "").strip() == "pip":
        command = [sys.executable, "-m", "pip", "install"]
    if vcs := origin.get("vcs_info"):
        source = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
        return [*command, f"{requirement} @ {source}#subdirectory=packages/{package}"]
    beside = Path(url2pathname(urlsplit(origin.get("url", "dist/wheel")).path)).parent
    if "dir_info" in origin:
        return [*command, str(beside / requirement)]
    return [*command, "--find-links", str(beside), f"{requirement}=={core.version}"]
