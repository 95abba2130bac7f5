"""Opens the studied model through the backend that its spec names."""

import gc
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from psc_core.model.protocol import LanguageModel
from psc_core.model.spec import ModelSpec
from psc_core.registry.installed import plugins

_OF_MODEL = (".safetensors", ".bin", ".json", ".jinja", ".model")


def load_model(model: str | ModelSpec, **settings: Any) -> LanguageModel:
    """Open a model by its spec, or by name with `ModelSpec`'s fields. Weights load on first use."""
    if isinstance(model, str):
        spec = ModelSpec.of(ModelSpec(name=model, **settings))
    else:
        spec = replace(model, **settings)
    # A notebook may save other weights into a folder that it has already opened.
    files = sorted(Path(spec.name).iterdir()) if spec.name and Path(spec.name).is_dir() else []
    state = tuple(
        (f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.suffix in _OF_MODEL
    )
    return _load(spec, state)


@lru_cache(maxsize=1)  # The stages of a study share one copy of the weights.
def _load(spec: ModelSpec, state: tuple[Any, ...]) -> LanguageModel:
    return plugins().find("model", spec.backend).load()(spec)


def unload_model() -> None:
    """Let go of the model that `load_model` keeps for its next call."""
    if _load.cache_info().currsize:
        _load.cache_clear()
        gc.collect()
