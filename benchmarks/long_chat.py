"""The time to capture a chat of 200 turns, against the same text in one response.

uv run python benchmarks/long_chat.py [TOKENIZER]

The model is a small random one, so that its passes do not hide the time spent on the text.
"""

import json
import random
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

import psc_capture
from flat_memory import WORDS

TURNS, REPEATS = 200, 3
draw = random.Random(0)


def text(paragraphs: int) -> str:
    return "\n\n".join(" ".join(draw.choices(WORDS, k=12)) + "." for _ in range(paragraphs))


def save_model(folder: Path, tokenizer_name: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_name)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=2**15,
    )
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def capture_seconds(folder: Path, name: str, row: dict) -> float:
    """The least processor time of several captures, so that loading the model does not count."""
    corpus = folder / f"{name}.jsonl"
    corpus.write_text(json.dumps(row) + "\n")
    times = []
    for repeat in range(REPEATS):
        started = time.process_time()
        psc_capture.capture(corpus, str(folder / "model"), folder / f"{name}-{repeat}")
        times.append(time.process_time() - started)
    return min(times)


if __name__ == "__main__":
    messages = []
    for _ in range(TURNS):
        messages.append({"role": "user", "content": text(1)})
        messages.append({"role": "assistant", "content": text(2)})
    joined = "\n\n".join(message["content"] for message in messages)
    with TemporaryDirectory() as name:
        folder = Path(name)
        save_model(folder / "model", (sys.argv[1:] or ["HuggingFaceTB/SmolLM2-135M-Instruct"])[0])
        response = capture_seconds(folder, "response", {"prompt": "Go on.", "completion": joined})
        chat = capture_seconds(folder, "chat", {"messages": messages})
    print(
        f"One response takes {response:.2f} s, and {TURNS} turns {chat / response:.1f} times that"
    )
