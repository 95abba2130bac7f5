"""Finds by trial passes what psc can do with a model, and refuses what would go wrong."""

import inspect
from collections.abc import Callable
from functools import cached_property
from itertools import cycle, islice
from typing import Any, TypeVar

import torch

from psc_capture.engine.fast_check import check_fast_reading, check_fast_writing
from psc_capture.engine.fused_llama import is_fusable
from psc_capture.engine.network import NetworkName, has_hooks
from psc_capture.engine.self_check import WritingReport, check_plain_writing, check_unembedding
from psc_capture.tracing.discovery import TRIAL_TOKENS, Discovery, Hints, discover
from psc_capture.tracing.layout import Layout
from psc_core import ModelSpec, PscError
from psc_core.internal import is_out_of_memory
from psc_core.kit import first_line, note

_STATELESS_LAYER_TYPES = ("attention", "mlp", "moe", "dense", "sparse")
"""Parts of the names in `layer_types` that stand for a layer without a running state."""

T = TypeVar("T")


class Structure:
    """A model's layout, and the results of its self-checks, each made when it is first needed.

    `shape` is the depth and width that its configuration states, and `tokens` are any ordinary
    text. `run` calls a function of `tracing` or `engine` where the weights are.
    """

    def __init__(
        self,
        spec: ModelSpec,
        module: Any,
        shape: tuple[int, int],
        tokens: list[int],
        run: Callable[..., Any],
    ) -> None:
        self._spec = spec
        self._module = module
        self._config = module.config.get_text_config()
        self._layers, width = shape
        self._tokens = list(islice(cycle(tokens), TRIAL_TOKENS))
        self._run = run
        self._may_use_fast_paths = not (spec.remote or spec.plain)

        discovery = self._discover(width)
        self.dtype = discovery["dtype"]
        self._checking_layout = discovery["layout"]
        """Without shortcuts: a self-check makes several traces in one request."""
        self.layout: Layout = {**discovery["layout"], "may_stop_early": True}

        self.remarks: list[str] = []
        """How the model differs from a plain transformer, as far as it has been checked."""
        if not self.layout["after_attention"]:
            self._remark(
                "its blocks do not split into attention and an MLP, so only the stream between "
                "blocks is read"
            )
        streams = width // self._config.hidden_size
        if streams > 1:
            self._remark(f"it has {streams} streams, which are read and transplanted as one")

    def _discover(self, width: int) -> Discovery:
        blocks = find_blocks(self._module, self._layers)
        if not blocks:
            raise self._refusal(f"it has no list of {self._layers} blocks beside its embedding")
        discovery = self._check(discover, _hints(self._module, blocks), self._tokens)
        if isinstance(discovery, str):
            raise self._refusal(discovery)
        if discovery["width"] != width:
            raise self._refusal(f"its stream has {discovery['width']} values, not {width}")
        return discovery

    def _check(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run a check, in which any exception of the model's is a reason to refuse it."""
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
    def _can_unembed(self) -> bool:
        return self._check(check_unembedding, self._checking_layout, self._tokens)

    def require_unembedding(self) -> None:
        if not self._can_unembed:
            raise self._refusal(
                "its logits do not follow from its last block alone, so it has no logit lens"
            )

    @cached_property
    def _checked_reading_network(self) -> NetworkName | None:
        networks = self._candidate_networks()
        return self._check(check_fast_reading, self._checking_layout, self._tokens, networks)

    @property
    def reading_network(self) -> NetworkName | None:
        """What can read the stream without running a shared opening twice, if anything can."""
        networks = self._candidate_networks()
        if not networks:
            return None
        network = self._checked_reading_network
        return network if network in networks else None

    def _candidate_networks(self) -> list[NetworkName]:
        """What may make the fast way's passes, the best first."""
        if not self._may_use_fast_paths or self._has_running_state or has_hooks(self._module):
            return []
        return ["fused", "own"] if is_fusable(self._module) else ["own"]

    @cached_property
    def _writing(self) -> WritingReport:
        networks = self._candidate_networks()
        if networks:
            report = self._check(check_fast_writing, self._checking_layout, self._tokens, networks)
            if report:
                return report
        return self._check(check_plain_writing, self._checking_layout, self._tokens)

    @property
    def network(self) -> NetworkName | None:
        """What makes the passes, if the model writes the fast way."""
        network = self._writing["network"]
        return network if network in self._candidate_networks() else None

    @property
    def allows_padding(self) -> bool:
        """Whether prompts of different lengths may share a batch of the plain way."""
        return self._writing["way"] == "padded"

    @property
    def cache_bytes(self) -> int:
        """The size of one token in the cache. If unmeasured, as if every head were cached."""
        itemsize = getattr(torch, self.dtype).itemsize
        estimate = 2 * self._layers * self._config.hidden_size * itemsize
        return self._writing["cache_bytes"] or estimate

    def require_writing(self, with_transplants: bool) -> None:
        if not self._writing["way"]:
            raise self._refusal(
                "it can be captured, but its own generate disagrees with a plain pass"
            )
        if with_transplants:
            self._require_transplants()

    def _require_transplants(self) -> None:
        if not self._writing["takes_transplants"]:
            raise self._refusal(
                "it can be captured, but a transplant does not give the original logits"
            )
        if self._spec.remote is True and not self.layout["entry"]:
            raise self._refusal(
                "on NDIF its first block's input cannot be overwritten. Run it locally"
            )
        if self._has_running_state:
            self._remark(
                "some layers keep a running state, which takes a transplant in as one token, and "
                "holds none of the original context"
            )
        if self._writing["reads_carrier_token"]:
            self._remark(
                "its layers also read the token itself, so that of the carrier still counts after "
                "a transplant"
            )

    @cached_property
    def _has_running_state(self) -> bool:
        if getattr(self._module, "_is_stateful", False):
            return True
        for layer_type in getattr(self._config, "layer_types", None) or ():
            is_stateless = any(part in layer_type for part in _STATELESS_LAYER_TYPES)
            if "linear" in layer_type or not is_stateless:
                return True
        blocks = self._module.get_submodule(self.layout["blocks"])
        return any(isinstance(part, torch.nn.Conv1d) for part in blocks.modules())


def _forward_takes(module: Any, argument: str) -> bool:
    return argument in inspect.signature(module.forward).parameters


def _hints(module: Any, blocks: str) -> Hints:
    paths = {id(part): path for path, part in module.named_modules()}
    parent = module.get_submodule(blocks.rpartition(".")[0])
    siblings = [part for part in parent.children() if not isinstance(part, torch.nn.ModuleList)]
    config = module.config.get_text_config()
    caps = [getattr(config, name, None) for name in ("final_logit_softcapping", "logits_soft_cap")]
    return {
        "blocks": blocks,
        "entries": [paths[id(part)] for part in (module.get_input_embeddings(), *siblings)],
        "head": paths.get(id(module.get_output_embeddings())),
        "logit_cap": caps[0] or caps[1] or None,
        "takes_logits_to_keep": _forward_takes(module, "logits_to_keep"),
    }


def find_blocks(module: Any, layers: int) -> str | None:
    """The path of the list of blocks nearest to the token embedding, and so of no vision tower."""
    parts = dict(module.named_modules())
    embedding = module.get_input_embeddings()
    ancestor = next(path for path, part in parts.items() if part is embedding)
    while ancestor:
        ancestor = ancestor.rpartition(".")[0]
        for path, part in parts[ancestor].named_modules(prefix=ancestor):
            if isinstance(part, torch.nn.ModuleList) and len(part) == layers:
                return path
    return None
