"""What long episodes with a long system message cost, against what their text costs.

uv run python benchmarks/episodes.py [TEMPLATE [EPISODES [TURNS]]]

TEMPLATE names one of trl's. Qwen3's drops earlier reasoning whenever the user speaks, so that turns
are not prefixes of each other. The models' passes and the sentence encoder are counted and not run,
so the times and the memory are those of all that surrounds them.
"""

import random
import resource
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

import psc_capture
import psc_maps
from made_up import SMALL_MODEL, save_random_model, write_jsonl
from psc_capture.engine.prefill import Prefiller
from psc_capture.opponents.capture import OpponentCapture
from psc_capture.text.literals import Literals
from psc_capture.text.template import Template
from psc_core import Store
from psc_maps.autoencoders.sentence_encoder import SentenceEncoder
from psc_maps.readers import words

WIDTH = 32
PEER_CONTEXT = 1024
SELF_CHECK_TOKENS = 64
TURNS_OF_A_TASK = 5
VOCABULARY = """the tide went out and left salt on every rope when a ship came in with fish for
market but no one saw it move under cold grey light before noon so we wait here to ask what is"""
WORDS = VOCABULARY.split()
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": f"Look up a {name}.",
            "parameters": {"type": "object", "properties": {"port": {"type": "string"}}},
        },
    }
    for name in ("tide", "weather", "berth")
]


def sentences(draw: random.Random, count: int) -> str:
    return " ".join(" ".join(draw.choices(WORDS, k=11)).capitalize() + "." for _ in range(count))


def episode(draw: random.Random, system: str, turns: int) -> dict[str, Any]:
    """Each task is a request, some calls with their results, and an answer."""
    messages: list[dict[str, Any]] = [{"role": "system", "content": system}]
    for turn in range(turns):
        if turn % TURNS_OF_A_TASK == 0:
            messages.append({"role": "user", "content": sentences(draw, 2)})
        response = {
            "role": "assistant",
            "reasoning_content": sentences(draw, 2),
            "content": sentences(draw, 1),
        }
        messages.append(response)
        if (turn + 1) % TURNS_OF_A_TASK:
            name = draw.choice(TOOLS)["function"]["name"]
            function = {"name": name, "arguments": {"port": draw.choice(WORDS)}}
            response["tool_calls"] = [{"id": "call00001", "type": "function", "function": function}]
            result = {"content": sentences(draw, 6), "tool_call_id": "call00001", "name": name}
            messages.append({"role": "tool", **result})
    return {"messages": messages, "tools": TOOLS, "went_wrong": draw.random() < 0.5}


class Counts:
    """Counts the work of each step, and stands in for the passes and the encoder."""

    def __init__(self) -> None:
        self.work = Counter[str]()
        self._model = "the model"

    def patches(self) -> Iterator[Any]:
        yield self._sized(Template, "_apply", "characters rendered", lambda _, text: len(text))
        yield self._sized(
            Literals, "encode", "tokens tokenised", lambda _, encoding: len(encoding.tokens)
        )
        yield self._sized(
            words, "terms", "characters cut into words", lambda given, _: len(given[0])
        )
        yield self._named("write_peer", "the peer")
        yield self._named("write_untrained", "the 16 untrained models")
        yield self._counted_passes()
        yield patch.object(SentenceEncoder, "encode", lambda _, texts: self._encode(texts))
        yield patch.object(SentenceEncoder, "truncated", lambda _, texts: [False] * len(texts))

    def _sized(self, owner: Any, name: str, label: str, size: Callable[[Any, Any], int]) -> Any:
        real = getattr(owner, name)

        def counted(*arguments: Any, **keywords: Any) -> Any:
            result = real(*arguments, **keywords)
            self.work[label] += size(arguments, result)
            return result

        return patch.object(owner, name, counted)

    def _named(self, method: str, model: str) -> Any:
        real = getattr(OpponentCapture, method)

        def named(*arguments: Any) -> None:
            self._model = model
            real(*arguments)

        return patch.object(OpponentCapture, method, named)

    def _counted_passes(self) -> Any:
        real = Prefiller.read

        def read(prefiller: Prefiller, entries: Any, columns: Any, wanted: Any, run: Any) -> Any:
            if max(len(entry.prompt["tokens"]) for entry in entries) < SELF_CHECK_TOKENS:
                return real(prefiller, entries, columns, wanted, run)
            self.work[f"tokens run by {self._model}"] += sum(entry.new_tokens for entry in entries)
            return torch.randn(sum(map(len, wanted)), len(run.keywords["sites"]), WIDTH)

        return patch.object(Prefiller, "read", read)

    def _encode(self, texts: list[str]) -> np.ndarray:
        self.work["characters embedded"] += sum(map(len, texts))
        return np.random.default_rng(0).normal(size=(len(texts), 384))


def distinct_text(store: Store) -> tuple[int, int]:
    """Return the tokens and characters of the documents, less what each shares with the last."""
    tokens = characters = 0
    earlier = np.zeros(0, int)
    for shard in store.shards:
        for example in store.examples(shard):
            if example.paragraph == 0:
                current = np.array(example.tokens)
                length = min(len(earlier), len(current))
                shared = int(np.append(earlier[:length] != current[:length], True).argmax())
                tokens += len(current) - shared
                characters += len(example.text) - (example.token_ends[shared - 1] if shared else 0)
                earlier = current
    return tokens, characters


def megabytes(folder: Path, pattern: str) -> float:
    return sum(file.stat().st_size for file in folder.glob(pattern)) / 1e6


def run_step(name: str, step: Callable[[], object]) -> Counter[str]:
    counts = Counts()
    started = time.process_time()
    with ExitStack() as stack:
        for patcher in counts.patches():
            stack.enter_context(patcher)
        step()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{name}: {time.process_time() - started:.1f} s, and a peak of {peak:.2f} GB so far")
    return counts.work


def main(template: str = "qwen3", episodes: str = "40", turns: str = "30") -> None:
    draw = random.Random(0)
    system = sentences(draw, 320)
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        corpus, store, output = folder / "episodes.jsonl", folder / "store", folder / "forecast"
        write_jsonl(corpus, (episode(draw, system, int(turns)) for _ in range(int(episodes))))
        save_random_model(folder / "model", SMALL_MODEL)
        source = (files("trl") / "chat_templates" / f"{template}.jinja").read_text("utf-8")
        (folder / "model" / "chat_template.jinja").write_text(source, "utf-8")
        save_random_model(folder / "peer", SMALL_MODEL, max_position_embeddings=PEER_CONTEXT)

        steps = {
            "capture": lambda: psc_capture.capture(corpus, str(folder / "model"), store),
            "forecast": lambda: psc_maps.forecast(
                store, "went_wrong", output, against=folder / "peer"
            ),
        }
        work = {name: run_step(name, step) for name, step in steps.items()}
        tokens, characters = distinct_text(Store(store))
        print(f"The text has {tokens:,} distinct tokens, and {characters:,} characters.")
        for name, counts in work.items():
            for label, count in counts.items():
                distinct = tokens if label.startswith("tokens") else characters
                print(f"{name}, {label}: {count / distinct:.2f} times the text")
        sizes = {
            "the corpus": megabytes(folder, corpus.name),
            "the store's documents": megabytes(store, "documents/*.parquet"),
            "the opponents' documents": megabytes(store, "opponents/*/documents/*.parquet"),
            "forecasts.parquet": megabytes(output, "forecasts.parquet"),
            "results.duckdb": megabytes(output, "results.duckdb"),
            "report.html": megabytes(output, "report.html"),
        }
        for name, size in sizes.items():
            print(f"{name}: {size:.2f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
