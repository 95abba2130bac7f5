"""Reads and writes the residual stream through nnsight."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any, TypedDict

import nnsight
import torch

from psc_capture.model.hosted.strips import InStrips


class Layout(TypedDict):
    """Where a model keeps its residual stream. Modules are known by their paths."""

    blocks: str
    """The list of blocks."""
    axes: tuple[int, int]
    """The stream's axes for the row and the token. The others hold its values."""
    attention: list[list[tuple[str, float]]] | None
    """For each block, the children whose outputs, times factors, sum to the stream after attention.
    The name "" is the block's input. None if the blocks do not split so."""
    entry: tuple[str, float] | None
    """A module whose output, times a factor, is the first block's input."""
    head: tuple[str, float, float | None] | None
    """A module whose output, times a factor and under a soft cap, is the logits."""
    trims: bool
    """Whether the forward pass takes `logits_to_keep`."""
    stops: bool
    """Whether a trace may end early. In NDIF's sandbox, that spoils its request's later ones."""
    strips: bool
    """Whether attention over many tokens may take the fast path of `strips`."""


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


def upload(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Without waiting for the device's work. MPS might read the values after they have gone."""
    return values.to(device, non_blocking=device.type not in ("cpu", "mps"))


def attention(layout: Layout) -> Any:
    return InStrips() if layout["strips"] else nullcontext()


def by_token(layout: Layout, output: Any) -> torch.Tensor:
    """A view `[rows, tokens, ...]` of a stream. Gemma 3n has four for each token."""
    return stream_of(output).movedim(layout["axes"], (0, 1))


def read_streams(
    model: Any,
    layout: Layout,
    sequences: list[list[int]],
    positions: list[list[int]],
    sites: list[int],
) -> torch.Tensor:
    """`[positions, sites, d_model]`, from one pass that ends at the deepest site asked for."""
    asked = torch.tensor([(row, place) for row, own in enumerate(positions) for place in own]).T
    blocks = list(model.get(layout["blocks"]))[: (max(sites) + 1) // 2 or 1]
    needed, kept = {*sites, *(site - 1 for site in sites if site % 2)}, {}

    def taken(output: Any) -> torch.Tensor:
        # Indexing copies, so nothing here keeps a whole batch alive.
        stream = by_token(layout, output)
        rows, columns = upload(asked, stream.device)
        return stream[rows, columns].flatten(1)

    with torch.no_grad(), attention(layout):
        with model.trace(input_ids=padded(sequences), use_cache=False) as tracer:
            if 0 in needed:
                kept[0] = taken(blocks[0].input)
            for layer, block in enumerate(blocks):
                if layout["attention"] and 2 * layer + 1 in needed:
                    # The sum that a block forms itself. One that runs attention and MLP in
                    # parallel never forms it, so there is no tensor to read instead.
                    terms = []
                    for name, factor in layout["attention"][layer]:
                        terms.append(
                            factor * (taken(block.get(name).output) if name else kept[2 * layer])
                        )
                    kept[2 * layer + 1] = sum(
                        (one.to(terms[0].device) for one in terms[1:]), terms[0]
                    )
                if 2 * layer + 2 in needed:
                    kept[2 * layer + 2] = taken(block.output)
            if layout["stops"]:
                tracer.stop()
    return torch.stack([kept[site].to(kept[sites[0]].device) for site in sites], dim=1).cpu()


def overwrite(model: Any, layout: Layout, patches: Patches, width: int) -> None:
    """Call it inside a trace. It acts on the first pass, which is of `width` tokens."""
    blocks = list(model.get(layout["blocks"]))
    for depth in sorted(patches):
        rows, columns, values = patches[depth]
        if depth:
            output = blocks[depth - 1].output
        elif layout["entry"]:
            output, values = model.get(layout["entry"][0]).output, values / layout["entry"][1]
        else:
            output = blocks[0].input
        stream = by_token(layout, output)
        # Gemma 4's last layers make no keys or values, and so drop the tokens that need no logits.
        if dropped := width - stream.shape[1]:
            left = columns >= dropped
            rows, columns, values = rows[left], columns[left] - dropped, values[left]
        rows, columns, values = (upload(one, stream.device) for one in (rows, columns, values))
        stream[rows, columns] = values.to(stream).view(len(rows), *stream.shape[2:])


def forward(model: Any, layout: Layout, inputs: dict[str, Any], patches: Patches, last: int) -> Any:
    """A pass with the stream overwritten. Returns `[rows, last, vocabulary]` logits, if any."""
    logits: list[torch.Tensor] = []
    trimmed = {"logits_to_keep": last or 1} if layout["trims"] else {}
    with model.trace(**inputs, **trimmed) as tracer:
        overwrite(model, layout, patches, inputs["input_ids"].shape[1])
        if not last:
            list(model.get(layout["blocks"]))[-1].output  # noqa: B018  Waits for it.
            tracer.stop()
        logits.append(model.output.logits[:, -last:])
    return logits[0] if last else None


def unembed(model: Any, layout: Layout, vectors: torch.Tensor) -> torch.Tensor:
    """In place of the last block's output, so that the model's own norm and head do the work."""
    rows, depth = torch.arange(len(vectors)), len(list(model.get(layout["blocks"])))
    inputs = {"input_ids": torch.zeros(len(vectors), 1, dtype=torch.long), "use_cache": False}
    with torch.no_grad():
        logits = forward(model, layout, inputs, {depth: (rows, rows * 0, vectors)}, last=1)
    return logits[:, 0].float().cpu()
