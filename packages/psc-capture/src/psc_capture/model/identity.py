"""What an output records of its model, and how every worker gets the same one."""

from dataclasses import asdict, replace
from typing import Any

from psc_core import ModelInfo, ModelSpec


def model_settings(info: ModelInfo) -> dict[str, Any]:
    return {key: asdict(info)[key] for key in ("name", "revision", "dtype")}


def model_content(info: ModelInfo) -> dict[str, Any]:
    """What format 1 did not record of a model in a folder."""
    return {"model_weights": info.weights, "model_files": info.files}


def pinned(spec: ModelSpec, info: ModelInfo) -> ModelSpec:
    """The spec with its choices made, so that workers on other hardware make the same."""
    return spec if spec.remote else replace(spec, dtype=info.dtype, revision=info.revision)
