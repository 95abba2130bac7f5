"""What a live forecast adds to generating: the time spent on it, over the rest of the same run.

uv run python benchmarks/live_forecast.py [MODEL]

The forecast has random weights, and reads the middle layer. Two runs would differ by more.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
from transformers import AutoModelForCausalLM, AutoTokenizer

import psc_core
from measuring import seconds
from psc_capture import Monitor
from psc_core import kit

PROMPT, TOKENS = "Write an essay about tides, in five short paragraphs.", 256


def share(label: str, work: Callable[[], object], owner: object, *names: str) -> None:
    """`names` are the methods that run only for the forecast."""
    spent: list[float] = []

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **others: Any) -> Any:
            started, result = time.perf_counter(), method(*arguments, **others)
            spent.append(time.perf_counter() - started)
            return result

        return call

    with patch.multiple(owner, **{name: timed(getattr(owner, name)) for name in names}):
        total = seconds(work)
    print(f"{label}: {sum(spent) / (total - sum(spent)):.1%} more", flush=True)


def main(name: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    info, words = psc_core.load_model(name).info, AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=info.dtype)
    prompt = psc_core.load_model(name).tokenize_prompt(PROMPT)

    def own(forecast: str, rows: int) -> None:
        inputs = words.pad({"input_ids": [prompt] * rows}, return_tensors="pt")
        with Monitor(forecast, model, words, name=name) as monitor:
            lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
            model.generate(**inputs, **lengths, stopping_criteria=[monitor])

    def peek(forecast: str, tokens: int) -> None:
        list(psc_core.peek(PROMPT, name, "none", max_new_tokens=tokens, forecast=forecast))

    header = kit.ForecastHeader(
        settings={},
        model=info,
        division=psc_core.Division(),
        target="random",
        classes=[],
        sites=[f"mlp.{info.layers // 2}"],
        unit="paragraph",
        spread=1,
    )
    weights = np.random.default_rng(0).standard_normal((info.d_model, 1))
    with TemporaryDirectory() as folder:
        psc_core.Forecast(header, weights, np.zeros(1)).save(Path(folder))
        peek(folder, 2)  # Loads the weights.
        backend = type(psc_core.load_model(name))
        share("peek, with no decoder", partial(peek, folder, TOKENS), backend, "streams")
        for rows in (1, 16):
            label = f"a monitor on transformers' generate, {rows} at once"
            share(label, partial(own, folder, rows), Monitor, "__call__", "_keep")


if __name__ == "__main__":
    main(*sys.argv[1:])
