"""Opens the studied model through the backend that its spec names."""

import gc
from functools import lru_cache
from typing import Any

from psc_core.contracts.model import LanguageModel
from psc_core.contracts.model_spec import ModelSpec
from psc_core.registry.installed import plugins


def load_model(model: str | ModelSpec, **settings: Any) -> LanguageModel:
    """Open a model by its spec, or by name with `ModelSpec`'s fields. Weights load on first use."""
    return _load(ModelSpec(name=model, **settings) if isinstance(model, str) else model)


@lru_cache(maxsize=1)  # The stages of a study share one copy of the weights.
def _load(spec: ModelSpec) -> LanguageModel:
    return plugins().find("model", spec.backend).load()(spec)


def unload_model() -> None:
    """Let go of the model that `load_model` keeps for its next call."""
    if _load.cache_info().currsize:
        _load.cache_clear()
        gc.collect()
