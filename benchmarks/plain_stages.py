"""Each stage as a researcher would first write it, on transformers and torch hooks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from psc_core import Boundary, TokenizedDocument

SAMPLING = {"do_sample": True, "temperature": 0.3, "top_k": 50, "top_p": 1.0}


@torch.no_grad()
def generate(
    model: Any,
    prompts: Sequence[Sequence[int]],
    batch_size: int,
    tokens: int,
    streams: np.ndarray | None = None,
    fixed: bool = False,
) -> int:
    """How many tokens it wrote. `streams` are `[prompts, layers + 1, d_model]`, to transplant."""
    written, end = 0, np.ravel(model.generation_config.eos_token_id)[0].item()
    for start in range(0, len(prompts), batch_size):
        rows = prompts[start : start + batch_size]
        width = max(map(len, rows))
        ids = torch.tensor([[end] * (width - len(row)) + list(row) for row in rows])
        mask = torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in rows])
        with _transplanting(model, None if streams is None else streams[start:][:batch_size]):
            output = model.generate(
                ids.to(model.device),
                attention_mask=mask.to(model.device),
                max_new_tokens=tokens,
                min_new_tokens=tokens * fixed,
                pad_token_id=end,
                **SAMPLING,
            )
        written += int((output[:, width:] != end).sum())
    return written


@contextmanager
def _transplanting(model: Any, streams: np.ndarray | None) -> Iterator[None]:
    def overwrite(hidden: torch.Tensor, depth: int) -> None:
        if streams is not None and hidden.shape[1] > 1:  # Only in the prefill.
            hidden[:, -1] = torch.from_numpy(streams[:, depth]).to(hidden)

    with ExitStack() as hooks:
        readers = [*model.model.layers, model.model.norm] if streams is not None else []
        for depth, module in enumerate(readers):
            hook = module.register_forward_pre_hook(lambda _, x, d=depth: overwrite(x[0], d))
            hooks.enter_context(hook)
        yield


@torch.no_grad()
def capture(model: Any, documents: Sequence[TokenizedDocument]) -> list[torch.Tensor]:
    """`[boundaries, sites, d_model]` for each document, from a pass over it alone."""
    kept: list[torch.Tensor] = []
    found: list[torch.Tensor] = []
    boundaries: list[Boundary] = []

    def keep(module: Any, inputs: Any, output: Any) -> None:
        stream = output[0] if isinstance(output, tuple) else output
        kept.append(stream[0, [one.position for one in boundaries]].cpu())

    parts = [part for block in model.model.layers for part in (block.self_attn, block.mlp)]
    with ExitStack() as hooks:
        for module in (model.model.embed_tokens, *parts):
            hooks.enter_context(module.register_forward_hook(keep))
        for document in documents:
            kept, boundaries = [], document.boundaries
            model(torch.tensor([document.tokens], device=model.device))
            found.append(torch.stack(kept, 1).cumsum(1))
    return found


@torch.no_grad()
def bare_forward(model: Any, documents: Sequence[TokenizedDocument], tokens: int) -> None:
    """Length-sorted batches up to each last boundary, with no head and nothing kept."""
    rows = [one.tokens[: one.boundaries[-1].position + 1] for one in documents if one.boundaries]
    rows.sort(key=len, reverse=True)
    while rows:
        width = len(rows[0])
        size = max(1, tokens // width)
        batch, rows = [row + [0] * (width - len(row)) for row in rows[:size]], rows[size:]
        output = model.model(torch.tensor(batch, device=model.device), use_cache=False)
        output.last_hidden_state[0, 0, 0].item()  # Waits for a GPU.
