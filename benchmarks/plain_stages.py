"""Each stage as a researcher would first write it, on transformers and torch hooks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch

from psc_core import TokenizedDocument

SAMPLING = {"do_sample": True, "temperature": 0.3, "top_k": 50, "top_p": 1.0}


@torch.no_grad()
def generate(
    model: Any,
    prompts: Sequence[Sequence[int]],
    batch_size: int,
    tokens: int,
    streams: np.ndarray | None = None,
    fixed_length: bool = False,
) -> int:
    """Return how many tokens were written. `streams` is `[prompts, layers + 1, d_model]`."""
    end_token = np.ravel(model.generation_config.eos_token_id)[0].item()
    written = 0
    for start in range(0, len(prompts), batch_size):
        batch = slice(start, start + batch_size)
        rows = prompts[batch]
        width = max(map(len, rows))
        ids = torch.tensor([[end_token] * (width - len(row)) + list(row) for row in rows])
        mask = torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in rows])
        with nullcontext() if streams is None else _transplanting(model, streams[batch]):
            output = model.generate(
                ids.to(model.device),
                attention_mask=mask.to(model.device),
                max_new_tokens=tokens,
                min_new_tokens=tokens if fixed_length else 0,
                pad_token_id=end_token,
                **SAMPLING,
            )
        written += int((output[:, width:] != end_token).sum())
    return written


@contextmanager
def _transplanting(model: Any, streams: np.ndarray) -> Iterator[None]:
    """Overwrite the prompts' last token at the input of each block and of the final norm."""

    def overwrite(depth: int, module: Any, inputs: tuple[torch.Tensor, ...]) -> None:
        hidden = inputs[0]
        if hidden.shape[1] > 1:  # Only in the prefill.
            hidden[:, -1] = torch.from_numpy(streams[:, depth]).to(hidden)

    with ExitStack() as hooks:
        for depth, module in enumerate([*model.model.layers, model.model.norm]):
            hooks.enter_context(module.register_forward_pre_hook(partial(overwrite, depth)))
        yield


@torch.no_grad()
def capture(model: Any, documents: Sequence[TokenizedDocument]) -> list[torch.Tensor]:
    """Return `[boundaries, sites, d_model]` for each document, from a pass over it alone."""
    contributions: list[torch.Tensor] = []
    positions: list[int] = []

    def keep(module: Any, inputs: Any, output: Any) -> None:
        contribution = output[0] if isinstance(output, tuple) else output
        contributions.append(contribution[0, positions].cpu())

    writers = [model.model.embed_tokens]
    for block in model.model.layers:
        writers += [block.self_attn, block.mlp]
    streams = []
    with ExitStack() as hooks:
        for module in writers:
            hooks.enter_context(module.register_forward_hook(keep))
        for document in documents:
            contributions.clear()
            positions = _positions(document)
            model(torch.tensor([document.tokens], device=model.device))
            streams.append(torch.stack(contributions, 1).cumsum(1))
    return streams


def _positions(document: TokenizedDocument) -> list[int]:
    """Return the boundaries that a store keeps, with the one before a unit that was cut off."""
    boundaries = [*document.boundaries, document.cut_unit]
    return [boundary.position for boundary in boundaries if boundary]


def needed_tokens(documents: Sequence[TokenizedDocument]) -> list[list[int]]:
    """Return the tokens of each document up to its last boundary."""
    return [
        document.tokens[: _positions(document)[-1] + 1]
        for document in documents
        if _positions(document)
    ]


@torch.no_grad()
def bare_forward(model: Any, documents: Sequence[TokenizedDocument], batch_tokens: int) -> None:
    """Run the needed tokens in length-sorted batches, with no head and nothing kept."""
    waiting = sorted(needed_tokens(documents), key=len, reverse=True)
    while waiting:
        width = len(waiting[0])
        size = max(1, batch_tokens // width)
        batch = [row + [0] * (width - len(row)) for row in waiting[:size]]
        del waiting[:size]
        output = model.model(torch.tensor(batch, device=model.device), use_cache=False)
        output.last_hidden_state[0, 0, 0].item()  # Waits for a GPU.
