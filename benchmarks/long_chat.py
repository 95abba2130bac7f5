"""The time to capture a chat of 200 turns, against the same text in one response.

uv run python benchmarks/long_chat.py [TOKENIZER]

The model is a small random one, so that its passes do not hide the time spent on the text.
"""

import random
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psc_capture
from made_up import SMALL_MODEL, random_paragraphs, save_random_model, write_jsonl
from measuring import psc

TURNS = 200
REPEATS = 3


def capture_seconds(folder: Path, name: str, row: dict) -> float:
    """The least processor time of several captures, so that loading the model does not count."""
    corpus = folder / f"{name}.jsonl"
    write_jsonl(corpus, [row])
    times = []
    for repeat in range(REPEATS):
        started = time.process_time()
        psc_capture.capture(corpus, str(folder / "model"), folder / f"{name}-{repeat}")
        times.append(time.process_time() - started)
    return min(times)


def command_seconds(folder: Path, name: str) -> float:
    """The processor time of the whole command, on the corpus that `capture_seconds` has written."""
    output = folder / f"{name}-command"
    run = psc("capture", folder / f"{name}.jsonl", "-m", folder / "model", "-o", output)
    return run.processor_seconds


def main(tokenizer_name: str = SMALL_MODEL) -> None:
    draw = random.Random(0)
    messages = []
    for _ in range(TURNS):
        messages.append({"role": "user", "content": random_paragraphs(draw, 1)})
        messages.append({"role": "assistant", "content": random_paragraphs(draw, 2)})
    joined = "\n\n".join(message["content"] for message in messages)
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        save_random_model(folder / "model", tokenizer_name)
        response = capture_seconds(folder, "response", {"prompt": "Go on.", "completion": joined})
        chat = capture_seconds(folder, "chat", {"messages": messages})
        report("With the model loaded", response, chat)
        report("As a command", command_seconds(folder, "response"), command_seconds(folder, "chat"))


def report(setting: str, response: float, chat: float) -> None:
    ratio = chat / response
    print(f"{setting}: one response takes {response:.2f} s, {TURNS} turns {ratio:.2f} times that")


if __name__ == "__main__":
    main(*sys.argv[1:])
