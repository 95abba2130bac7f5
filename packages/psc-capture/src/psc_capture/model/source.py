"""Where a model's files are, and what stands for their content."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from huggingface_hub import get_safetensors_metadata, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, NotASafetensorsRepoError
from transformers.modeling_utils import get_state_dict_dtype, load_state_dict
from transformers.utils import cached_file

from psc_core.internal import depends_on, hub_file, loading
from psc_core.kit import digest, file_digest

ADAPTER_CONFIG = "adapter_config.json"
WEIGHTS = ("*.safetensors", "pytorch_model*.bin", "adapter_model.bin")
OTHER_FILES = (
    "*config.json",
    "tokenizer.*",
    "*_tokens*.json",
    "chat_template.*",
    "vocab.*",
    "merges.txt",
)
_MODEL_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
_SAFETENSORS_FLOATS = {"F32": torch.float32, "BF16": torch.bfloat16, "F16": torch.float16}


class Source:
    """A folder, or a repository on the hub at one commit."""

    def __init__(self, name: str, revision: str | None) -> None:
        self.name = name
        self.pin: dict[str, str] = {}
        """The keyword that holds transformers to the commit. A folder needs none."""
        with loading(name):
            depends_on("path", name)
            if Path(name).is_dir():
                folder = Path(name).resolve()
                self.name, self.revision = str(folder), _fingerprint(folder)
                return
            try:
                file = hub_file(name, "config.json", revision)
            except EntryNotFoundError:
                file = hub_file(name, ADAPTER_CONFIG, revision)
        self.revision = file.parent.name
        self.pin = {"revision": self.revision}

    @property
    def commit(self) -> str | None:
        """The commit on the hub. A folder has none."""
        return self.pin.get("revision")

    def file(self, name: str) -> str | None:
        """The path of one of its files, downloaded if need be. None if there is no such file."""
        return cached_file(
            self.name,
            name,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
            **self.pin,
        )

    def hash(self, patterns: tuple[str, ...]) -> str | None:
        """A hash of a folder's files. On the hub, the commit stands for every file."""
        folder = Path(self.name)
        if self.commit or folder.parent.name == "snapshots":
            return None
        files = [file for pattern in patterns for file in sorted(folder.glob(pattern))]
        return digest([file_digest(file) for file in files])

    @property
    def is_folder_with_model(self) -> bool:
        """Whether it is a folder with a whole model's configuration and weights."""
        folder = Path(self.name)
        return not self.commit and (folder / "config.json").is_file() and bool(_weights_in(folder))

    def local_weights(self) -> list[Path]:
        """The files of weights that are on this machine: in the folder, or in the hub's cache."""
        folder = Path(self.name)
        if self.commit:
            config = try_to_load_from_cache(self.name, "config.json", revision=self.commit)
            folder = Path(str(config)).parent
        return _weights_in(folder)

    def saved_dtype(self) -> torch.dtype | None:
        """The precision of the first weights, from their header. No weights are downloaded."""
        files = self.local_weights()
        if files:
            return get_state_dict_dtype(load_state_dict(str(files[0]), map_location="meta"))
        if not self.commit:
            return None
        try:
            headers = get_safetensors_metadata(self.name, revision=self.commit).files_metadata
        except NotASafetensorsRepoError:
            return None
        first_file = headers[min(headers)]
        for _, tensor in sorted(first_file.tensors.items()):
            if tensor.dtype in _SAFETENSORS_FLOATS:
                return _SAFETENSORS_FLOATS[tensor.dtype]
        return None

    @contextmanager
    def without_adapter(self) -> Iterator[str]:
        """Yields a name under which transformers loads the model, and no adapter beside it."""
        if self.commit or not self.file(ADAPTER_CONFIG):
            yield self.name
            return
        with TemporaryDirectory(prefix="psc-base-") as links:
            for file in Path(self.name).iterdir():
                if not file.name.startswith("adapter_"):
                    Path(links, file.name).symlink_to(file)
            yield links


def _weights_in(folder: Path) -> list[Path]:
    return [file for pattern in _MODEL_WEIGHTS for file in sorted(folder.glob(pattern))]


def _fingerprint(folder: Path) -> str:
    """A hash of 4 MB of each file of weights. It is to a folder what a commit is to the hub."""
    if folder.parent.name == "snapshots":  # In the hub's cache, where it is named for its commit.
        return folder.name
    state = hashlib.sha256()
    for path in sorted(file for pattern in WEIGHTS for file in folder.glob(pattern)):
        size = path.stat().st_size
        with path.open("rb") as file:
            for offset in range(0, size, max(4096, size // 1024)):
                file.seek(offset)
                state.update(file.read(4096))
    return state.hexdigest()[:40]
