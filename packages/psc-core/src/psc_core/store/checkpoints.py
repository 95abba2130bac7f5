"""What a fit leaves on disk: its progress while it runs, and its checkpoint when it ends.

A map, a trained decoder and a forecast are all checkpoints: one safetensors file, with one header.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from pydantic import ConfigDict

from psc_core.base.errors import PscError, first_line
from psc_core.io.provenance import Provenance
from psc_core.io.tensors import clear_damaged_tensors, read_header, read_tensors, write_tensors
from psc_core.model.protocol import ModelInfo
from psc_core.store.old_formats import prompt_keys_from_text
from psc_core.store.translated_peer import TranslatedPeer

Arrays = Mapping[str, np.ndarray]
History = list[dict[str, int | float]]
"""A row of figures for each round of a fit, such as an epoch or a penalty."""
_PROMPT_KEY_BYTES = 6


class _FitHeader(Provenance):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    history: History = []


class Progress:
    """The state that a fit last saved, from which it goes on after an interruption."""

    def __init__(self, path: Path, wanted: Provenance, format: str) -> None:
        self._path = path
        self.header = _FitHeader(format=format, settings=wanted.settings)
        self.tensors: Arrays = {}
        """The tensors that were saved before this run. A new fit has none."""
        clear_damaged_tensors(path)
        if path.exists():
            self.tensors, header_text = read_tensors(path)
            self.header = _FitHeader.parse(header_text or "", path)
            self.header.require_same(wanted, path)

    @property
    def history(self) -> History:
        """A row of figures for each round so far. Append to it, and it is saved with the state."""
        return self.header.history

    def save(self, tensors: Arrays) -> None:
        write_tensors(self._path, tensors, self.header.model_dump_json())


class CheckpointHeader(_FitHeader):
    """What every checkpoint says of the activations that it was fitted on.

    Each kind of checkpoint derives from it, gives `format` its value, and adds its own fields.
    """

    noun: ClassVar[str]
    """What messages call this kind of checkpoint."""
    command: ClassVar[str]
    """The command that writes it."""
    prompts_tensor: ClassVar[str] = "trained_on"
    """The name of the tensor that holds the keys of the training prompts."""

    model: ModelInfo
    sites: list[str]
    unit: str

    @classmethod
    def upgrade(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Return the fields of a stored header, with those that an earlier release left out."""
        return fields


class DecoderHeader(CheckpointHeader):
    """The header of a decoder that `psc fit` has trained."""

    noun = "checkpoint"
    command = "psc fit"
    prompts_tensor = "psc.trained_on"  # A plugin may give its weights any plain name.

    format: str = "decoder"
    decoder: str
    options: dict[str, Any]
    """The decoder's options, as they were for `psc fit`."""
    made_with: str | None
    """A hash of the decoder's `provenance` after the fit, if it had one."""
    training_examples: int | None = None
    """The size of the split that it was handed. An earlier release did not record it."""
    peer: TranslatedPeer | None = None
    """The model whose activations it has learnt from, if that is not the studied one."""


Header = TypeVar("Header", bound=CheckpointHeader)


@dataclass(frozen=True)
class Checkpoint(Generic[Header]):
    header: Header
    tensors: Arrays
    trained_on: frozenset[str]
    """The `prompt_key` of each prompt that the fit has learnt from, if it recorded them."""


def write_checkpoint(
    path: Path, header: CheckpointHeader, tensors: Arrays, trained_on: frozenset[str] = frozenset()
) -> None:
    """Write a fit's weights, with its header and the keys of its training prompts."""
    all_tensors = dict(tensors)
    if trained_on:
        keys = np.frombuffer(bytes.fromhex("".join(sorted(trained_on))), np.uint8)
        all_tensors[header.prompts_tensor] = keys.reshape(-1, _PROMPT_KEY_BYTES)
    write_tensors(path, all_tensors, header.model_dump_json())


def read_checkpoint(
    path: Path, kind: type[Header], wanted: Callable[[str], bool] | None = None
) -> Checkpoint[Header]:
    """Read a checkpoint, whole or the tensors that are `wanted`. Refuse a file of another kind."""
    header = read_checkpoint_header(path, kind)
    tensors, _ = read_tensors(path, wanted)
    keys = tensors.pop(kind.prompts_tensor, None)
    if keys is None:
        trained_on = frozenset[str]()
    elif keys.ndim == 1:
        trained_on = prompt_keys_from_text(keys.tobytes())
    else:
        trained_on = frozenset(key.tobytes().hex() for key in keys)
    return Checkpoint(header, tensors, trained_on)


def read_checkpoint_header(path: Path, kind: type[Header]) -> Header:
    """Read a checkpoint's header without its tensors, and refuse a file of another kind."""
    if not path.is_file():
        fault = "is not a file" if path.exists() else "does not exist"
        raise PscError(f"{path} {fault}. A {kind.noun} is what `{kind.command}` writes.")
    try:
        text = read_header(path)
    except PscError as error:
        raise PscError(
            f"{path} is cut short, is damaged, or is not a {kind.noun}: "
            f"{first_line(error.__cause__ or error)}\n"
            f"If `{kind.command}` wrote it, delete it and fit again."
        ) from error
    if not text or Provenance.parse(text, path).format != kind.model_fields["format"].default:
        raise PscError(
            f"{path} is a safetensors file, but not a {kind.noun} from `{kind.command}`."
        )
    return kind.parse(json.dumps(kind.upgrade(json.loads(text))), path)
