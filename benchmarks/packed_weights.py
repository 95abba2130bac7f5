"""What packed weights gain: the time with --plain, over the time without.

uv run python benchmarks/packed_weights.py [MODEL]
"""

import sys
import time
from functools import partial

import numpy as np

from psc_core import Request, Sampling, load_model

ROUNDS = 3
TEXTS = np.random.default_rng(0).integers(100, 1000, (32, 320)).tolist()


def write(model, rows):
    requests = [Request(text[:4], seed) for seed, text in enumerate(TEXTS[:rows])]
    model.generate(requests, Sampling(max_new_tokens=24, one_paragraph=False))


WORK = {
    "writing 4 rows": partial(write, rows=4),
    "writing 32 rows": partial(write, rows=32),
    "capturing 320 tokens a row": lambda model: model.streams(TEXTS[:4], [[-1]] * 4),
}


def seconds(work, model):
    started = time.perf_counter()
    work(model)
    return time.perf_counter() - started


def main(name="HuggingFaceTB/SmolLM2-135M-Instruct"):
    models = [load_model(name, device="cpu", plain=plain) for plain in (True, False)]
    for label, work in WORK.items():
        plain, packed = np.min([[seconds(work, one) for one in models] for _ in range(ROUNDS)], 0)
        print(f"{label}, {models[0].info.dtype}: {plain / packed:.2f} times", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
