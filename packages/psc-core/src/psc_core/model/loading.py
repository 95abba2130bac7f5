"""Opens the studied model through the backend that its spec names."""

import os
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from psc_core.base.allocator import return_freed_memory
from psc_core.model.chat_templates import is_template_text
from psc_core.model.protocol import LanguageModel, ModelInfo
from psc_core.model.spec import ModelSpec
from psc_core.registry.installed import plugins

_MODEL_SUFFIXES = (".safetensors", ".bin", ".json", ".jinja", ".model")
_FolderState = tuple[tuple[str, int, int], ...]


def load_model(model: str | ModelSpec, **settings: Any) -> LanguageModel:
    """Open a model by its spec, or by name with `ModelSpec`'s fields. Weights load on first use."""
    if isinstance(model, str):
        spec = ModelSpec.of(ModelSpec(name=model, **settings))
    else:
        spec = replace(model, **settings)
    return _load(spec, _folder_state(spec.name) + _template_state(spec.chat_template))


def load_recorded_model(recorded: ModelInfo, spec: ModelSpec, holder: str) -> LanguageModel:
    """Open the model that an output has recorded, and refuse another. `holder` names the output."""
    model = load_model(spec)
    # The hub may have moved on since. NDIF serves only the revision that it has deployed.
    if model.info.revision != recorded.revision and not (spec.revision or spec.remote):
        is_on_hub = spec.name == recorded.name and not Path(spec.name).is_dir()
        model = load_model(replace(spec, revision=recorded.revision if is_on_hub else None))
    recorded.require_same(model.info, holder, "--model")
    return model


def _folder_state(name: str) -> _FolderState:
    """The name, size and time of each of a model's files. A model on the hub has none."""
    if not name or not Path(name).is_dir():
        return ()
    files = sorted(file for file in Path(name).iterdir() if file.suffix in _MODEL_SUFFIXES)
    return _state_of(files)


def _template_state(choice: str | None) -> _FolderState:
    if not choice or is_template_text(choice) or not os.path.isfile(choice):
        return ()
    return _state_of([Path(choice)])


def _state_of(files: list[Path]) -> _FolderState:
    return tuple((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files)


@lru_cache(maxsize=1)  # The stages of a study share one copy of the weights.
def _load(spec: ModelSpec, folder_state: _FolderState) -> LanguageModel:
    """`folder_state` only keys the cache: a notebook may save new weights into an opened folder."""
    return plugins().find("model", spec.backend).load()(spec)


def unload_model() -> None:
    """Let go of the model that `load_model` keeps for its next call."""
    if _load.cache_info().currsize:
        _load.cache_clear()
        return_freed_memory()
