"""Each stage beside the plain way, on the same model, precision and inputs, in one run.

uv run python benchmarks/stage_speed.py CORPUS [-m MODEL] [--llama-cpp FOLDER] [STAGE]...

CORPUS is the model's own, as `psc generate` writes it. psc's times are those of the functions
behind its commands, with reading and writing files. Loading the model is in neither.
`-m llama-3b-shape` is a random model of Llama-3.2-3B's shape, for a GPU.
"""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import torch
from transformers import AutoModelForCausalLM

import plain_stages as plain
import psc_capture
import psc_core
from ceiling import least_seconds, peak_flops
from llama_cpp_speed import LlamaCpp
from made_up import SMALL_MODEL, save_llama_shape
from measuring import psc, seconds, timed
from uneven import write_unevenly

DECODERS = ("continuation", "blank", "cheat", "regenerated")
GUESS_TOKENS = 96
CHEAT_TOKENS = 5
UNEVEN_ROWS = 32
PLAIN_EXAMPLES = 16
"""The plain decoders take as long for every batch, so they are timed on an even sample."""


@dataclass(frozen=True)
class Rates:
    """How many units a second a stage does: the other way, with psc, and at the machine's limit."""

    stage: str
    unit: str
    other: float
    psc: float
    ceiling: float

    def __str__(self) -> str:
        return (
            f"{self.stage}: other {self.other:.3g}, psc {self.psc:.3g} {self.unit}/s: "
            f"{self.psc / self.other:.2f} times, and {self.psc / self.ceiling:.0%} of the ceiling"
        )


