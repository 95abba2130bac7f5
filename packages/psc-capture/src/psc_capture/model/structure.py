"""What psc can do with a model, from watching it run. It refuses only what would be wrong."""

import inspect
from collections.abc import Callable
from functools import cached_property
from itertools import cycle, islice
from typing import Any

import torch

from psc_capture.model.hosted.layout import TOKENS, examine
from psc_capture.model.hosted.self_check import check_unembedding, check_writing
from psc_capture.model.hosted.strips import gains
from psc_capture.model.hosted.traces import Layout
from psc_core import ModelSpec, PscError
from psc_core.kit import first_line, is_out_of_memory, note

_ATTENDING = ("attention", "mlp", "moe", "dense", "sparse")
"""Parts of the names in `layer_types` that stand for a layer without a running state."""


class Structure:
    """`run` calls a function of `hosted` where the model is."""

    def __init__(
        self,
        spec: ModelSpec,
        module: Any,
        shape: tuple[int, int],
        tokens: list[int],
        run: Callable[..., Any],
    ) -> None:
        self._spec, self._module, self._run = spec, module, run
        self._tokens, (self._layers, width) = list(islice(cycle(tokens), TOKENS)), shape
        if not (blocks := find_blocks(module, self._layers)):
            raise self._refusal(f"it has no list of {self._layers} blocks beside its embedding")
        found = self._checked(examine, _hints(module, blocks), self._tokens)
        if "fault" in found or found["width"] != width:
            raise self._refusal(
                found.get("fault") or f"its stream has {found['width']} values, not {width}"
            )
        self._checking: Layout = found["layout"]
        on_cpu = not (spec.remote or spec.plain) and module.device.type == "cpu"
        strips = on_cpu and found["dtype"] == "bfloat16" and gains()
        self.layout: Layout = found["layout"] | {"stops": True, "strips": strips}
        self.dtype: str = found["dtype"]
        self._config = module.config.get_text_config()
        self.remarks: list[str] = []
        """How it differs from a plain transformer, as far as it has been checked."""
        if not self.layout["attention"]:
            self._remark(
                "its blocks do not split into attention and an MLP, so only the stream between "
                "blocks is read"
            )
        if (count := width // self._config.hidden_size) > 1:
            self._remark(f"it has {count} streams, which are read and transplanted as one")

    def _checked(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        try:
            return self._run(function, *arguments)
        except PscError:
            raise
        except Exception as error:  # Any model's own code, on input that it may not take.
            if is_out_of_memory(error):
                raise PscError(
                    f"Out of memory on a few tokens of {self._spec.name}: {first_line(error)}\n"
                    "Try --dtype bfloat16, a lower --max-memory, more GPUs, or --remote."
                ) from error
            raise self._refusal(
                f"a plain pass raised {type(error).__name__}: {first_line(error)}"
            ) from error

    def _refusal(self, fault: str) -> PscError:
        return PscError(f"psc cannot study {self._spec.name}: {fault.rstrip('.')}.")

    def _remark(self, remark: str) -> None:
        if remark not in self.remarks:
            self.remarks.append(remark)
            note(f"Of {self._spec.name}: {remark}.")

    @cached_property
    def _writing(self) -> dict[str, Any]:
        fast = not (self._spec.remote or self._spec.plain)
        return self._checked(
            check_writing, self._checking, self._tokens, self._argument if fast else None
        )

    @property
    def _argument(self) -> str:
        """transformers 5 is renaming it."""
        return (
            "cache"
            if "cache" in inspect.signature(self._module.forward).parameters
            else "past_key_values"
        )

    @property
    def cache(self) -> str | None:
        """The forward pass's argument for the cache, if the model writes the fast way."""
        return self._argument if self._writing["writes"] == "fast" else None

    @property
    def pads(self) -> bool:
        """Whether prompts of different lengths may share a batch."""
        return self._writing["writes"] != "unpadded"

    @property
    def cache_bytes(self) -> int:
        """For one token. Where it could not be measured, as if every head were cached."""
        size = 2 * self._layers * self._config.hidden_size * getattr(torch, self.dtype).itemsize
        return self._writing["bytes"] or size

    @cached_property
    def _unembeds(self) -> bool:
        return self._checked(check_unembedding, self._checking, self._tokens)["decides"]

    def require_unembedding(self) -> None:
        if not self._unembeds:
            raise self._refusal(
                "its logits do not follow from its last block alone, so it has no logit lens"
            )

    def require_writing(self, transplants: bool) -> None:
        if not self._writing["writes"]:
            raise self._refusal(
                "it can be captured, but its own generate disagrees with a plain pass"
            )
        if not transplants:
            return
        if not self._writing["transplants"]:
            raise self._refusal(
                "it can be captured, but a transplant does not give the original logits"
            )
        if self._spec.remote is True and not self.layout["entry"]:
            raise self._refusal(
                "on NDIF its first block's input cannot be overwritten. Run it locally"
            )
        if self._has_state:
            self._remark(
                "some layers keep a running state, which takes a transplant in as one token, and "
                "holds none of the original context"
            )
        if self._writing["leaks"]:
            self._remark(
                "its layers also read the token itself, so that of the carrier still counts after "
                "a transplant"
            )

    @property
    def _has_state(self) -> bool:
        kinds = getattr(self._config, "layer_types", None) or ()
        linear = any(
            "linear" in one or not any(part in one for part in _ATTENDING) for one in kinds
        )
        inside = self._module.get_submodule(self.layout["blocks"]).modules()
        stateful = getattr(self._module, "_is_stateful", False)
        return linear or stateful or any(isinstance(one, torch.nn.Conv1d) for one in inside)


def _hints(module: Any, blocks: str) -> dict[str, Any]:
    paths = {id(one): path for path, one in module.named_modules()}
    holder = module.get_submodule(blocks.rpartition(".")[0])
    beside = [one for one in holder.children() if not isinstance(one, torch.nn.ModuleList)]
    config = module.config.get_text_config()
    caps = (getattr(config, key, None) for key in ("final_logit_softcapping", "logits_soft_cap"))
    return {
        "blocks": blocks,
        "entries": [paths[id(one)] for one in (module.get_input_embeddings(), *beside)],
        "head": paths.get(id(module.get_output_embeddings())),
        "cap": next(filter(None, caps), None),
        "trims": "logits_to_keep" in inspect.signature(module.forward).parameters,
    }


def find_blocks(module: Any, layers: int) -> str | None:
    """The list of blocks nearest to the token embedding, which rules out a vision tower."""
    modules = dict(module.named_modules())
    path = next(path for path, one in modules.items() if one is module.get_input_embeddings())
    while path:
        path = path.rpartition(".")[0]
        for inner, one in modules[path].named_modules(prefix=path):
            if isinstance(one, torch.nn.ModuleList) and len(one) == layers:
                return inner
    return None
