"""What an output records of its model, and how every worker gets the same one."""

from dataclasses import asdict, replace
from typing import Any

from psc_core import ModelInfo, ModelSpec


def model_settings(info: ModelInfo) -> dict[str, Any]:
    return {key: asdict(info)[key] for key in ("name", "revision", "dtype")}


def pinned(spec: ModelSpec, info: ModelInfo) -> ModelSpec:
    """The spec with its choices made, so that workers on other hardware make the same."""
    return spec if spec.remote else replace(spec, dtype=info.dtype, revision=info.revision)
