"""Peak memory of the oracle's fit at 1 and 10 times the documents, and the cost of a random batch.

uv run python benchmarks/training_memory.py [DOCUMENTS]

The model is a small random one, so that what grows with the store is not hidden by its weights.
"""

import random
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from flat_memory import corpus_rows
from made_up import save_random_model, write_jsonl
from measuring import measure, processor_seconds, psc

BATCHES = 50
BATCH_SIZE = 32


def save_model(folder: str) -> None:
    sizes = {"hidden_size": 64, "num_hidden_layers": 4}
    save_random_model(folder, "distilbert/distilgpt2", tie_word_embeddings=True, **sizes)


def peak_gb_of_fit(folder: Path, documents: int) -> float:
    corpus = folder / f"{documents}.jsonl"
    store = folder / str(documents)
    write_jsonl(corpus, corpus_rows(documents))
    psc("capture", corpus, "-m", folder / "model", "-o", store)
    options = "-O", "epochs=1", "-O", "tokens=1", "-O", "rank=0"
    return psc("fit", store, "-d", "oracle", *options, "-o", f"{store}.safetensors").peak_gb


def compare_batches(path: Path) -> None:
    """Time random batches of a split on disk, and of the same one with its examples in memory."""
    from psc_core import Store
    from psc_core.internal import Split

    store = Store(path)
    examples = [example for shard in store.shards for example in store.examples(shard)]
    train = [example for example in examples if example.split == "train"]
    draw = random.Random(0)
    batches = [draw.sample(range(len(train)), BATCH_SIZE) for _ in range(BATCHES)]

    def read(split: Split) -> None:
        for batch in batches:
            split.batch(batch)
            for index in batch:
                split.following(index)

    on_disk = Split.of(store, "train", ["activations"], None)
    in_memory = Split(train, store.activations_of, ["activations"], None)
    read(in_memory)  # It fills the system's cache of files.
    slow, fast = (processor_seconds(partial(read, split)) for split in (on_disk, in_memory))
    print(f"a random batch: {1000 * slow / BATCHES:.1f} ms, {slow / fast:.2f} times that in memory")


def main(documents: int = 256) -> None:
    with TemporaryDirectory() as folder:
        measure(sys.executable, __file__, "model", Path(folder, "model"))
        small = peak_gb_of_fit(Path(folder), documents)
        large = peak_gb_of_fit(Path(folder), 10 * documents)
        print(f"fit: {small:.2f} GB, then {large:.2f} GB: {large / small:.2f} times", flush=True)
        compare_batches(Path(folder, str(10 * documents)))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["model", path]:
            save_model(path)
        case arguments:
            main(*map(int, arguments))
