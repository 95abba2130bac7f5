"""Many continuations of one text: psc beside transformers, an older psc, llama.cpp and the ceiling.

uv run python benchmarks/continuations.py [-m MODEL] [--old FOLDER] [--llama-cpp FOLDER] [LENGTH]...

Each text has 8 boundaries in its second half, with 16 samples of 48 new tokens at each. Every way
runs in a process of its own, which gives its peak memory. Loading the model is not timed. The slow
ways are timed on the part of the work that is printed with their result.
"""

import json
import os
import random
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import psc_core
from ceiling import least_seconds, peak_flops
from llama_cpp_speed import LlamaCpp
from made_up import SMALL_MODEL, random_paragraphs, save_llama_shape
from measuring import measure, seconds

BOUNDARIES = 8
SAMPLES = 16
LONG_TEXT = 2000
"""Beyond so many tokens, the slow ways are given less of the work."""
LLAMA_CPP_STEPS = 12


@dataclass(frozen=True)
class Work:
    model: str
    dtype: str
    text: list[int]
    boundaries: list[int]
    samples: int
    new_tokens: int
    end_token: int
    """It is suppressed, so that every way writes the same number of tokens."""

    @property
    def written(self) -> int:
        return len(self.boundaries) * self.samples * self.new_tokens

    def at_mean_boundary(self, samples: int) -> "Work":
        return replace(self, boundaries=[round(np.mean(self.boundaries))], samples=samples)


@dataclass(frozen=True)
class Result:
    way: str
    rate: float
    """New tokens a second, with the reading of the text counted."""
    peak_gb: float | None = None


def psc_seconds(work: Work) -> float:
    model = psc_core.load_model(work.model, dtype=work.dtype)
    model.generate([psc_core.Request(work.text[:4])], psc_core.Sampling(max_new_tokens=2))
    ends = np.repeat(work.boundaries, work.samples)
    requests = [
        psc_core.Request(work.text[:end], seed, bias={work.end_token: -1e4})
        for seed, end in enumerate(ends)
    ]
    sampling = psc_core.Sampling(max_new_tokens=work.new_tokens, temperature=1, one_paragraph=False)
    generations = []
    elapsed = seconds(lambda: generations.extend(model.generate(requests, sampling)))
    return elapsed * work.written / sum(len(generation.tokens) for generation in generations)


def transformers_seconds(work: Work) -> float:
    model = _plain_model(work.model, work.dtype)

    def write(end: int, tokens: int) -> None:
        prompt = torch.tensor([work.text[:end]], device=model.device)
        model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            num_return_sequences=work.samples,
            min_new_tokens=tokens,
            max_new_tokens=tokens,
            do_sample=True,
            temperature=1.0,
            top_k=50,
            top_p=1.0,
        )

    write(4, 2)
    return seconds(lambda: [write(end, work.new_tokens) for end in work.boundaries])


def _plain_model(name: str, dtype: str) -> Any:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device)


WRITERS = {"psc": psc_seconds, "transformers": transformers_seconds}


def in_own_process(label: str, writer: str, work: Work, source: Path | None = None) -> Result:
    """`source` is a clone of psc, whose packages take the place of the installed ones."""
    environment = dict(os.environ)
    if source:
        environment["PYTHONPATH"] = os.pathsep.join(map(str, source.glob("packages/*/src")))
    with TemporaryDirectory() as folder:
        file = Path(folder, "work.json")
        file.write_text(json.dumps(asdict(work)))
        measured = measure(sys.executable, __file__, "worker", writer, file, env=environment)
        elapsed = float(file.read_text())
    if len(work.boundaries) < BOUNDARIES:
        label += f", on {work.samples} samples at the mean boundary"
    return Result(label, work.written / elapsed, measured.peak_gb)


def other_ways(work: Work, old: Path | None, llama_cpp: LlamaCpp | None) -> Iterator[Result]:
    is_long = len(work.text) > LONG_TEXT
    part = work.at_mean_boundary(SAMPLES // 8 if is_long else SAMPLES)
    yield in_own_process("transformers", "transformers", part)
    if old:
        part = work.at_mean_boundary(SAMPLES // 2) if is_long else work
        yield in_own_process(f"psc in {old}", "psc", part, old)
    if llama_cpp:
        steps = min(LLAMA_CPP_STEPS, work.new_tokens)
        rows = len(work.boundaries) * work.samples
        [run] = llama_cpp.run([rows], round(np.mean(work.boundaries)), steps, shares_prompt=True)
        elapsed = run.prompt_seconds + run.writing_seconds * work.new_tokens / steps
        label = f"llama.cpp, one prompt of the mean length, from its first {steps} steps"
        yield Result(label, work.written / elapsed)


def describe(result: Result) -> str:
    memory = f" in {result.peak_gb:.2f} GB" if result.peak_gb else ""
    return f"  {result.way}: {result.rate:.4g} tokens/s{memory}"


@click.command(help=__doc__)
@click.argument("lengths", nargs=-1, type=int)
@click.option("-m", "--model", default=SMALL_MODEL, help="`llama-3b-shape` is a random model.")
@click.option("--tokens", default=48, help="New tokens in each sample.")
@click.option("--old", type=Path, help="A clone of psc at another commit.")
@click.option("--llama-cpp", type=Path, help="Its source, built as docs/benchmarks.md says.")
@click.option("--llama-cpp-dtype", default="float16", help="The type of its weights.")
@click.option("--alone", is_flag=True, help="Compare with nothing but the ceiling.")
def main(
    lengths: tuple[int, ...],
    model: str,
    tokens: int,
    old: Path | None,
    llama_cpp: Path | None,
    llama_cpp_dtype: str,
    alone: bool,
) -> None:
    with TemporaryDirectory() as folder:
        if model == "llama-3b-shape":
            model = save_llama_shape(Path(folder, "model"))
        dtype = psc_core.load_model(model).info.dtype
        flops = peak_flops(dtype)
        print(f"{dtype}, {flops / 1e9:.0f} GFLOP/s")
        theirs = LlamaCpp(llama_cpp, model, llama_cpp_dtype, Path(folder)) if llama_cpp else None
        tokenizer = AutoTokenizer.from_pretrained(model)
        for length in lengths or (200, 1200, 4000):
            text = tokenizer.encode(random_paragraphs(random.Random(0), length // 12 + 1))[:length]
            boundaries = np.linspace(length // 2, length, BOUNDARIES).astype(int).tolist()
            work = Work(model, dtype, text, boundaries, SAMPLES, tokens, tokenizer.eos_token_id)
            ours = in_own_process("psc", "psc", work)
            ceiling = work.written / least_seconds(model, flops, length, work.written)
            print(f"{length:,} tokens")
            share = f"{ours.rate / ceiling:.0%} of the ceiling of {ceiling:.4g}"
            print(f"{describe(ours)}, {share}", flush=True)
            for other in () if alone else other_ways(work, old, theirs):
                print(f"{describe(other)}; psc is {ours.rate / other.rate:.2f} times", flush=True)


def run_worker(writer: str, path: str) -> None:
    """Replace the work in a file by the seconds that it takes."""
    work = Work(**json.loads(Path(path).read_text()))
    Path(path).write_text(str(WRITERS[writer](work)))


if __name__ == "__main__":
    if sys.argv[1:2] == ["worker"]:
        run_worker(*sys.argv[2:])
    else:
        main()