@dataclass
class Bench:
    """The two copies of the model, and the inputs. The counts are those of the command's flags."""

    model_name: str
    documents: list[psc_core.Document]
    generated: int
    plain_generated: int
    captured: int
    decoded: int
    tokens: int
    llama_cpp: Path | None
    folder: Path

    @cached_property
    def psc_model(self) -> psc_core.LanguageModel:
        model = psc_core.load_model(self.model_name)
        model.generate([psc_core.Request(model.carrier())], psc_core.Sampling(max_new_tokens=2))
        model.streams([model.carrier()], [[-1]])  # The self-checks count as loading.
        return model

    @cached_property
    def plain_model(self) -> Any:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        dtype = self.psc_model.info.dtype
        model = AutoModelForCausalLM.from_pretrained(self.model_name, dtype=dtype).to(device)
        plain.generate(model, [self.psc_model.carrier()], batch_size=1, tokens=2)
        return model

    @cached_property
    def prompts(self) -> list[list[int]]:
        documents = self.documents[: self.generated]
        return [self.psc_model.tokenize_prompt(document.prompt) for document in documents]

    @cached_property
    def flops(self) -> float:
        return peak_flops(self.psc_model.info.dtype)

    def least_seconds(self, read: int, written: int = 0) -> float:
        return least_seconds(self.model_name, self.flops, read, written)

    def generate(self) -> Iterator[Rates]:
        output = self.folder / "written.jsonl"
        corpus = self._write_corpus(len(self.prompts))
        fast = seconds(
            partial(
                psc_capture.generate, corpus, self.model_name, output, max_new_tokens=self.tokens
            )
        )
        responses = psc_core.read_corpus(output)
        written = sum(len(response.completion_ids or ()) for response in responses)
        least = self.least_seconds(sum(map(len, self.prompts)), written)
        rates = partial(Rates, unit="tokens", psc=written / fast, ceiling=written / least)
        if self.plain_generated:
            prompts = self.prompts[: self.plain_generated]
            generate_plainly = partial(plain.generate, self.plain_model, prompts, 64, self.tokens)
            plain_written, slow = timed(generate_plainly)
            yield rates("generate", other=plain_written / slow)
        if self.llama_cpp:
            their_rate = self._llama_cpp_rate(self.llama_cpp, round(written / len(self.prompts)))
            yield rates("generate, against llama.cpp", other=their_rate)

    def _llama_cpp_rate(self, source: Path, steps: int) -> float:
        """The better of two batch sizes. The prompts' time counts, as in psc's figure."""
        theirs = LlamaCpp(source, self.model_name, self.psc_model.info.dtype, self.folder)
        batch_sizes = sorted({min(size, len(self.prompts)) for size in (32, 64)})
        runs = theirs.run(batch_sizes, round(statistics.mean(map(len, self.prompts))), steps)
        return max(run.rows * steps / (run.prompt_seconds + run.writing_seconds) for run in runs)

    def uneven(self) -> Iterator[Rates]:
        """Both hold the same number of rows at once, as memory would make them for long traces."""
        prompts = self.prompts
        model = psc_core.load_model(self.model_name, batch_size=UNEVEN_ROWS)
        write_unevenly(model, prompts[:1], median=1)
        lengths, fast = timed(partial(write_unevenly, model, prompts, median=self.tokens // 4))
        del self.psc_model  # psc keeps one model open, so the usual one has to be loaded again.
        generate_plainly = partial(plain.generate, self.plain_model, fixed_length=True)
        slow = 0.0
        for start in range(0, len(prompts), UNEVEN_ROWS):
            batch = slice(start, start + UNEVEN_ROWS)
            longest = max(lengths[batch])
            slow += seconds(partial(generate_plainly, prompts[batch], UNEVEN_ROWS, longest))
        written = sum(lengths)
        least = self.least_seconds(sum(map(len, prompts)), written)
        yield Rates("generate, uneven", "tokens", written / slow, written / fast, written / least)

    def capture(self) -> Iterator[Rates]:
        documents = list(map(self.psc_model.tokenize_document, self.documents[: self.captured]))
        count = len(documents)
        slow = seconds(partial(plain.capture, self.plain_model, documents))
        batch_tokens = 1536 if self.plain_model.device.type == "cpu" else 16384
        bare = seconds(partial(plain.bare_forward, self.plain_model, documents, batch_tokens))
        fast = seconds(partial(self._capture_store, count))
        least = self.least_seconds(sum(map(len, plain.needed_tokens(documents))))
        rates = Rates("capture", "documents", count / slow, count / fast, count / least)
        yield rates
        yield replace(rates, stage="capture, against a bare pass", other=count / bare)

    def decode(self, decoder: str) -> Iterator[Rates]:
        store = self._capture_store(self.decoded)
        output = self.folder / f"{decoder}.parquet"
        options = {"max_new_tokens": GUESS_TOKENS}
        fast = seconds(
            partial(psc_core.decode, store, decoder, output, options=options, split="all")
        )
        guesses = {
            prediction.example: prediction.text
            for prediction in psc_core.read_predictions(output)
            if not prediction.skipped
        }
        answered = [row for row in store.rows().to_pylist() if row["example"] in guesses]
        sample = answered[:: max(1, len(answered) // PLAIN_EXAMPLES)][:PLAIN_EXAMPLES]
        slow = self._plain_decoding_seconds(decoder, store, sample)
        read = 0
        if decoder == "regenerated":  # At the least, each document has to be read once.
            last_position = {row["document"]: row["position"] for row in answered}
            read = sum(last_position.values())
        written = sum(len(self.psc_model.tokenize(text)) for text in guesses.values())
        least = self.least_seconds(read, written)
        count = len(answered)
        stage = f"{decoder} on {count} examples"
        yield Rates(stage, "examples", len(sample) / slow, count / fast, count / least)

    def _plain_decoding_seconds(
        self, decoder: str, store: psc_core.Store, rows: list[dict[str, Any]]
    ) -> float:
        prompts = [self._plain_prompt(decoder, row) for row in rows]
        streams = None
        if decoder == "continuation":
            sites = psc_core.block_sites(store.model.layers)
            streams = store.activations(sites, examples=[row["example"] for row in rows])
        model = self.plain_model
        return seconds(
            partial(plain.generate, model, prompts, 8, GUESS_TOKENS, streams, fixed_length=True)
        )

    def _plain_prompt(self, decoder: str, row: dict[str, Any]) -> list[int]:
        unit_start = row["position"] + 1
        if decoder == "regenerated":
            return row["tokens"][:unit_start]
        if decoder == "cheat":
            return self.psc_model.carrier() + row["tokens"][unit_start : unit_start + CHEAT_TOKENS]
        return self.psc_model.carrier()

    def _write_corpus(self, count: int) -> Path:
        file = self.folder / f"corpus-{count}.jsonl"
        documents = self.documents[:count]
        lines = [document.model_dump_json(exclude_defaults=True) + "\n" for document in documents]
        file.write_text("".join(lines), "utf-8")
        return file

    def _capture_store(self, count: int) -> psc_core.Store:
        path = self.folder / f"store-{count}"
        psc_capture.capture(self._write_corpus(count), self.model_name, path)
        return psc_core.Store(path)


def start_up() -> Iterator[str]:
    for word in ("--help", "plugins"):
        yield f"psc {word}: {statistics.median(psc(word).seconds for _ in range(9)):.2f} s"


@click.command(help=__doc__)
@click.argument("corpus")
@click.argument(
    "stages", nargs=-1, type=click.Choice(["start", "generate", "uneven", "capture", *DECODERS])
)
@click.option("-m", "--model", default=SMALL_MODEL)
@click.option("--generated", default=128, help="Documents to write again.")
@click.option("--plain-generated", default=64, help="How many of them transformers writes too.")
@click.option("--tokens", default=192, help="The longest of them.")
@click.option("--llama-cpp", type=Path, help="Its source, built as docs/benchmarks.md says.")
@click.option("--captured", default=64, help="Documents to capture.")
@click.option("--decoded", default=64, help="Documents to decode every example of.")
def main(corpus: str, stages: tuple[str, ...], model: str, **sizes: Any) -> None:
    with TemporaryDirectory() as folder:
        if model == "llama-3b-shape":
            model = save_llama_shape(Path(folder, "model"))
        count = max(sizes["generated"], sizes["captured"], sizes["decoded"])
        documents = list(islice(psc_core.read_corpus(corpus), count))
        bench = Bench(model, documents, folder=Path(folder), **sizes)
        gigaflops = bench.flops / 1e9
        print(f"{bench.plain_model.device}, {bench.psc_model.info.dtype}, {gigaflops:.0f} GFLOP/s")
        measures = {
            "start": start_up,
            "generate": bench.generate,
            "uneven": bench.uneven,
            "capture": bench.capture,
        }
        for decoder in DECODERS:
            measures[decoder] = partial(bench.decode, decoder)
        for stage, measure in measures.items():
            if not stages or stage in stages:
                print(*measure(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
