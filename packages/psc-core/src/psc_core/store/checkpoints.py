"""What a fit leaves on disk: its progress while it runs, and a trained decoder's checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ConfigDict

from psc_core.base.errors import PscError
from psc_core.io.provenance import Provenance
from psc_core.io.tensors import clear_damaged_tensors, read_header, read_tensors, write_tensors
from psc_core.model.protocol import ModelInfo

Arrays = Mapping[str, np.ndarray]
_PROMPTS = "psc.trained_on"


class _WithHistory(Provenance):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    history: list[dict[str, float]] = []


class Progress:
    """The state that a fit last saved, from which it goes on after an interruption."""

    def __init__(self, path: Path, wanted: Provenance, format: str) -> None:
        self._path, self.header = path, _WithHistory(format=format, settings=wanted.settings)
        self.tensors: Arrays = {}
        """As they were when the fit started. Empty unless it is resumed."""
        clear_damaged_tensors(path)
        if path.exists():
            self.tensors, text = read_tensors(path)
            self.header = _WithHistory.parse(text or "", path)
            self.header.require_same(wanted, path)

    @property
    def history(self) -> list[dict[str, float]]:
        """A row of figures for each round so far. Append to it, and it is saved with the state."""
        return self.header.history

    def save(self, tensors: Arrays) -> None:
        write_tensors(self._path, tensors, self.header.model_dump_json())


class CheckpointHeader(_WithHistory):
    format: str = "decoder"
    decoder: str
    options: dict[str, Any]
    """The decoder's own, as they were for `psc fit`."""
    made_with: str | None = None
    """A hash of its `provenance` after the fit, if it had one."""
    model: ModelInfo
    sites: list[str]
    unit: str


def write_checkpoint(
    path: Path, header: CheckpointHeader, tensors: Arrays, trained_on: frozenset[str]
) -> None:
    prompts = np.frombuffer(" ".join(sorted(trained_on)).encode(), np.uint8)
    write_tensors(path, {**tensors, _PROMPTS: prompts}, header.model_dump_json())


def read_checkpoint_header(path: Path) -> CheckpointHeader:
    if not path.is_file():
        raise PscError(f"{path} is no file. A checkpoint is what `psc fit` writes.")
    if not (text := read_header(path)) or Provenance.parse(text, path).format != "decoder":
        raise PscError(f"{path} is a safetensors file, but not a checkpoint from `psc fit`.")
    return CheckpointHeader.parse(text, path)


def read_checkpoint(path: Path) -> tuple[CheckpointHeader, Arrays, frozenset[str]]:
    """Also the `prompt_key` of each prompt that it has learnt from."""
    header, (tensors, _) = read_checkpoint_header(path), read_tensors(path)
    prompts = tensors.pop(_PROMPTS, np.zeros(0, np.uint8)).tobytes().decode().split()
    return header, tensors, frozenset(prompts)
