"""What each fast path gains: the processor time without it, over that with it.

uv run python benchmarks/fast_paths.py [-m MODEL] [WORD]...

With words, only the paths whose labels hold one of them are measured.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import click
import numpy as np

from made_up import SMALL_MODEL
from measuring import processor_seconds
from psc_core import LanguageModel, Request, Sampling, Transplant, internal, load_model
from uneven import write_unevenly

TEXTS = np.random.default_rng(0).integers(100, 1000, (64, 1000)).tolist()


def write(model: LanguageModel, prompts: list[list[int]], tokens: int, **settings: Any) -> None:
    requests = [Request(prompt, seed) for seed, prompt in enumerate(prompts)]
    model.generate(requests, Sampling(max_new_tokens=tokens, one_paragraph=False, **settings))


def read(model: LanguageModel, texts: list[list[int]]) -> None:
    model.streams(texts, [[-1]] * len(texts))


def learn(model: LanguageModel, texts: list[list[int]]) -> None:
    embedding = Transplant(np.ones((1, model.info.d_model), np.float32), 0, ["embed"])
    model.loss_gradient([Request(text, transplants=[embedding], written=32) for text in texts])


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
    "weights kept in 16 bits, 4 rows": FastPath(
        "model.packed_weights._pack_in_half",
        lambda layer: None,
        partial(write, prompts=SHORT_PROMPTS[:4], tokens=24),
    ),
    "weights kept in 16 bits, 16 rows": FastPath(
        "model.packed_weights._pack_in_half",
        lambda layer: None,
        partial(write, prompts=SHORT_PROMPTS[:16], tokens=24),
    ),
    "fused layers, 4 rows": FastPath(
        "backends.structure.is_fusable",
        lambda module: False,
        partial(write, prompts=SHORT_PROMPTS[:4], tokens=48),
    ),
    "shared opening, 24 of 56 tokens, and 32 written": FastPath(
        "engine.scheduler.reusable_length",
        lambda prompt: 0,
        partial(write, prompts=[TEXTS[0][:24] + text[:32] for text in TEXTS[1:17]], tokens=32),
    ),
    "shared cache, 16 rows with 200 to 500 tokens of one text": FastPath(
        "engine.scheduler.MIN_SHARED_SCORES",
        10**9,
        partial(write, prompts=[TEXTS[0][: 200 + 20 * row] for row in range(16)], tokens=32),
    ),
    "embedding_bag attention, 16 rows with 10 to 160 tokens of their own": FastPath(
        "engine.paged_attention._PAGE_SUMS_DEVICE",
        "no device",
        partial(write, prompts=[TEXTS[row][: 10 * row] for row in range(1, 17)], tokens=48),
    ),
    "sorting only likely tokens, 16 rows without top-k": FastPath(
        "engine.sampler._LIKELY_TOKENS",
        (),
        partial(write, prompts=SHORT_PROMPTS[:16], tokens=24, top_k=0, temperature=0.7),
    ),
    "capture by prefill, 6 texts of 150 to 400 tokens that share 24": FastPath(
        "backends.structure.Structure.reading_network",
        None,
        partial(read, texts=[TEXTS[0][:24] + TEXTS[row][: 76 + 50 * row] for row in range(1, 7)]),
    ),
    "bfloat16 attention by products, which needs a CPU with it, 4 texts of 500 tokens": FastPath(
        "engine.attention._products_are_faster_in_bfloat16",
        lambda: False,
        partial(read, texts=[text[:500] for text in TEXTS[:4]]),
    ),
    "unfused attention for gradients, 8 texts of 48 tokens": FastPath(
        "tracing.losses._MAX_UNFUSED_TOKENS",
        0,
        partial(learn, texts=[text[:48] for text in TEXTS[:8]]),
    ),
    "refilling, 48 uneven rows in 16 slots": FastPath(
        "engine.scheduler._REFILL_SHARE",
        1e-9,
        partial(write_unevenly, prompts=SHORT_PROMPTS[:48], median=20),
    ),
}


def seconds_on_fresh_model(name: str, work: Callable[[LanguageModel], Any]) -> float:
    internal.unload_model()
    model = load_model(name, device="cpu", batch_size=16)
    write(model, SHORT_PROMPTS[:16], 2)
    read(model, SHORT_PROMPTS[:1])
    return processor_seconds(partial(work, model))


@click.command(help=__doc__)
@click.argument("words", nargs=-1)
@click.option("-m", "--model", "name", default=SMALL_MODEL)
def main(words: tuple[str, ...], name: str) -> None:
    for label, path in FAST_PATHS.items():
        if words and not any(word in label for word in words):
            continue
        with patch(f"psc_capture.{path.switch}", path.off):
            slow = seconds_on_fresh_model(name, path.work)
        fast = seconds_on_fresh_model(name, path.work)
        print(f"{label}: {slow / fast:.2f} times", flush=True)


if __name__ == "__main__":
    main()
