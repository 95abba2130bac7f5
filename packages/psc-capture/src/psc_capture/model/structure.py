"""Refuses a model whose residual stream psc cannot read and write."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from psc_capture.model.hosted.self_check import examine
from psc_capture.model.hosted.traces import Layout
from psc_core import PscError
from psc_core.kit import first_line


@dataclass(frozen=True)
class Structure:
    layout: Layout
    dtype: str
    cache_bytes: int
    """Of keys and values, for one token."""


def check_structure(
    name: str, module: Any, layers: int, tokens: list[int], run: Callable[..., Any]
) -> Structure:
    """Find the blocks in `module`, and have `run` do the self-check where the weights are."""
    blocks = _blocks_path(module, layers)
    # transformers 5 is renaming this argument.
    cache = (
        "cache" if "cache" in inspect.signature(module.forward).parameters else "past_key_values"
    )
    found: dict[str, Any] = {"fault": f"it has no list of {layers} blocks beside its embedding"}
    try:
        found = run(examine, blocks, cache, tokens) if blocks else found
    except (RuntimeError, ValueError, TypeError, AttributeError, LookupError) as error:
        found = {"fault": f"the self-check raised {type(error).__name__}: {first_line(error)}"}
    if "fault" in found:
        raise PscError(f"psc cannot study {name}: {found['fault']}.")
    return Structure(found["layout"], found["dtype"], found["bytes"])


def _blocks_path(module: Any, layers: int) -> str | None:
    """The list of blocks nearest to the token embedding, which rules out a vision tower."""
    modules = dict(module.named_modules())
    path = next(path for path, one in modules.items() if one is module.get_input_embeddings())
    while path:
        path = path.rpartition(".")[0]
        for inner, one in modules[path].named_modules(prefix=path):
            if isinstance(one, torch.nn.ModuleList) and len(one) == layers:
                return inner
    return None
