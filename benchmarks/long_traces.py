"""Memory at 1 and 10 times a document's length, and what a conversation's turns save by sharing.

uv run python benchmarks/long_traces.py

The model is a small random one, so that what grows with the text is not hidden by its weights.
"""

import random
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from made_up import SMALL_MODEL, random_paragraphs, save_random_model, write_jsonl
from measuring import measure, psc, seconds

DOCUMENTS = 8
TURNS = 20


def print_memory(folder: Path, paragraphs: int, draw: random.Random) -> None:
    corpus = folder / f"{paragraphs}.jsonl"
    store = folder / str(paragraphs)
    rows = [
        {"prompt": f"Write {number}", "completion": random_paragraphs(draw, paragraphs)}
        for number in range(DOCUMENTS)
    ]
    write_jsonl(corpus, rows)
    captured = psc("capture", corpus, "-m", folder / "model", "-o", store)
    decoded = psc("decode", store, "-d", "previous", "--split", "all", "-o", f"{store}.parquet")
    size = sum(file.stat().st_size for file in store.rglob("*") if file.is_file())
    print(
        f"{DOCUMENTS} documents of {paragraphs} paragraphs: a store of {size / 1e6:.1f} MB; "
        f"capture peaks at {captured.peak_gb:.3f} GB, and decode at {decoded.peak_gb:.3f} GB"
    )


def capture_seconds(store: Path, rows: list[dict]) -> float:
    # Not at the top, or this process's memory would count towards the peaks of its children.
    from psc_capture import capture
    from psc_core import Workers

    corpus = store.with_suffix(".jsonl")
    write_jsonl(corpus, rows)
    return seconds(lambda: capture(corpus, SMALL_MODEL, store, workers=Workers(part_size=1)))


def print_gain_of_sharing(folder: Path, draw: random.Random) -> None:
    messages = []
    separate_turns = []
    for _ in range(TURNS):
        messages.append({"role": "user", "content": random_paragraphs(draw, 1)})
        response = random_paragraphs(draw, 1)
        separate_turns.append({"messages": list(messages), "completion": response})
        messages.append({"role": "assistant", "content": response})
    capture_seconds(folder / "loading", [{"messages": messages[:2]}])
    apart = capture_seconds(folder / "apart", separate_turns)
    shared = capture_seconds(folder / "shared", [{"messages": messages}])
    ratio = apart / shared
    print(f"A conversation of {TURNS} turns is captured {ratio:.1f} times as fast as turn by turn")


def main() -> None:
    draw = random.Random(0)
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        measure(sys.executable, __file__, "model", folder / "model")
        for paragraphs in (130, 1300):
            print_memory(folder, paragraphs, draw)
        print_gain_of_sharing(folder, draw)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["model", path]:
            save_random_model(path, SMALL_MODEL)
        case _:
            main()
