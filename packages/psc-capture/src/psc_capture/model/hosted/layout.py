"""Finds a model's residual stream by watching it run. No module is known by its name."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import torch

from psc_capture.model.hosted.self_check import distance, tolerance
from psc_capture.model.hosted.traces import Layout, read_streams, stream_of

ROWS, TOKENS = 3, 11
"""Sizes that no other axis of a stream has."""


def examine(model: Any, hints: dict[str, Any], tokens: list[int]) -> dict[str, Any]:
    """The model's `layout`, `dtype` and `width`; or a `fault`, in words.

    `hints` has the paths of the `blocks`, the `head` and the possible `entries`, any `cap` on the
    logits, and whether the pass `trims` them.
    """
    blocks, found = list(model.get(hints["blocks"])), []
    with torch.no_grad():
        with model.trace(input_ids=torch.tensor([tokens] * ROWS), use_cache=False):
            found.append(stream_of(blocks[0].output))
    shape, dtype = list(found[0].shape), found[0].dtype
    if ROWS not in shape or TOKENS not in shape:
        return {"fault": "its blocks do not return a value for each token of each text"}
    seen, order, logits = _watch(model, hints, tokens, found[0])
    if not logits.isfinite().all():
        raise FloatingPointError("the logits are not finite")
    if any(not isinstance(_output(seen, block.path), torch.Tensor) for block in blocks):
        return {"fault": "its blocks do not each run once"}
    rounding = 4 * torch.finfo(dtype).eps
    splits = [_after_attention(block, seen, order, rounding) for block in blocks]
    chained = all(
        _is(seen[block.path].input, _output(seen, before.path))
        for before, block in zip(blocks, blocks[1:], strict=False)  # noqa: RUF007
    )
    layout: Layout = {
        "blocks": hints["blocks"],
        "axes": (shape.index(ROWS), shape.index(TOKENS)),
        "attention": [one for one in splits if one] if chained and all(splits) else None,
        "entry": _entry(model, hints, seen, seen[blocks[0].path].input, rounding),
        "head": _head(model, hints, seen, logits, rounding),
        "trims": hints["trims"],
        "stops": False,
        "strips": False,
    }
    # A text's stream must not depend on what follows it, on padding, or on the other texts.
    texts, last = [tokens, tokens[:5] + tokens[::-1], tokens[::-1]], [2 * len(blocks)]
    alone = read_streams(model, layout, [tokens[:5]], [[4]], last)[0]
    *same, other = read_streams(model, layout, texts, [[4]] * ROWS, last)
    if max(distance(alone, one) for one in same) > tolerance(dtype) * distance(alone, other):
        return {"fault": "a token's stream depends on later tokens or on other texts"}
    return {"layout": layout, "dtype": str(dtype).removeprefix("torch."), "width": alone.shape[-1]}


def _watch(model: Any, hints: dict[str, Any], tokens: list[int], stream: torch.Tensor) -> Any:
    """Each module's inputs and output, the modules in the order that they ran, and the logits."""
    outside = [model.get(path).path for path in (*hints["entries"], hints["head"]) if path]
    paths = [one.path for block in model.get(hints["blocks"]) for one in (block, *block)]
    # Some blocks go on to change their children's outputs, so each must be copied. Another device
    # or another precision forces that. MPS cannot convert to float64, even on the way to the CPU.
    device: torch.device | None = torch.device("cpu")
    wider = torch.float32
    if stream.device.type == "cpu" and stream.dtype == torch.float32:
        device, wider = None, torch.float64
    views = []
    with torch.no_grad():
        with model.trace(input_ids=torch.tensor([tokens]), use_cache=False) as tracer:
            views.append(tracer.cache(outside + paths, device, wider, include_inputs=True))
            views.append(model.output.logits.cpu().to(wider))
    return views[0], list(views[0].keys()), views[1]


def _output(seen: Any, path: str) -> Any:
    return stream_of(seen[path].output) if path in seen.keys() else None  # noqa: SIM118


def _is(value: Any, other: torch.Tensor) -> bool:
    return isinstance(value, torch.Tensor) and torch.equal(value.flatten(), other.flatten())


def _factors(target: torch.Tensor, terms: list[Any], rounding: float, base: Any = 0) -> Any:
    """Those with which `base` plus the terms is the target, to within rounding, if any."""
    if not all(isinstance(one, torch.Tensor) and one.numel() == target.numel() for one in terms):
        return None
    columns = torch.stack([one.flatten() for one in terms], 1).double()
    target = target.double()
    rest = (target - base).flatten()
    size = (target.abs() + abs(base)).flatten()
    fitted = torch.linalg.lstsq(columns, rest[:, None], driver="gelsd").solution[:, 0]
    for factors in (torch.ones_like(fitted), fitted):
        allowed = rounding * (size + (columns * factors).abs().sum(1)) + 1e-7
        if ((columns @ factors - rest).abs() <= allowed).all() and factors.abs().min() > 1e-4:
            return factors.tolist()
    return None


def _after_attention(block: Any, seen: Any, order: list[str], rounding: float) -> Any:
    """The terms of the stream after a block's attention, or whatever else mixes its tokens."""
    before, after = seen[block.path].input, _output(seen, block.path)
    if not isinstance(before, torch.Tensor) or before.shape != after.shape or before.dim() != 3:
        return None
    own = {child.path for child in block}
    ran = {path: _output(seen, path) for path in order if path in own}
    ran = {path: one for path, one in ran.items() if isinstance(one, torch.Tensor)}
    # In Gemma the terms are the norms that follow attention and the MLP. Falcon-H1 has two mixers.
    for paths in (*combinations(ran, 2), *combinations(ran, 3)):
        if not (factors := _factors(after, [ran[path] for path in paths], rounding, before)):
            continue
        terms = [(path.rpartition(".")[2], one) for path, one in zip(paths, factors, strict=True)]
        middle = before
        for count, path in enumerate(paths[:-1], 1):
            middle = middle + factors[count - 1] * ran[path].view(before.shape)
            read = (_factors(middle, [seen[one].input], 4 * rounding) == [1] for one in ran)
            if len(paths) == 2 or any(read):
                return [("", 1.0), *terms[:count]]
    # In BLOOM each of the two adds its own input.
    for first, second in combinations(ran, 2):
        given = [*seen[second].inputs[0], *seen[second].inputs[1].values()]
        if _is(ran[second], after) and given[1:] and any(_is(one, ran[first]) for one in given[1:]):
            inputs = [*seen[first].inputs[0], *seen[first].inputs[1].values()]
            if any(_is(one, before) for one in inputs[1:]):
                return [(first.rpartition(".")[2], 1.0)]
    return None


def _entry(model: Any, hints: dict[str, Any], seen: Any, stream: Any, rounding: float) -> Any:
    for path in hints["entries"]:
        output = _output(seen, model.get(path).path)
        same_shape = isinstance(output, torch.Tensor) and output.shape == stream.shape
        if same_shape and (factors := _factors(stream, [output], rounding)):
            return path, factors[0]
    return None


def _head(model: Any, hints: dict[str, Any], seen: Any, logits: Any, rounding: float) -> Any:
    output, cap = hints["head"] and _output(seen, model.get(hints["head"]).path), hints["cap"]
    if not isinstance(output, torch.Tensor):
        return None
    if cap and _factors(logits, [cap * (output / cap).tanh()], rounding) == [1]:
        return hints["head"], 1.0, cap
    factors = _factors(logits, [output], rounding)
    return (hints["head"], factors[0], None) if factors else None
