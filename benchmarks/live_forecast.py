"""What a live forecast adds to generating: the time spent on it, over the rest of the same run.

uv run python benchmarks/live_forecast.py [MODEL]

The forecast has random weights, and reads the middle layer. Two runs would differ by more.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
from transformers import AutoModelForCausalLM, AutoTokenizer

import psc_core
from made_up import SMALL_MODEL
from measuring import seconds, timed
from psc_capture import Monitor
from psc_core import internal
from psc_core.decoding.response import Response

PROMPT = "Write an essay about tides, in five short paragraphs."
TOKENS = 256


def print_overhead(label: str, work: Callable[[], object], owner: type, methods: list[str]) -> None:
    """`methods` are those of the class `owner` that run only for the forecast."""
    durations: list[float] = []

    def with_timer(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            result, duration = timed(partial(method, *arguments, **keywords))
            durations.append(duration)
            return result

        return call

    timed_methods = {name: with_timer(getattr(owner, name)) for name in methods}
    with patch.multiple(owner, **timed_methods):
        total = seconds(work)
    overhead = sum(durations)
    print(f"{label}: {overhead / (total - overhead):.1%} more", flush=True)


def save_random_forecast(folder: Path, info: psc_core.ModelInfo) -> None:
    header = internal.ForecastHeader(
        settings={},
        model=info,
        division=psc_core.Division(),
        unit="paragraph",
        target="random",
        classes=[],
        sites=[f"mlp.{info.layers // 2}"],
        spread=1,
    )
    weights = np.random.default_rng(0).standard_normal((info.d_model, 1))
    psc_core.Forecast(header, weights, np.zeros(1)).save(folder)


def main(name: str = SMALL_MODEL) -> None:
    psc_model = psc_core.load_model(name)
    prompt = psc_model.tokenize_prompt(PROMPT)
    tokenizer = AutoTokenizer.from_pretrained(name)
    plain_model = AutoModelForCausalLM.from_pretrained(name, dtype=psc_model.info.dtype)

    def generate_with_monitor(forecast: str, rows: int) -> None:
        inputs = tokenizer.pad({"input_ids": [prompt] * rows}, return_tensors="pt")
        lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
        with Monitor(forecast, plain_model, tokenizer, name=name) as monitor:
            plain_model.generate(**inputs, **lengths, stopping_criteria=[monitor])

    def peek(forecast: str, tokens: int) -> None:
        list(psc_core.peek(PROMPT, name, "none", max_new_tokens=tokens, forecast=forecast))

    with TemporaryDirectory() as folder:
        save_random_forecast(Path(folder), psc_model.info)
        peek(folder, 2)  # Loads the weights.
        work = partial(peek, folder, TOKENS)
        print_overhead("peek, with no decoder", work, Response, ["forecasts"])
        for rows in (1, 16):
            label = f"a monitor on transformers' generate, {rows} at once"
            work = partial(generate_with_monitor, folder, rows)
            print_overhead(label, work, Monitor, ["__call__", "_keep_stream"])


if __name__ == "__main__":
    main(*sys.argv[1:])
