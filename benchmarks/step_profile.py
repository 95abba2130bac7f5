"""Where the time of a step goes, and of a pass of capture, on a CPU.

uv run python benchmarks/step_profile.py [MODEL]
"""

import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

import numpy as np

from made_up import SMALL_MODEL
from psc_core import LanguageModel, Request, Sampling, load_model

TEXTS = np.random.default_rng(0).integers(100, 1000, (128, 1200)).tolist()
STEPS = 8
PARTS = {
    "weights": "model.packed_weights._PackedLinear.forward",
    "weights in 16 bits": "model.packed_weights._HalfPackedLinear.forward",
    "attention to shared text": "engine.decode.attend",
    "attention to own pages": "engine.paged_attention.PagedAttention.__call__",
    "attention": "engine.prefill.PrefillAttention.__call__",
    "sampling": "engine.sampler.Sampler.draw",
    "stop rule": "text.stopping.StopRule.add",
}


class Profile:
    """The processor time of each part, since the start or since the latest prefill."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self.seconds: Counter[str] = Counter()
        self.started = time.process_time()

    def timing(self, part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            started = time.process_time()
            result = function(*arguments)
            self.seconds[part] += time.process_time() - started
            if part == "prefill":
                self.restart()
            return result

        return timed


def report(label: str, work: Callable[[], object], repeats: int) -> None:
    profile = Profile()
    with ExitStack() as patches:
        for part, name in {**PARTS, "prefill": "engine.runner.Runner.prefill"}.items():
            path = f"psc_capture.{name}"
            patches.enter_context(patch(path, profile.timing(part, resolve_name(path))))
        work()
    total = time.process_time() - profile.started
    profile.seconds["the rest"] = total - profile.seconds.total()
    shares = [f"{part} {spent / total:.0%}" for part, spent in profile.seconds.most_common()]
    print(f"{label}: {1000 * total / repeats:.0f} processor ms; {', '.join(shares)}", flush=True)


def report_step(label: str, model: LanguageModel, prompts: list[list[int]]) -> None:
    requests = [Request(prompt, seed) for seed, prompt in enumerate(prompts)]
    sampling = Sampling(max_new_tokens=STEPS + 1, one_paragraph=False, until=lambda *_: False)
    report(f"A step of {label}", lambda: model.generate(requests, sampling), STEPS)


def main(name: str = SMALL_MODEL) -> None:
    model = load_model(name, device="cpu")
    model.generate([Request([5])], Sampling(max_new_tokens=2))
    model.streams([[5]], [[0]])
    boundaries = np.linspace(600, 1200, 8).astype(int).repeat(16)
    report_step("128 rows in one text of 1,200 tokens", model, [TEXTS[0][:n] for n in boundaries])
    report_step("32 rows with 150 tokens each", model, [text[:150] for text in TEXTS[:32]])
    report_step("4 rows with 20 tokens each", model, [text[:20] for text in TEXTS[:4]])
    texts = [text[:300] for text in TEXTS[:5]]
    report("Capture of 5 texts of 300 tokens", lambda: model.streams(texts, [[-1]] * 5), 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
