"""Peak memory of generate, capture and decode, at 1 and 10 times the documents.

uv run python benchmarks/flat_memory.py [DOCUMENTS]

The model is a small random one, so that what grows with the corpus is not hidden by its weights.
"""

import random
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from made_up import WORDS, save_random_model, write_jsonl
from measuring import measure, psc


def save_model(folder: str) -> None:
    sizes = {"hidden_size": 256, "num_hidden_layers": 4, "head_dim": 16}
    save_random_model(folder, "distilbert/distilgpt2", tie_word_embeddings=True, **sizes)


def corpus_rows(documents: int) -> Iterator[dict[str, str]]:
    draw = random.Random(0)
    for number in range(documents):
        paragraphs = [" ".join(draw.choices(WORDS, k=5)) for _ in range(10)]
        yield {"prompt": f"Write {number}", "completion": "\n\n".join(paragraphs)}


def peak_gb_by_stage(folder: Path, documents: int) -> dict[str, float]:
    corpus = folder / f"{documents}.jsonl"
    store = folder / str(documents)
    write_jsonl(corpus, corpus_rows(documents))
    model = "-m", folder / "model"
    arguments = {
        "generate": (corpus, *model, "--max-new-tokens", 2, "-o", f"{store}-written.jsonl"),
        "capture": (corpus, *model, "-o", store),
        "decode": (store, "-d", "continuation", "-O", "max_new_tokens=2", "-o", f"{store}.parquet"),
    }
    return {stage: psc(stage, *words).peak_gb for stage, words in arguments.items()}


def main(documents: int = 1024) -> None:
    with TemporaryDirectory() as folder:
        measure(sys.executable, __file__, "model", Path(folder, "model"))
        small = peak_gb_by_stage(Path(folder), documents)
        large = peak_gb_by_stage(Path(folder), 10 * documents)
    for stage in small:
        growth = large[stage] / small[stage]
        print(f"{stage}: {small[stage]:.2f} GB, then {large[stage]:.2f} GB: {growth:.2f} times")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["model", path]:
            save_model(path)
        case arguments:
            main(*map(int, arguments))
