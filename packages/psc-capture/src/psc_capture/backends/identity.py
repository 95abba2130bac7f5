"""What an output records of its model, and how every worker gets the same one."""

from dataclasses import replace
from typing import Any

from psc_core import ModelInfo, ModelSpec

_COMMIT_LENGTH = 40


def model_settings(info: ModelInfo) -> dict[str, Any]:
    """What an output records of its model among its settings."""
    settings = {"name": info.name, "revision": info.revision, "dtype": info.dtype}
    if info.chat_template:
        settings["chat_template"] = info.chat_template
    return settings


def model_content(info: ModelInfo) -> dict[str, Any]:
    """The hashes of a model in a folder. An output of format 1 has none."""
    return {"model_weights": info.weights, "model_files": info.files}


def pinned(spec: ModelSpec, info: ModelInfo) -> ModelSpec:
    """The spec with its dtype, commit and template fixed, so that all workers load one model."""
    spec = replace(spec, chat_template=info.chat_template)
    if spec.remote:
        return spec
    # An adapter's revision is a digest of its own and its base's, which the hub does not know.
    is_commit = len(info.revision) == _COMMIT_LENGTH
    return replace(spec, dtype=info.dtype, revision=info.revision if is_commit else spec.revision)
