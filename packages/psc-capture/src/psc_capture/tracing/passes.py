"""Forward passes, through nnsight, that read or overwrite the residual stream.

nnsight runs the body of a `with model.trace(...)` apart from its function. So a value leaves it
through a list or a dict that was made before.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import nnsight
import torch

from psc_capture.tracing.layout import Layout, Scaled, blocks_of, by_token
from psc_capture.tracing.prompts import Patch, Patches
from psc_capture.tracing.tensors import padded, upload


def run_on_host(model: Any, backend: Any, function: Any, arguments: tuple[Any, ...]) -> Any:
    """Send `function(model, *arguments)` as one request. Only its result is sent back."""
    with model.session(backend=backend):
        result = nnsight.save([function(model, *arguments)])
    return result[0]


def read_streams(
    model: Any,
    layout: Layout,
    texts: list[list[int]],
    positions: list[list[int]],
    sites: list[int],
) -> torch.Tensor:
    """`[positions, sites, d_model]`, from one pass that ends at the deepest site asked for."""
    pairs = [(row, column) for row, columns in enumerate(positions) for column in columns]
    rows_and_columns = torch.tensor(pairs).T
    depth = max(1, (max(sites) + 1) // 2)
    blocks = blocks_of(model, layout)[:depth]
    # The stream after a block's attention is summed up from the block's input.
    needed = {*sites, *(site - 1 for site in sites if site % 2)}
    streams: dict[int, torch.Tensor] = {}

    def at_positions(output: Any) -> torch.Tensor:
        # Indexing copies, so nothing here keeps a whole batch alive.
        stream = by_token(layout, output)
        rows, columns = upload(rows_and_columns, stream.device)
        return stream[rows, columns].flatten(1)

    with torch.no_grad():
        with model.trace(input_ids=padded(texts), use_cache=False) as tracer:
            if 0 in needed:
                streams[0] = at_positions(blocks[0].input)
            for layer, block in enumerate(blocks):
                before = 2 * layer
                if layout["after_attention"] and before + 1 in needed:
                    terms = layout["after_attention"][layer]
                    streams[before + 1] = _sum_terms(block, terms, streams[before], at_positions)
                if before + 2 in needed:
                    streams[before + 2] = at_positions(block.output)
            if layout["may_stop_early"]:
                tracer.stop()
    device = streams[sites[0]].device
    return torch.stack([streams[site].to(device) for site in sites], dim=1).cpu()


def _sum_terms(
    block: Any,
    terms: list[Scaled],
    block_input: torch.Tensor,
    at_positions: Callable[[Any], torch.Tensor],
) -> torch.Tensor:
    """The stream after a block's attention, as the block itself would sum it.

    A block that runs attention and MLP in parallel never forms that sum, so it cannot be read.
    """
    summands = []
    for term in terms:
        values = at_positions(block.get(term["path"]).output) if term["path"] else block_input
        summands.append(term["factor"] * values)
    total = summands[0]
    for summand in summands[1:]:
        total = total + summand.to(total.device)
    return total


def overwrite(model: Any, layout: Layout, patches: Patches, width: int) -> None:
    """Apply the patches to a trace's first pass, which is of `width` tokens. Call it inside."""
    blocks = blocks_of(model, layout)
    for depth in sorted(patches):
        patch = patches[depth]
        if depth > 0:
            output = blocks[depth - 1].output
        elif layout["entry"]:
            output = model.get(layout["entry"]["path"]).output
            patch = {**patch, "values": patch["values"] / layout["entry"]["factor"]}
        else:
            output = blocks[0].input
        apply_patch(patch, by_token(layout, output), width)


def apply_patch(patch: Patch, stream: torch.Tensor, width: int) -> None:
    """Overwrite a stream `[rows, tokens, ...]`, in a pass that was given `width` tokens."""
    rows, columns, values = patch["rows"], patch["columns"], patch["values"]
    # Gemma 4's last layers make no keys or values, and so drop the tokens that need no logits.
    dropped = width - stream.shape[1]
    if dropped:
        remains = columns >= dropped
        rows, columns, values = rows[remains], columns[remains] - dropped, values[remains]
    rows = upload(rows, stream.device)
    columns = upload(columns, stream.device)
    values = upload(values, stream.device).to(stream)
    stream[rows, columns] = values.view(len(rows), *stream.shape[2:])


def forward(
    model: Any, layout: Layout, inputs: dict[str, Any], patches: Patches, last: int
) -> torch.Tensor:
    """`[rows, last, vocabulary]`: the logits at the `last` tokens of a patched pass."""
    logits: list[torch.Tensor] = []
    with model.trace(**inputs, **_logits_to_keep(layout, last)):
        overwrite(model, layout, patches, inputs["input_ids"].shape[1])
        logits.append(model.output.logits[:, -last:])
    return logits[0]


def _logits_to_keep(layout: Layout, count: int) -> dict[str, int]:
    return {"logits_to_keep": count} if layout["takes_logits_to_keep"] else {}


def unembed(model: Any, layout: Layout, vectors: torch.Tensor) -> torch.Tensor:
    """The logits for `[n, d_model]` vectors, through the model's own final norm and head."""
    rows = torch.arange(len(vectors))
    patch: Patch = {"rows": rows, "columns": torch.zeros_like(rows), "values": vectors}
    last_depth = len(blocks_of(model, layout))
    inputs = {"input_ids": torch.zeros(len(vectors), 1, dtype=torch.long), "use_cache": False}
    with torch.no_grad():
        logits = forward(model, layout, inputs, {last_depth: patch}, last=1)
    return logits[:, 0].float().cpu()
