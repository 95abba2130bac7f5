"""The prompts that ship with psc: writing tasks, questions to reason about, and sums to do."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from psc_cli.study.word_problems import word_problems
from psc_core import PscError
from psc_core.internal import Row, write_text
from psc_core.kit import derive_seed, digest

T = TypeVar("T")

_TEXT_TYPES = (
    "an essay",
    "a blog post",
    "an article",
    "a short guide",
    "a magazine feature",
    "a report",
)
_TITLES = ("{}", "{} Explained", "Understanding {}", "All About {}", "A Closer Look at {}")
_LENGTHS_IN_WORDS = (150, 200, 250)
_UNCAPITALISED = {"and", "of", "the", "in", "on", "for", "at", "to", "a"}

_ARITHMETIC = "What is {} times {}? Work it out in a few short steps, and end with the result."
_FIRST_FACTORS = range(100, 1000)
_SECOND_FACTORS = range(21, 100)
_PRODUCTS_DRAWN = 3000


def built_in_prompts(name: str = "built-in") -> list[Row]:
    """Return a set of prompts in a fixed, shuffled order, so that the first N are varied too."""
    if name == "built-in-questions":
        prompts = _questions()
    elif name == "built-in-arithmetic":
        prompts = _arithmetic()
    elif name == "built-in-word-problems":
        prompts = word_problems()
    else:
        prompts = _writing_tasks()
    return sorted(prompts, key=lambda row: digest("order", row["id"]))


def write_built_in_prompts(path: Path, name: str) -> None:
    """Write a set of prompts as JSON lines, if need be. Raises if the file holds other prompts."""
    text = "".join(json.dumps(row) + "\n" for row in built_in_prompts(name))
    wanted = text.encode()
    held = path.read_bytes() if path.exists() else b""
    # A file that is missing, cut short or zeroed holds at most the start of the text.
    if held != wanted and wanted.startswith(held.rstrip(b"\0")):
        write_text(path, text)
    elif held.splitlines() != wanted.splitlines():
        raise PscError(f"{path} holds other prompts. Use --prompts {path}, or another folder.")


def _arithmetic() -> list[Row]:
    """Return products of one size, so that their length does not give the difficulty away."""
    prompts = {}  # By id, since a pair of factors may be drawn twice.
    for draw in range(_PRODUCTS_DRAWN):
        first = _draw_factor(_FIRST_FACTORS, draw)
        second = _draw_factor(_SECOND_FACTORS, draw)
        name = f"{first}x{second}"
        prompt = _ARITHMETIC.format(first, second)
        prompts[name] = {"id": name, "prompt": prompt, "answer": first * second}
    return list(prompts.values())


def _draw_factor(factors: range, draw: int) -> int:
    return factors[derive_seed(draw, factors.start) % len(factors)]


def _questions() -> list[Row]:
    prompts = []
    for topic, *questions in _read_blocks("questions.txt"):
        for number, question in enumerate(questions):
            prompts.append({"id": f"{topic}-{number}", "prompt": question, "topic": topic})
    return prompts


def _writing_tasks() -> list[Row]:
    """Return a task for each topic. A block of topics.txt starts with the aspects of its topics."""
    prompts = []
    for aspects, *lines in _read_blocks("topics.txt"):
        for topic in " ".join(lines).split(", "):
            prompt = _writing_task(topic, aspects.split("; "))
            prompts.append({"id": topic.lower().replace(" ", "-"), "prompt": prompt})
    return prompts


def _writing_task(topic: str, aspects: list[str]) -> str:
    words = [word if word in _UNCAPITALISED else _capitalise(word) for word in topic.split()]
    title = _capitalise(_shuffled(_TITLES, topic)[0].format(" ".join(words)))
    text_type = _shuffled(_TEXT_TYPES, topic)[0]
    length = _shuffled(_LENGTHS_IN_WORDS, topic)[0]
    first, second, third = _shuffled(aspects, topic)[:3]
    return (
        f'Write {text_type}, titled "{title}", which includes {first}, {second} and {third}, '
        f"approximately {length} words."
    )


def _shuffled(choices: Sequence[T], topic: str) -> list[T]:
    """Return the choices in an order that depends on the topic alone."""
    return sorted(choices, key=lambda choice: digest(topic, choice))


def _capitalise(text: str) -> str:
    return text[0].upper() + text[1:]


def _read_blocks(file_name: str) -> list[list[str]]:
    """Return the lines of each block of a file beside this one. Blank lines separate the blocks."""
    text = Path(__file__).with_name(file_name).read_text("utf-8")
    return [block.splitlines() for block in text.strip().split("\n\n")]
