"""A `Network` for any architecture that lets transformers' attention function be replaced."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from psc_capture.engine.attention import Attention, Scoring
from psc_capture.engine.network import Network, Pass, layer_windows
from psc_capture.tracing.layout import Layout, by_token
from psc_capture.tracing.passes import apply_patch
from psc_capture.tracing.prompts import Patch

_KNOWN_TENSORS = ("position_ids", "cache_position", "s_aux")
"""Any other tensor that a model hands to its attention may change the scores."""


class _DeepEnoughError(Exception):
    """Ends a pass whose later layers nobody reads."""


class OwnForward(Network):
    """The model's own forward pass, without a cache, in which each token is a row of its own.

    It raises ValueError if the model asks anything of attention that the engine does not do.
    """

    def __init__(self, model: Any, layout: Layout) -> None:
        self.device = model.device
        self._module = model._module
        self._layout = layout
        self._blocks = list(self._module.get_submodule(layout["blocks"]))
        self._attention_calls = 0
        config = self._module.config.get_text_config()
        self._windows = layer_windows(config)
        # In transformers 4, this implementation leaves a soft cap out.
        self._caps_scores = config._attn_implementation != "sdpa"
        configs: list[Any] = [getattr(part, "config", None) for part in self._module.modules()]
        self._configs = {
            id(config): config for config in configs if hasattr(config, "_attn_implementation")
        }

    def logits(self, inputs: Pass) -> torch.Tensor:
        with ExitStack() as changes:
            changes.enter_context(self._attending_by(inputs.attention))
            for depth, patch in inputs.patches.items():
                changes.enter_context(self._patch_hook(depth, patch))
            head = self._module.get_output_embeddings()
            keep_wanted = partial(_keep_rows, inputs.wanted)
            changes.enter_context(head.register_forward_pre_hook(keep_wanted))
            output = self._forward(inputs)
        self._require_attention_calls(len(self._blocks))
        return output.logits[:, 0]

    def streams(self, inputs: Pass, sites: list[int]) -> torch.Tensor:
        blocks = self._blocks[: max(1, (max(sites) + 1) // 2)]
        terms_of_blocks = self._layout["after_attention"] or [[]] * len(blocks)
        streams: dict[int, torch.Tensor] = {}
        added_by_attention: dict[int, list[torch.Tensor]] = {}

        def at_wanted(output: Any) -> torch.Tensor:
            return by_token(self._layout, output)[inputs.wanted, 0].flatten(1)

        def keep_input(block: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
            streams[0] = at_wanted(_first_of(arguments, keywords))

        def keep_term(layer: int, factor: float, part: Any, arguments: Any, output: Any) -> None:
            added_by_attention.setdefault(layer, []).append(factor * at_wanted(output))

        def keep_output(layer: int, block: Any, arguments: Any, output: Any) -> None:
            streams[2 * layer + 2] = at_wanted(output)
            if layer == len(blocks) - 1:
                raise _DeepEnoughError

        with suppress(_DeepEnoughError), ExitStack() as changes:
            changes.enter_context(self._attending_by(inputs.attention))
            for depth, patch in inputs.patches.items():  # Hooks run in order, so these come first.
                changes.enter_context(self._patch_hook(depth, patch))
            changes.enter_context(blocks[0].register_forward_pre_hook(keep_input, with_kwargs=True))
            for layer, block in enumerate(blocks):
                changes.enter_context(block.register_forward_hook(partial(keep_output, layer)))
                for term in terms_of_blocks[layer]:
                    if term["path"]:
                        hook = partial(keep_term, layer, term["factor"])
                        part = block.get_submodule(term["path"])
                        changes.enter_context(part.register_forward_hook(hook))
            self._forward(inputs)
        self._require_attention_calls(len(blocks))
        for layer, added in added_by_attention.items():
            factor = sum(term["factor"] for term in terms_of_blocks[layer] if not term["path"])
            streams[2 * layer + 1] = sum(added, start=factor * streams[2 * layer])
        return torch.stack([streams[site] for site in sites], dim=1)

    def _forward(self, inputs: Pass) -> Any:
        return self._module(
            input_ids=inputs.tokens[:, None],
            position_ids=inputs.positions[:, None],
            use_cache=False,
        )

    def _patch_hook(self, depth: int, patch: Patch) -> Any:
        def before(block: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
            stream = _first_of(arguments, keywords)
            apply_patch(patch, by_token(self._layout, stream), width=1)

        def after(block: Any, arguments: tuple[Any, ...], output: Any) -> None:
            apply_patch(patch, by_token(self._layout, output), width=1)

        if depth == 0:
            return self._blocks[0].register_forward_pre_hook(before, with_kwargs=True)
        return self._blocks[depth - 1].register_forward_hook(after)

    @contextmanager
    def _attending_by(self, attention: Attention) -> Iterator[None]:
        self._attention_calls = 0

        def attend(
            module: Any,
            query: torch.Tensor,
            key: torch.Tensor,
            value: torch.Tensor,
            attention_mask: torch.Tensor | None,
            **options: Any,
        ) -> tuple[torch.Tensor, None]:
            layer = self._attention_calls
            self._attention_calls += 1
            if attention_mask is not None or key.shape[2] != 1:
                raise ValueError("its attention has a mask or keys of its own")
            scoring = self._scoring(layer, query.shape[-1], options)
            output = attention(layer, query[:, :, 0], key[:, :, 0], value[:, :, 0], scoring)
            return output[:, None].contiguous(), None

        # transformers builds no mask for an implementation that it does not know.
        name = f"psc_{id(self)}"
        usual = [(config, config._attn_implementation) for config in self._configs.values()]
        ALL_ATTENTION_FUNCTIONS[name] = attend
        try:
            for config, _ in usual:
                config._attn_implementation_internal = name
            yield
        finally:
            for config, implementation in usual:
                config._attn_implementation_internal = implementation
            del ALL_ATTENTION_FUNCTIONS[name]

    def _require_attention_calls(self, layers: int) -> None:
        if self._attention_calls != layers:
            raise ValueError("not every layer calls transformers' attention function once")

    def _scoring(self, layer: int, width: int, options: dict[str, Any]) -> Scoring:
        for name, option in options.items():
            if isinstance(option, torch.Tensor) and name not in _KNOWN_TENSORS:
                raise ValueError(f"its attention takes {name}")
        # No short trial would show a wrong window, so the layer and the config must agree on it.
        if (options.get("sliding_window") or None) != self._windows[layer]:
            raise ValueError("its sliding window is in doubt")
        return Scoring(
            scale=options.get("scaling") or width**-0.5,
            window=self._windows[layer],
            softcap=options.get("softcap") if self._caps_scores else None,
            sinks=options.get("s_aux"),
        )


def _first_of(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return [*arguments, *keywords.values()][0]


def _keep_rows(rows: torch.Tensor, head: Any, arguments: tuple[torch.Tensor]) -> torch.Tensor:
    [stream] = arguments
    return stream.index_select(0, rows.to(stream.device))
