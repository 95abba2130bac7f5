"""Reads and writes the residual stream through nnsight."""

from __future__ import annotations

from typing import Any, TypedDict

import nnsight
import torch


class Layout(TypedDict):
    """Where a model keeps its residual stream."""

    blocks: str
    """The path of the list of blocks."""
    attention: list[str]
    """For each block, the child whose output is added to the stream as attention's contribution."""
    tuples: bool
    """Whether a block returns a tuple that starts with the stream, or the stream itself."""
    cache: str
    """The name of the forward pass's argument for the key-value cache."""


Patches = dict[int, tuple[torch.Tensor, torch.Tensor, torch.Tensor]]
"""By depth (0 before the first block, n after the nth): rows, columns and `[n, d_model]` values."""


def run_on_host(model: Any, backend: Any, function: Any, arguments: tuple[Any, ...]) -> Any:
    """`function(model, *arguments)` as one request. Only its result is sent back."""
    with model.session(backend=backend):
        result = nnsight.save([function(model, *arguments)])
    return result[0]


def stream_of(output: Any) -> torch.Tensor:
    # Never a bare `output[0]`: on a tensor that would pick the batch's first row.
    return output[0] if isinstance(output, tuple) else output


def padded(sequences: list[list[int]]) -> torch.Tensor:
    """Padded on the right, which needs no mask: a causal model cannot see what comes later."""
    width = max(map(len, sequences))
    return torch.tensor([tokens + tokens[-1:] * (width - len(tokens)) for tokens in sequences])


def read_streams(
    model: Any,
    layout: Layout,
    sequences: list[list[int]],
    positions: list[list[int]],
    sites: list[int],
) -> torch.Tensor:
    """`[positions, sites, d_model]`, from one pass that ends at the deepest site asked for."""
    rows = [row for row, places in enumerate(positions) for _ in places]
    columns = [place for places in positions for place in places]
    blocks = list(model.get(layout["blocks"]))[: (max(sites) + 1) // 2 or 1]
    kept: list[torch.Tensor] = []
    with torch.no_grad():
        with model.trace(input_ids=padded(sequences), use_cache=False) as tracer:
            # Indexing by lists copies, so nothing here keeps a whole batch alive.
            kept.append(blocks[0].input[rows, columns].cpu())
            for block, attention in zip(blocks, layout["attention"], strict=False):
                # The sum that a block forms itself. One that runs attention and MLP in parallel
                # never forms it, so there is no tensor to read instead.
                added = stream_of(block.get(attention).output)[rows, columns].cpu()
                kept.append(kept[-1] + added)
                kept.append(stream_of(block.output)[rows, columns].cpu())
            tracer.stop()
    return torch.stack([kept[site] for site in sites], dim=1)


def forward(model: Any, layout: Layout, inputs: dict[str, Any], patches: Patches, last: int) -> Any:
    """A pass with the stream overwritten. Returns `[rows, last, vocabulary]` logits, if any."""
    if last and not patches:
        return model(**inputs, logits_to_keep=last).logits[:, -last:]
    blocks = list(model.get(layout["blocks"]))
    logits: list[torch.Tensor] = []
    with model.trace(**inputs, logits_to_keep=last or 1) as tracer:
        for depth in range(len(blocks) + 1):
            stream = stream_of(blocks[depth - 1].output) if depth else blocks[0].input
            if depth in patches:
                rows, columns, values = patches[depth]
                stream[rows, columns] = values.to(stream)
        if not last:
            tracer.stop()
        logits.append(model.output.logits[:, -last:])
    return logits[0] if last else None


def unembed(model: Any, layout: Layout, vectors: torch.Tensor) -> torch.Tensor:
    """Skips every block, so that the model's own final norm, head and soft cap do the work."""
    blocks = list(model.get(layout["blocks"]))
    logits: list[torch.Tensor] = []
    with torch.no_grad():
        with model.trace(input_ids=torch.zeros(len(vectors), 1, dtype=torch.long), use_cache=False):
            stream = vectors[:, None].to(blocks[0].input)
            for block in blocks:
                block.skip((stream,) if layout["tuples"] else stream)
            logits.append(model.output.logits[:, -1].float().cpu())
    return logits[0]
