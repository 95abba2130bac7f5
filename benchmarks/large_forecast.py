"""The peak memory of a forecast on 100,000 examples of 2,048 numbers a layer, with every reader.

The store stands in for both of its opponents, so their fits are measured but not their capture.

uv run python benchmarks/large_forecast.py [EXAMPLES]
"""

import random
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np

import psc_core
import psc_maps
from measuring import measure
from psc_core import internal

MODEL = psc_core.ModelInfo(name="planted", revision="0", layers=2, d_model=2048, dtype="bfloat16")
UNITS_PER_DOCUMENT = 50
EXAMPLES_PER_SHARD = 2500
TOKENS_PER_UNIT = 20
VOCABULARY = 50_000


def tokens_of(sentence: str) -> list[int]:
    return random.Random(sentence).choices(range(VOCABULARY), k=TOKENS_PER_UNIT)


def document_examples(name: str, sentences: list[str]) -> list[psc_core.Example]:
    """The first sentence is the prompt, and each later one is a unit."""
    prompt, *units = sentences
    boundaries = []
    seen_characters = len(prompt)
    for index, unit in enumerate(units):
        start = TOKENS_PER_UNIT * (index + 1)
        boundaries.append(
            psc_core.Boundary(
                start - 1, start + TOKENS_PER_UNIT, unit.strip(), seen=seen_characters
            )
        )
        seen_characters += len(unit)
    tokens = [token for sentence in sentences for token in tokens_of(sentence)]
    tokenized = psc_core.TokenizedDocument(tokens, boundaries, text="".join(sentences))
    document = psc_core.Document(id=name, prompt=prompt.strip())
    return list(internal.examples_of(document, tokenized, psc_core.split_of(name)))


def write_store(path: Path, size: int) -> None:
    """Each document has 50 of a shard's 100 sentences, which keeps the encoder's work short."""
    draw = random.Random(0)
    generator = np.random.default_rng(0)
    sites = psc_core.block_sites(MODEL.layers)
    shards = size // EXAMPLES_PER_SHARD
    output = internal.StoreOutput(
        path, internal.Manifest(settings={}, model=MODEL, sites=sites, shards=shards)
    )
    for shard in range(shards):
        words = [f"{draw.getrandbits(16):x}" for _ in range(1200)]
        sentences = [" ".join(words[start : start + 12]) + ". " for start in range(0, 1200, 12)]
        examples = []
        for number in range(EXAMPLES_PER_SHARD // UNITS_PER_DOCUMENT):
            chosen = draw.sample(sentences, UNITS_PER_DOCUMENT + 1)
            examples += document_examples(f"{shard}-{number}", chosen)
        shape = len(examples), len(sites), MODEL.d_model
        output.write(shard, (examples, generator.standard_normal(shape, np.float32)))


def fit(folder: Path) -> None:
    store = psc_core.Store(folder / "store")
    indices = np.arange(len(store.rows(["row"])))
    opponent = internal.Opponent(name="planted", parameters=None, store=store, indices=indices)
    opponents = internal.Opponents(visible=store, by_role={"untrained": opponent, "peer": opponent})
    with mock.patch.object(internal, "open_opponents", return_value=opponents):
        psc_maps.forecast(store, "last", folder / "out")


def main(size: int = 100_000) -> None:
    with TemporaryDirectory() as folder:
        # In a child, or this process's peak would count as the fit's.
        measure(sys.executable, __file__, "write", f"{folder}/store", size)
        usage = measure(sys.executable, __file__, "fit", folder)
    print(f"{size:,} examples: peak {usage.peak_gb:.2f} GB, {usage.seconds:.0f} s")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", path, count]:
            write_store(Path(path), int(count))
        case ["fit", path]:
            fit(Path(path))
        case arguments:
            main(*map(int, arguments))
