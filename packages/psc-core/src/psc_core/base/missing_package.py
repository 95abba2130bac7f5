"""The error for a missing package of psc, with the line that installs it here."""

import json
import shlex
import sys
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from psc_core.base.errors import PscError


def not_installed(what: str, requirement: str) -> PscError:
    """Return the error that `what` needs a package, which may have an extra: `psc-capture[ray]`."""
    return PscError(
        f"{what} needs {requirement}, which is not installed. Run:\n"
        + shlex.join(_install_command(requirement))
    )


def require_extra(module: str, what: str, requirement: str) -> None:
    """Raise `not_installed` unless the module is there, which the requirement's extra brings."""
    if find_spec(module) is None:
        raise not_installed(what, requirement)


def _install_command(requirement: str) -> list[str]:
    """Return the command that installs a package from the place that psc-core came from.

    psc is not on PyPI, where the bare name would be a stranger's.
    """
    from urllib.request import url2pathname  # Too slow an import for every start of `psc`.

    core = distribution("psc-core")
    if (core.read_text("INSTALLER") or "").strip() == "pip":
        install = [sys.executable, "-m", "pip", "install"]
    else:
        install = ["uv", "pip", "install", "--python", sys.executable]

    origin = json.loads(core.read_text("direct_url.json") or "{}")  # As PEP 610 describes it.
    if "vcs_info" in origin:
        repository = origin["vcs_info"]
        source = f"{repository['vcs']}+{origin['url']}@{repository['commit_id']}"
        package = requirement.partition("[")[0]
        return [*install, f"{requirement} @ {source}#subdirectory=packages/{package}"]
    # Without a record of its origin, psc-core was a wheel, and `uv build` puts those in dist.
    core_path = Path(url2pathname(urlsplit(origin.get("url", "dist/wheel")).path))
    if "dir_info" in origin:
        return [*install, str(core_path.parent / requirement)]
    return [*install, "--find-links", str(core_path.parent), f"{requirement}=={core.version}"]
