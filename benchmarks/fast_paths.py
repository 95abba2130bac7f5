"""What each fast path gains: the time without it, over the time with it.

uv run python benchmarks/fast_paths.py [MODEL]
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from made_up import SMALL_MODEL
from measuring import seconds
from psc_core import LanguageModel, Request, Sampling, internal, load_model
from uneven import write_unevenly

TEXTS = np.random.default_rng(0).integers(100, 1000, (64, 1000)).tolist()


def write(model: LanguageModel, prompts: list[list[int]], tokens: int) -> None:
    requests = [Request(prompt, seed) for seed, prompt in enumerate(prompts)]
    model.generate(requests, Sampling(max_new_tokens=tokens, one_paragraph=False))


SHORT_PROMPTS = [text[:4] for text in TEXTS]


class FastPath(NamedTuple):
    switch: str
    """The name in psc_capture that decides whether the path is taken."""
    off: Any
    """The value of that name under which it is not."""
    work: Callable[[LanguageModel], Any]


FAST_PATHS = {
    "packed weights, 4 rows": FastPath(
        "model.weights.pack_weights",
        lambda model: None,
        partial(write, prompts=SHORT_PROMPTS[:4], tokens=24),
    ),
    "packed weights, 16 rows": FastPath(
        "model.weights.pack_weights",
        lambda model: None,
        partial(write, prompts=SHORT_PROMPTS[:16], tokens=24),
    ),
    "shared opening, 24 of 56 tokens, and 32 written": FastPath(
        "engine.runner._MIN_SHARED_PREFIX",
        10**9,
        partial(write, prompts=[TEXTS[0][:24] + text[:32] for text in TEXTS[1:17]], tokens=32),
    ),
    "CPU decode attention, 16 rows with 200 to 500 tokens of context": FastPath(
        "engine.cache._DECODE_ATTENTION_DEVICE",
        "no device",
        partial(write, prompts=[TEXTS[0][: 200 + 20 * row] for row in range(16)], tokens=48),
    ),
    "CPU prefill attention, reading 8 texts of 500 tokens": FastPath(
        "tracing.cpu_prefill_attention.is_faster_here",
        lambda: False,
        lambda model: model.streams([text[:500] for text in TEXTS[:8]], [[-1]] * 8),
    ),
    "refilling, 48 uneven rows in 16 slots": FastPath(
        "engine.scheduler._REFILL_SHARE",
        1,
        partial(write_unevenly, prompts=SHORT_PROMPTS[:48], median=20),
    ),
}


def seconds_on_fresh_model(name: str, work: Callable[[LanguageModel], Any]) -> float:
    internal.unload_model()
    model = load_model(name, device="cpu", batch_size=16)
    write(model, SHORT_PROMPTS[:16], 2)
    return seconds(partial(work, model))


def main(name: str = SMALL_MODEL) -> None:
    for label, path in FAST_PATHS.items():
        with patch(f"psc_capture.{path.switch}", path.off):
            slow = seconds_on_fresh_model(name, path.work)
        fast = seconds_on_fresh_model(name, path.work)
        print(f"{label}: {slow / fast:.2f} times", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
