"""Proves, against passes without a cache, in which ways psc can use a model."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from psc_capture.model.hosted.batch import Batch
from psc_capture.model.hosted.own_generate import run_generate
from psc_capture.model.hosted.prompts import Prompt, find_patches
from psc_capture.model.hosted.traces import Layout, forward, read_streams, unembed

_FAULTS = (RuntimeError, ValueError, TypeError, AttributeError, LookupError, AssertionError)


def distance(one: torch.Tensor, other: torch.Tensor) -> float:
    return (one.cpu().float() - other.cpu().float()).norm().item()


def tolerance(dtype: torch.dtype) -> float:
    """The share of the distance between two texts' values that rounding may account for."""
    return 0.005 if dtype == torch.float32 else 0.35


def check_unembedding(model: Any, layout: Layout, tokens: list[int]) -> dict[str, Any]:
    """Whether the last block's output `decides` the logits. Some heads read earlier blocks too."""
    last = 2 * len(list(model.get(layout["blocks"])))
    stream = read_streams(model, layout, [tokens], [[len(tokens) - 2]], [last])
    with torch.no_grad():
        expected, other = _without_cache(
            model, layout, {"tokens": tokens[:-1], "transplants": []}, tokens[-1]
        )
    found = unembed(model, layout, stream[0])[0]
    allowed = tolerance(stream.dtype) * distance(expected, other)
    return {"decides": distance(found, expected) <= allowed}


def check_writing(
    model: Any, layout: Layout, tokens: list[int], cache: str | None
) -> dict[str, Any]:
    """How the model `writes`: `fast`, `padded`, `unpadded`, or None. Also whether it `transplants`,
    whether a transplanted token `leaks` its identity, and the `bytes` that a token is cached in.

    `cache` is the argument under which the fast way may be tried.
    """
    depths = list(range(len(list(model.get(layout["blocks"]))) + 1))
    stream = read_streams(model, layout, [tokens], [[len(tokens) - 1]], [2 * d for d in depths])
    moved = [(1, depths, stream[0])]
    prompts: list[Prompt] = [
        {"tokens": tokens, "transplants": []},
        {"tokens": tokens[1:3], "transplants": []},
        {"tokens": tokens[1:3], "transplants": moved},
        {"tokens": tokens[1:4:2], "transplants": moved},
        {"tokens": tokens[:5] + tokens[:3], "transplants": []},
    ]
    following = tokens[4]
    with torch.no_grad():
        expected = [_without_cache(model, layout, one, following) for one in prompts]
        apart = distance(expected[0][0], expected[1][0])
        allowed = tolerance(stream.dtype) * apart

        def agrees(rows: list[int], way: Any) -> bool:
            try:
                got = way(model, layout, [prompts[row] for row in rows], following)
            except _FAULTS as error:
                if "out of memory" in str(error) or "Invalid buffer size" in str(error):
                    raise
                return False
            pairs = zip(rows, got, strict=True)
            return all(
                distance(expected[r][n], own[n]) <= allowed for r, own in pairs for n in (0, 1)
            )

        fast = partial(_fast, cache=cache)
        found: dict[str, Any] = {
            "transplants": distance(expected[0][0], expected[2][0]) <= allowed,
            "leaks": distance(expected[2][1], expected[3][1]) > 1e-4 * apart,
            "bytes": _cached_bytes(model, tokens) if cache else None,
        }
        if found["bytes"] and all(agrees(rows, fast) for rows in ([0, 1, 2], [0, 4])):
            return found | {"writes": "fast"}
        if agrees([0, 1, 2], _by_generate):
            return found | {"writes": "padded"}
        if not (agrees([0], _by_generate) and agrees([1], _by_generate)):
            return found | {"writes": None}
        transplants = found["transplants"] and agrees([1, 2], _by_generate)
        pads = not transplants and agrees([0, 1], _by_generate)
        return found | {"writes": "padded" if pads else "unpadded", "transplants": transplants}


def _without_cache(model: Any, layout: Layout, prompt: Prompt, following: int) -> torch.Tensor:
    """The logits after a prompt, and after one more token."""
    longer: Prompt = {
        "tokens": [*prompt["tokens"], following],
        "transplants": prompt["transplants"],
    }
    inputs = {"input_ids": torch.tensor([longer["tokens"]]), "use_cache": False}
    return forward(model, layout, inputs, find_patches([longer], last=False), last=2)[0].cpu()


def _by_generate(model: Any, layout: Layout, prompts: list[Prompt], following: int) -> torch.Tensor:
    steps = []

    def choose(logits: torch.Tensor) -> list[int] | None:
        steps.append(logits.cpu().clone())
        return [following] * len(prompts) if len(steps) == 1 else None

    run_generate(model, layout, prompts, 2, choose)
    return torch.stack([steps[0], steps[1]], 1)


def _fast(model: Any, layout: Layout, prompts: list[Prompt], following: int, cache: Any) -> Any:
    batch = Batch(model, layout, cache, len(prompts), len(prompts[0]["tokens"]), 2)
    order = batch.add(prompts, 4096)
    first = batch.step([prompts[index]["tokens"][-1] for index in order]).cpu()
    logits = torch.stack([first, batch.step([following] * len(prompts)).cpu()], 1)
    return logits[torch.tensor(order).argsort()]


def _cached_bytes(model: Any, tokens: list[int]) -> int | None:
    """None unless the model's own cache is nothing but keys and values for each token."""
    try:
        output = model(input_ids=torch.tensor([tokens[:2]], device=model.device), use_cache=True)
    except _FAULTS:
        return None
    cache = next((one for one in output.values() if type(one) is DynamicCache), None)
    plain = cache and {type(one) for one in cache.layers} <= {
        DynamicLayer,
        DynamicSlidingWindowLayer,
    }
    if not cache or not plain or any(one.keys is None for one in cache.layers):
        return None
    return sum(one.keys.nbytes + one.values.nbytes for one in cache.layers) // 2
