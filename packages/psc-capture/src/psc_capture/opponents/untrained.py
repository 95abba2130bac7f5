"""The untrained opponent: several random models of the studied architecture, side by side."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from psc_capture.backends.runtime import Runtime
from psc_capture.backends.structure import Structure
from psc_capture.backends.tracer import NnsightTracer
from psc_capture.model.files import context_of, stream_width
from psc_capture.model.weights import OpenedModel, local_envoy
from psc_capture.opponents.capped_config import capped_config, llama_config
from psc_capture.opponents.windows import Windows
from psc_core import Example, ModelInfo, ModelSpec, PscError, block_sites, internal, kit

_MAX_BLOCK_PARAMETERS = 250_000_000
"""A configuration with more in its blocks has sizes that the caps do not know."""
_TRIAL_TOKENS = range(3, 15)


class Untrained:
    """Random models that read the store's own tokens. Their streams are joined at each layer."""

    def __init__(self, config: Any, label: str, spec: ModelSpec) -> None:
        """`label` says in the name what the architecture is."""
        shape = internal.UntrainedShape(config.num_hidden_layers, config.hidden_size)
        name = f"untrained {label} ({shape.seeds} seeds, {shape.layers} layers of {shape.width:,})"
        local = ModelSpec(
            name=name, device=spec.device, batch_size=spec.batch_size, plain=spec.plain
        )
        runtimes = [_RandomRuntime(local, config, seed=0)]
        for seed in range(1, shape.seeds):
            runtimes.append(_RandomRuntime(local, config, seed, runtimes[0].structure))
        self._tracers = [NnsightTracer(runtime) for runtime in runtimes]
        self._context = context_of(config)
        self.parameters = sum(runtime.opened.parameters for runtime in runtimes)
        self.sites = block_sites(shape.layers)[1:]
        self.info = ModelInfo(
            name=name,
            revision=kit.digest(config.to_dict(), shape.seeds),
            layers=shape.layers,
            d_model=shape.seeds * stream_width(config),
            dtype="float32",
        )

    def streams(self, examples: Sequence[Example]) -> kit.Floats:
        """`[examples, sites, seeds * width]` at each boundary."""
        windows = Windows(self._context)
        for example in examples:
            windows.add(example.seen_tokens)
        streams = [
            tracer.streams(windows.sequences, windows.positions, self.sites)
            for tracer in self._tracers
        ]
        return np.concatenate(streams, axis=2)


def build_untrained(
    studied: ModelInfo, config: Any | None, vocabulary: int, spec: ModelSpec
) -> Untrained:
    """Return the opponent for a text model's `config`, or a Llama if that is None or will not do.

    `vocabulary` is one more than the highest token that it will read.
    """
    if config is not None:
        try:
            capped = capped_config(config, vocabulary)
            _require_small(capped)
            return Untrained(capped, config.model_type, spec)
        except Exception as error:  # Any architecture's own code, on sizes that it may not take.
            if internal.is_out_of_memory(error.__cause__ or error):
                raise
            kit.note(
                f"psc cannot make a small {config.model_type} ({kit.first_line(error)}), so the "
                "untrained opponent is a Llama."
            )
    label = "Llama, in place of the studied architecture"
    return Untrained(llama_config(studied, vocabulary), label, spec)


def _require_small(config: Any) -> None:
    with torch.device("meta"):
        outline = AutoModelForCausalLM.from_config(copy.deepcopy(config))
    parameters = outline.num_parameters(exclude_embeddings=True)
    parameters -= outline.get_output_embeddings().weight.numel()
    if parameters > _MAX_BLOCK_PARAMETERS:
        raise PscError(f"it would still have {parameters:,} parameters")


class _RandomRuntime(Runtime):
    """A runtime whose model has random weights, and neither files nor a tokeniser.

    Models of one configuration may share the `structure` that the first of them has found.
    """

    def __init__(
        self, spec: ModelSpec, config: Any, seed: int, structure: Structure | None = None
    ) -> None:
        self.spec = spec
        shape = config.num_hidden_layers, stream_width(config)
        self.info = ModelInfo(
            name=spec.name, revision=str(seed), layers=shape[0], d_model=shape[1], dtype="float32"
        )
        module = _random_model(config, seed).to(kit.find_device(torch, spec.device))
        self.opened = OpenedModel(local_envoy(module), config.vocab_size, module.num_parameters())
        tokens = [token % config.vocab_size for token in _TRIAL_TOKENS]
        self.structure = structure or Structure(spec, module, shape, tokens, self.run)

    def require_fit(self, length: int) -> None:
        """Every window fits."""


def _random_model(config: Any, seed: int) -> Any:
    """A model as transformers initialises it, drawn on the CPU so that it is the same anywhere."""
    with torch.random.fork_rng(devices=[]):
        # A plain small seed might be the very one that an untrained subject was made with.
        torch.default_generator.manual_seed(kit.derive_seed("untrained opponent", seed))
        return AutoModelForCausalLM.from_config(copy.deepcopy(config), dtype=torch.float32)
