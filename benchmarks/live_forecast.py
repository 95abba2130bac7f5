"""What a live forecast adds to generating: the time with it, over the time without.

uv run python benchmarks/live_forecast.py [MODEL]

The forecast has random weights, and reads the middle layer. Each time is the best of three.
"""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from transformers import AutoModelForCausalLM, AutoTokenizer

import psc_core
from measuring import seconds
from psc_capture import Monitor
from psc_core import kit

PROMPT, TOKENS = "Write an essay about tides, in five short paragraphs.", 160


def compare(label: str, work: Callable[[str | None], object], forecast: str) -> None:
    times = [[seconds(partial(work, one)) for one in (None, forecast)] for _ in range(3)]
    without, live = np.min(times, axis=0)
    print(f"{label}: {live / without:.3f} times", flush=True)


def main(name: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    info, words = psc_core.load_model(name).info, AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=info.dtype)
    prompt = psc_core.load_model(name).tokenize_prompt(PROMPT)

    def own(forecast: str | None, rows: int) -> None:
        inputs = words.pad({"input_ids": [prompt] * rows}, return_tensors="pt")
        live = Monitor(forecast, model, words, name=name) if forecast else nullcontext()
        with live as monitor:
            lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
            model.generate(**inputs, **lengths, stopping_criteria=[monitor] * bool(monitor))

    def peek(forecast: str | None) -> None:
        list(psc_core.peek(PROMPT, name, "none", max_new_tokens=TOKENS, forecast=forecast))

    header = kit.ForecastHeader(
        settings={},
        model=info,
        division=psc_core.Division(),
        target="random",
        classes=[],
        site=f"mlp.{info.layers // 2}",
        spread=1,
    )
    weights = np.random.default_rng(0).standard_normal((info.d_model, 1))
    with TemporaryDirectory() as folder:
        psc_core.Forecast(header, weights, np.zeros(1)).save(Path(folder))
        compare("peek, with no decoder", peek, folder)
        for rows in (1, 16):
            compare(
                f"a monitor on transformers' generate, {rows} at once",
                partial(own, rows=rows),
                folder,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
