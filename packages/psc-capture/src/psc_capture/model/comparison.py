"""Checks that a model in memory has the weights of one commit on the hub.

transformers does not keep the commit that it has loaded a model from, so only the weights can tell.
"""

from collections.abc import Iterator
from typing import Any

import torch
from safetensors import safe_open

from psc_capture.model.source import Source
from psc_core import PscError

_PLAIN_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
# Loading a weight in another of those precisions changes it by less than this.
_RELATIVE_ROUNDING = 2**-7
_ABSOLUTE_ROUNDING = 1e-7


def require_weights_of(source: Source, module: Any, blocks: str) -> None:
    """Raise unless a sample of the embedding and the blocks agrees with the source's cached files.

    `blocks` is the path of the module's list of blocks. Nothing is downloaded.
    """
    loaded = _loaded_samples(module, blocks)
    # A vision tower may have a weight of the same ending and shape, so one match is enough.
    has_match: dict[str, bool] = {}
    for ending, saved in _saved_samples(source, set(loaded)):
        if saved.dtype in _PLAIN_DTYPES and saved.shape == loaded[ending].shape:
            is_close = torch.allclose(
                loaded[ending], saved.float(), rtol=_RELATIVE_ROUNDING, atol=_ABSOLUTE_ROUNDING
            )
            has_match[ending] = has_match.get(ending, False) or is_close
    commit = f"{source.name} at {source.revision:.12}"
    if not has_match:
        raise PscError(
            f"Cannot tell whether this model is {commit}: the hub's cache has no safetensors of "
            "that commit to compare it with.\n"
            f"Say which it is, with name=ModelSpec(name={source.name!r}, revision=...)."
        )
    if not all(has_match.values()):
        raise PscError(
            f"This model has other weights than {commit}. One model's activations mean nothing to "
            f"another.\nLoad it with revision={source.revision!r}."
        )


def _loaded_samples(module: Any, blocks: str) -> dict[str, torch.Tensor]:
    """A sample of each weight that is neither quantised nor offloaded, by the end of its name.

    The start may differ in a file, which has `h.0.ln_1.bias` for `transformer.h.0.ln_1.bias`.
    """
    paths = {id(part): path for path, part in module.named_modules()}
    embedding = paths[id(module.get_input_embeddings())]
    samples = {}
    for path in (embedding, blocks):
        last_name = path.rpartition(".")[2]
        for ending, weight in module.get_submodule(path).named_parameters(prefix=last_name):
            is_plain = type(weight) is torch.nn.Parameter and weight.dtype in _PLAIN_DTYPES
            if is_plain and not weight.is_meta and weight.dim() > 0:
                samples[ending] = _sample(weight.detach(), weight.dim()).to("cpu", torch.float32)
    return samples


def _saved_samples(source: Source, endings: set[str]) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield a sample of each saved weight whose name has one of the endings, with that ending."""
    for path in source.local_weights():
        if path.suffix != ".safetensors":
            continue
        with safe_open(path, framework="pt") as file:
            for name in file.keys():  # noqa: SIM118  It is no mapping.
                words = name.split(".")
                endings_of_name = {".".join(words[start:]) for start in range(len(words))}
                for ending in endings_of_name & endings:
                    weight = file.get_slice(name)
                    yield ending, _sample(weight, len(weight.get_shape()))


def _sample(weight: Any, dimensions: int) -> torch.Tensor:
    """The first row of a matrix, or the whole of a vector."""
    return weight[:1] if dimensions > 1 else weight[:]
