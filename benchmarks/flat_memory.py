"""Peak memory of generate, capture and decode, at 1 and 10 times the documents.

uv run python benchmarks/flat_memory.py [DOCUMENTS]

The model is a small random one, so that what grows with the corpus is not hidden by its weights.
"""

import json
import random
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import measure, psc

WORDS = ["the", "tide", "went", "out", "and", "left", "salt", "on", "every", "rope"]


def save_model(folder: str) -> None:
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 256, "intermediate_size": 64, "num_hidden_layers": 4, "head_dim": 16}
    config = LlamaConfig(vocab_size=50257, num_attention_heads=2, tie_word_embeddings=True, **sizes)
    LlamaForCausalLM(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained("distilbert/distilgpt2").save_pretrained(folder)


def peaks(folder: Path, documents: int) -> dict[str, float]:
    draw, corpus, store = random.Random(0), folder / f"{documents}.jsonl", folder / str(documents)
    with corpus.open("w") as file:
        for n in range(documents):
            text = "\n\n".join(" ".join(draw.choices(WORDS, k=5)) for _ in range(10))
            print(json.dumps({"prompt": f"Write {n}", "completion": text}), file=file)
    model = "-m", folder / "model"
    stages = {
        "generate": (corpus, *model, "--max-new-tokens", 2, "-o", f"{store}-written.jsonl"),
        "capture": (corpus, *model, "-o", store),
        "decode": (store, "-d", "continuation", "-O", "max_new_tokens=2", "-o", f"{store}.parquet"),
    }
    return {stage: psc(stage, *words).peak_gb for stage, words in stages.items()}


def main(documents: int) -> None:
    with TemporaryDirectory() as folder:
        measure(sys.executable, __file__, "model", Path(folder, "model"))
        small, large = (peaks(Path(folder), count) for count in (documents, 10 * documents))
    for stage, peak in small.items():
        print(
            f"{stage}: {peak:.2f} GB, then {large[stage]:.2f} GB: {large[stage] / peak:.2f} times"
        )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["model", path]:
            save_model(path)
        case given:
            main(int(given[0]) if given else 1024)
