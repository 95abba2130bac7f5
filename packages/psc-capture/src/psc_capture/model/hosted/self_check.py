"""Finds a model's residual stream by watching it run, and proves that psc can read and write it."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import torch

from psc_capture.model.hosted.batch import Batch, Prompt
from psc_capture.model.hosted.traces import Layout, read_streams, stream_of


def examine(model: Any, blocks: str, cache: str, tokens: list[int]) -> dict[str, Any]:
    """The model's `layout`, `dtype` and cache `bytes` per token; or a `fault`, in words."""
    children = [(block, [child.path for child in block]) for block in model.get(blocks)]
    paths = [path for block, inner in children for path in (block.path, *inner)]
    views = []
    with torch.no_grad():
        with model.trace(input_ids=torch.tensor([tokens]), use_cache=False) as tracer:
            views.append(tracer.cache(modules=paths, include_inputs=True))
            views.append(model.output.logits[0, -1].cpu())
    seen, logits = views
    if not logits.isfinite().all():
        raise FloatingPointError("the logits are not finite")
    layout: Layout = {"blocks": blocks, "attention": [], "tuples": False, "cache": cache}
    stream = seen[paths[0]].input
    for layer, (block, inner) in enumerate(children):
        entry = seen[block.path]
        layout["tuples"] = isinstance(entry.output, tuple)
        if not torch.equal(entry.input, stream):
            return {"fault": f"the stream changes between layers {layer - 1} and {layer}"}
        # The cache lists modules as they ran, and attention runs before the MLP.
        ran = {path: seen[path].output for path in seen.keys() if path in inner}  # noqa: SIM118
        attention = _attention_child(stream, ran, stream_of(entry.output))
        if attention is None:
            return {"fault": f"layer {layer} does not add just two of its parts to the stream"}
        layout["attention"].append(attention.rpartition(".")[2])
        stream = stream_of(entry.output)
    with torch.no_grad():
        found = _check_transplant(model, layout, tokens, logits)
    return {**found, "layout": layout, "dtype": str(stream.dtype).removeprefix("torch.")}


def _attention_child(before: torch.Tensor, ran: dict[str, Any], after: torch.Tensor) -> str | None:
    """The first of the two children whose outputs, added to a block's input, give its output.

    In Gemma these are the norms that follow attention and the MLP, not those modules themselves.
    """
    outputs = {}
    for path, output in ran.items():
        value = stream_of(output)
        if isinstance(value, torch.Tensor) and value.numel() == before.numel():
            outputs[path] = value.reshape(before.shape).double()
    rounding = 4 * torch.finfo(after.dtype).eps
    fits = []
    for first, second in combinations(outputs, 2):
        terms = torch.stack([before.double(), outputs[first], outputs[second], -after.double()])
        error = terms.sum(0).abs()
        if (error <= rounding * terms.abs().sum(0) + 1e-7).all():
            fits.append((error.sum().item(), first))
    return min(fits)[1] if fits else None


def _check_transplant(
    model: Any, layout: Layout, tokens: list[int], logits: torch.Tensor
) -> dict[str, Any]:
    """Moves the last token's stream into other text, where it must cache the same values."""
    depths = list(range(len(layout["attention"]) + 1))
    stream = read_streams(model, layout, [tokens], [[len(tokens) - 1]], [2 * d for d in depths])
    other = tokens[1:3]
    prompts: list[Prompt] = [
        {"tokens": tokens, "transplants": []},
        {"tokens": other, "transplants": [(1, depths, stream[0])]},
        {"tokens": other, "transplants": []},
    ]
    batch = Batch(model, layout, prompts, 1, 4096)
    for layer, cached in enumerate(batch.layers):
        if cached.values is None or not _matches(*cached.values[:, :, -1].cpu()):
            return {"fault": f"a transplant does not reach the cached values of layer {layer}"}
    generated, transplanted, untouched = batch.logits.cpu()
    if not _matches(logits, generated, untouched):
        return {"fault": "its logits differ between a plain pass and a padded, cached one"}
    if not _matches(logits, transplanted, untouched):
        return {"fault": "a transplant does not give the original next-token logits"}
    return {"bytes": sum(space[0, :, 0].nbytes for one in batch.layers for space in one.spaces)}


def _matches(expected: torch.Tensor, got: torch.Tensor, unrelated: torch.Tensor) -> bool:
    """Whether `got` is far nearer to `expected` than another text's value is."""
    share = 0.02 if got.dtype == torch.float32 else 0.35
    distance = (got.float() - expected.float()).norm()
    return bool(distance <= share * (unrelated.float() - expected.float()).norm())
