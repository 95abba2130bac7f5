"""Each stage beside the plain way, on the same model, precision and inputs, in one run.

uv run python benchmarks/stage_speed.py CORPUS [-m MODEL] [--llama-cpp FOLDER] [STAGE]...

CORPUS is the model's own, as `psc generate` writes it. psc's times are those of the functions
behind its commands, with reading and writing files. Loading the model is in neither.
`-m llama-3b-shape` is a random model of Llama-3.2-3B's shape, for a GPU.
"""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

import plain_stages as plain
import psc_capture
import psc_core
from llama_cpp_speed import tokens_per_second
from measuring import psc, seconds
from uneven import write_unevenly

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STAGES = ("generate", "uneven", "capture")
DECODERS = ("continuation", "blank", "cheat", "regenerated")
GUESS_TOKENS, CHEAT_TOKENS, UNEVEN_ROWS = 96, 5, 32
PLAIN_EXAMPLES = 32
"""The plain decoders take as long for every batch, so they are timed on an even sample."""


@dataclass
class Bench:
    name: str
    documents: list[psc_core.Document]
    generated: int
    captured: int
    decoded: int
    tokens: int
    llama_cpp: Path | None
    folder: Path

    @cached_property
    def ours(self) -> psc_core.LanguageModel:
        model = psc_core.load_model(self.name)
        model.generate([psc_core.Request(model.carrier())], psc_core.Sampling(max_new_tokens=2))
        return model

    @cached_property
    def theirs(self) -> Any:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        model = AutoModelForCausalLM.from_pretrained(self.name, dtype=self.ours.info.dtype)
        plain.generate(model.to(device), [self.ours.carrier()], 1, 2)
        return model

    def corpus(self, documents: int) -> Path:
        file = self.folder / f"corpus-{documents}.jsonl"
        lines = (
            one.model_dump_json(exclude_defaults=True) + "\n" for one in self.documents[:documents]
        )
        file.write_text("".join(lines), "utf-8")
        return file

    @cached_property
    def flops(self) -> float:
        """The most that the machine does in large matrix products, in this precision."""
        side = 2048 if self.theirs.device.type == "cpu" else 8192
        matrix = torch.rand(side, side).to(self.theirs.device, self.theirs.dtype)
        return 2 * side**3 / min(seconds(lambda: (matrix @ matrix)[0, 0].item()) for _ in range(9))

    def ceiling(self, tokens: int, head: bool) -> float:
        """The seconds that the weights' products alone would take for that many tokens."""
        weights = self.theirs.num_parameters(exclude_embeddings=True)
        unembedding = self.theirs.get_output_embeddings().weight.numel()
        tied = self.theirs.config.tie_word_embeddings
        return 2 * tokens * (weights + unembedding * (head - (not tied))) / self.flops

    @cached_property
    def prompts(self) -> list[list[int]]:
        return [self.ours.tokenize_prompt(one.prompt) for one in self.documents[: self.generated]]

    def generate(self) -> Iterator[str]:
        prompts = self.prompts
        file, model, counts = self.folder / "written.jsonl", self.theirs, []
        slow = seconds(lambda: counts.append(plain.generate(model, prompts, 64, self.tokens)))
        given = self.corpus(len(prompts)), self.name, file
        fast = seconds(partial(psc_capture.generate, *given, max_new_tokens=self.tokens))
        tokens = sum(len(one.completion_ids or ()) for one in psc_core.read_corpus(file))
        least = self.ceiling(tokens, head=True) + self.ceiling(sum(map(len, prompts)), head=False)
        yield line("generate", "tokens", counts[0] / slow, tokens / fast, tokens / least)
        if self.llama_cpp:
            sizes = sorted({min(size, len(prompts)) for size in (32, 64)})
            shape = round(statistics.mean(map(len, prompts))), round(tokens / len(prompts))
            theirs = tokens_per_second(
                self.llama_cpp, self.name, self.ours.info.dtype, sizes, *shape, self.folder
            )
            yield line(
                "generate, against llama.cpp", "tokens", theirs, tokens / fast, tokens / least
            )

    def uneven(self) -> Iterator[str]:
        """Both hold the same number of rows at once, as memory would make them for long traces."""
        prompts, lengths = self.prompts, list[int]()
        model = psc_core.load_model(self.name, batch_size=UNEVEN_ROWS)
        write_unevenly(model, prompts[:1], 1)
        fast = seconds(lambda: lengths.extend(write_unevenly(model, prompts, self.tokens // 4)))
        del self.ours  # psc keeps one model open, so the usual one has to be loaded again.
        slow = 0.0
        for start in range(0, len(prompts), UNEVEN_ROWS):
            rows = slice(start, start + UNEVEN_ROWS)
            given = self.theirs, prompts[rows], UNEVEN_ROWS, max(lengths[rows])
            slow += seconds(partial(plain.generate, *given, fixed=True))
        tokens = sum(lengths)
        least = self.ceiling(tokens, head=True) + self.ceiling(sum(map(len, prompts)), head=False)
        yield line("generate, uneven", "tokens", tokens / slow, tokens / fast, tokens / least)

    def _store(self, documents: int) -> psc_core.Store:
        psc_capture.capture(self.corpus(documents), self.name, self.folder / f"store-{documents}")
        return psc_core.Store(self.folder / f"store-{documents}")

    def capture(self) -> Iterator[str]:
        found = list(map(self.ours.tokenize_document, self.documents[: self.captured]))
        count = len(found)
        slow = seconds(partial(plain.capture, self.theirs, found))
        batch = 1536 if self.theirs.device.type == "cpu" else 16384
        bare = seconds(partial(plain.bare_forward, self.theirs, found, batch))
        fast = seconds(partial(self._store, count))
        needed = sum(one.boundaries[-1].position + 1 for one in found if one.boundaries)
        rates = count / fast, count / self.ceiling(needed, head=False)
        yield line("capture", "documents", count / slow, *rates)
        yield line("capture, against a bare pass", "documents", count / bare, *rates)

    def decode(self, decoder: str) -> Iterator[str]:
        store, file = self._store(self.decoded), self.folder / f"{decoder}.parquet"
        options = {"max_new_tokens": GUESS_TOKENS}
        fast = seconds(partial(psc_core.decode, store, decoder, file, options=options, split="all"))
        guesses = {
            one.example: one.text for one in psc_core.read_predictions(file) if not one.skipped
        }
        rows = [row for row in store.rows().to_pylist() if row["example"] in guesses]
        # At the least, each document has to be read once.
        ends = {row["document"]: row["position"] for row in rows}
        read = sum(ends.values()) if decoder == "regenerated" else 0
        answered, rows = len(rows), rows[:: max(1, len(rows) // PLAIN_EXAMPLES)][:PLAIN_EXAMPLES]
        prompts, streams = [self._prompt(decoder, row) for row in rows], None
        if decoder == "continuation":
            at = [row["shard"] for row in rows], [row["row"] for row in rows]
            streams = store.read(*at, psc_core.block_sites(store.model.layers))
        slow = seconds(
            partial(plain.generate, self.theirs, prompts, 8, GUESS_TOKENS, streams, True)
        )
        written = sum(len(self.ours.tokenize(text)) for text in guesses.values())
        least = self.ceiling(written, head=True) + self.ceiling(read, head=False)
        yield line(decoder, "examples", len(rows) / slow, answered / fast, answered / least)

    def _prompt(self, decoder: str, row: dict[str, Any]) -> list[int]:
        context, rest = row["tokens"][: row["position"] + 1], row["tokens"][row["position"] + 1 :]
        if decoder == "regenerated":
            return context
        return self.ours.carrier() + rest[: CHEAT_TOKENS * (decoder == "cheat")]


def line(stage: str, unit: str, slow: float, fast: float, ceiling: float) -> str:
    return (
        f"{stage}: other {slow:.3g}, psc {fast:.3g} {unit}/s: "
        f"{fast / slow:.2f} times, and {fast / ceiling:.0%} of the ceiling"
    )


def start_up() -> Iterator[str]:
    for word in ("--help", "plugins"):
        yield f"psc {word}: {statistics.median(psc(word).seconds for _ in range(9)):.2f} s"


def save_llama_shape(folder: Path) -> str:
    shape = {"hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 28}
    shape |= {"num_attention_heads": 24, "num_key_value_heads": 8, "vocab_size": 128256}
    config = LlamaConfig(**shape, max_position_embeddings=8192, tie_word_embeddings=True)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    AutoTokenizer.from_pretrained(SMALL).save_pretrained(folder)
    return str(folder)


@click.command(help=__doc__)
@click.argument("corpus")
@click.argument("stages", nargs=-1, type=click.Choice(["start", *STAGES, *DECODERS]))
@click.option("-m", "--model", default=SMALL)
@click.option("--generated", default=128, help="Documents to write again.")
@click.option("--tokens", default=192, help="The longest of them.")
@click.option("--llama-cpp", type=Path, help="Its source, built as docs/benchmarks.md says.")
@click.option("--captured", default=64, help="Documents to capture.")
@click.option("--decoded", default=24, help="Documents to decode every example of.")
def main(corpus: str, stages: tuple[str, ...], model: str, **sizes: Any) -> None:
    with TemporaryDirectory() as folder:
        model = save_llama_shape(Path(folder, "model")) if model == "llama-3b-shape" else model
        count = max(sizes[key] for key in ("generated", "captured", "decoded"))
        chosen = list(islice(psc_core.read_corpus(corpus), count))
        bench = Bench(model, chosen, folder=Path(folder), **sizes)
        print(f"{bench.theirs.device}, {bench.ours.info.dtype}, {bench.flops / 1e9:.0f} GFLOP/s")
        measures = {"start": start_up} | {name: getattr(bench, name) for name in STAGES}
        measures |= {name: partial(bench.decode, name) for name in DECODERS}
        for stage, measure in measures.items():
            if stage in stages or not stages:
                print(*measure(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
