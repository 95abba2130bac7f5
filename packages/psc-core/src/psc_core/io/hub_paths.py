"""Reads `hf://` paths, and downloads the file or folder that one names inside a repository."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self
from urllib.parse import parse_qsl, unquote

from psc_core.base.dependencies import depends_on
from psc_core.base.errors import PscError
from psc_core.base.missing_package import require_extra
from psc_core.io.hub import loading

_FORM = "hf://datasets/OWNER/NAME, perhaps with /FILE or ?config=NAME&split=NAME after it"
_HUB_PATH = re.compile(
    r"hf://?(?:datasets/)?(?P<repository>(?!datasets/)[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/\w+/\w+|[^/?]+))?(?:/(?P<inner>[^?]*))?(?:\?(?P<query>.*))?"
)


def is_hub_path(name: str) -> bool:
    """Return whether a name is an `hf://` path, even if `pathlib` has dropped a slash."""
    return name.startswith("hf:/")


@dataclass(frozen=True)
class HubPath:
    """A data set on the Hugging Face hub, or a file or a folder in its repository."""

    repository: str
    revision: str | None
    inner: str
    """The path inside the repository. It is empty for the data set as a whole."""
    config: str | None
    split: str | None

    @classmethod
    def parse(cls, name: str) -> Self:
        parts = _HUB_PATH.fullmatch(name)
        if parts is None:
            raise PscError(f"{name} is not of the form {_FORM}.")
        inner = (parts["inner"] or "").strip("/")
        query = dict(parse_qsl(parts["query"] or "", keep_blank_values=True))
        if query.keys() - {"config", "split"} or (query and inner):
            raise PscError(f"{name} is not of the form {_FORM}.")
        revision = unquote(parts["revision"]) if parts["revision"] else None
        return cls(parts["repository"], revision, inner, query.get("config"), query.get("split"))

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Wrap a download, to show it and to explain its failure."""
        depends_on("remote", self.repository)
        with loading(f"datasets/{self.repository}"):
            yield

    def download(self) -> Path:
        """Return the file or folder inside the repository, from the hub's cache."""
        require_extra("huggingface_hub", "An hf:// path", "psc-core[datasets]")
        from huggingface_hub import hf_hub_download, snapshot_download

        with self.loading():
            if PurePosixPath(self.inner).suffix[1:].isalpha():
                file = hf_hub_download(
                    self.repository, self.inner, repo_type="dataset", revision=self.revision
                )
                return Path(file)
            folder = snapshot_download(
                self.repository,
                repo_type="dataset",
                revision=self.revision,
                allow_patterns=[self.inner, f"{self.inner}/*"],
            )
        path = Path(folder, self.inner)
        if not path.exists():
            raise PscError(f"The data set {self.repository} has no file or folder {self.inner}.")
        return path
