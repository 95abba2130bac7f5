"""Peak memory of `psc scan` at 1 and 10 times the transcripts, and its time against a capture's.

uv run python benchmarks/scan.py [TRANSCRIPTS]

The model is a small random one, so that what grows with the corpus is not hidden by its weights.
The forecast reads the middle one of its layers. A scan includes its database and its report.
"""

import random
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from made_up import SMALL_MODEL, WORDS, random_paragraphs, save_random_model, write_jsonl
from measuring import Measured, measure, psc

LAYERS = 8
TRAINING_TRANSCRIPTS = 100


def transcripts(count: int, seed: int) -> Iterator[dict]:
    """Yield conversations of two turns, which share a system message."""
    draw = random.Random(seed)
    for number in range(count):
        messages = [{"role": "system", "content": " ".join(WORDS * 5)}]
        for turn in range(2):
            messages.append({"role": "user", "content": f"Write {seed}.{number}.{turn}"})
            messages.append({"role": "assistant", "content": random_paragraphs(draw, 2)})
        yield {"messages": messages, "failed_task": draw.random() < 0.3}


def prepare(folder: Path) -> None:
    """Save a model, and a forecast of it."""
    import psc_capture
    import psc_maps

    model, corpus, store = folder / "model", folder / "training.jsonl", folder / "training"
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": LAYERS}
    save_random_model(model, SMALL_MODEL, tie_word_embeddings=True, **sizes)
    write_jsonl(corpus, transcripts(TRAINING_TRANSCRIPTS, seed=0))
    psc_capture.capture(corpus, str(model), store)
    light = {"no_context": True, "against": "none", "layers": str(LAYERS // 2 - 1)}
    psc_maps.forecast(store, "failed_task", folder / "forecast", **light)


def show(name: str, measured: Measured) -> None:
    print(f"{name}: {measured.peak_gb:.2f} GB, {measured.processor_seconds:.0f} processor seconds")
    sys.stdout.flush()


def main(count: int = 1000) -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        measure(sys.executable, __file__, "prepare", folder)
        scans = []
        for size in (count, 10 * count):
            corpus = folder / f"{size}.jsonl"
            write_jsonl(corpus, transcripts(size, seed=1))
            scans.append(psc("scan", folder / "forecast", corpus, "-o", folder / f"scan{size}"))
            show(f"scan of {size:,}", scans[-1])
        corpus = folder / f"{count}.jsonl"
        capture = psc("capture", corpus, "-m", folder / "model", "-o", folder / "store")
        show(f"capture of {count:,}", capture)
    print(f"Memory grows {scans[1].peak_gb / scans[0].peak_gb:.2f} times.")
    print(f"A scan takes {scans[0].processor_seconds / capture.processor_seconds:.2f} of the time.")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["prepare", path]:
            prepare(Path(path))
        case arguments:
            main(*map(int, arguments))
