"""Memory at 1 and 10 times a document's length, and what a conversation's turns save by sharing.

uv run python benchmarks/long_traces.py

The model is a small random one, so that what grows with the text is not hidden by its weights.
"""

import json
import random
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from flat_memory import WORDS
from measuring import measure, psc

DOCUMENTS, TURNS = 8, 20
draw = random.Random(0)


def text(paragraphs: int) -> str:
    return "\n\n".join(" ".join(draw.choices(WORDS, k=12)) + "." for _ in range(paragraphs))


def save_model(folder: str) -> None:
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    config = LlamaConfig(
        vocab_size=49152, num_attention_heads=2, max_position_embeddings=2**15, **sizes
    )
    LlamaForCausalLM(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").save_pretrained(folder)


def memory(folder: Path, paragraphs: int) -> None:
    corpus, store = folder / f"{paragraphs}.jsonl", folder / str(paragraphs)
    rows = ({"prompt": f"Write {n}", "completion": text(paragraphs)} for n in range(DOCUMENTS))
    corpus.write_text("".join(json.dumps(row) + "\n" for row in rows))
    captured = psc("capture", corpus, "-m", folder / "model", "-o", store)
    decoded = psc("decode", store, "-d", "previous", "--split", "all", "-o", f"{store}.parquet")
    size = sum(file.stat().st_size for file in store.rglob("*") if file.is_file())
    print(
        f"{DOCUMENTS} documents of {paragraphs} paragraphs: a store of {size / 1e6:.1f} MB; "
        f"capture peaks at {captured.peak_gb:.3f} GB, and decode at {decoded.peak_gb:.3f} GB"
    )


def turns(folder: Path) -> None:
    import psc_capture
    from psc_core import Workers

    def seconds(name: str, rows: list[dict]) -> float:
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        started = time.perf_counter()
        psc_capture.capture(
            folder / f"{name}.jsonl", model, folder / name, workers=Workers(part_size=1)
        )
        return time.perf_counter() - started

    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    said = [
        {"role": role, "content": text(1)} for _ in range(TURNS) for role in ("user", "assistant")
    ]
    seconds("loading", [{"messages": said[:2]}])
    apart = [
        {"messages": said[:n], "completion": said[n]["content"]} for n in range(1, len(said), 2)
    ]
    ratio = seconds("apart", apart) / seconds("shared", [{"messages": said}])
    print(f"A conversation of {TURNS} turns is captured {ratio:.1f} times as fast as turn by turn")


if __name__ == "__main__":
    if sys.argv[1:]:
        save_model(sys.argv[1])
        sys.exit()
    with TemporaryDirectory() as name:
        measure(sys.executable, __file__, Path(name, "model"))
        for length in (130, 1300):
            memory(Path(name), length)
        turns(Path(name))
