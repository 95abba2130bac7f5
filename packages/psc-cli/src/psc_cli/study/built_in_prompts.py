"""The prompts that ship with psc: writing tasks in the post's form, questions, and arithmetic."""

import json
from pathlib import Path

from psc_core import PscError
from psc_core.kit import Row, derive_seed, digest, write_text

_TYPES = "an essay", "a blog post", "an article", "a short guide", "a magazine feature", "a report"
_TITLES = ("{}", "{} Explained", "Understanding {}", "All About {}", "A Closer Look at {}")
_LENGTHS = (150, 200, 250)
_ARITHMETIC = "What is {} times {}? Work it out in a few short steps, and end with the result."
_FACTORS, _PROBLEMS = (range(100, 1000), range(21, 100)), 3000
_SMALL_WORDS = {"and", "of", "the", "in", "on", "for", "at", "to", "a"}


def built_in_prompts(name: str = "built-in") -> list[Row]:
    """In a fixed, shuffled order, so that the first N are as varied as the whole."""
    sources = {"built-in-questions": _questions, "built-in-arithmetic": _arithmetic}
    prompts = sources.get(name, _writing_tasks)()
    return sorted(prompts, key=lambda row: digest("order", row["id"]))


def _arithmetic() -> list[Row]:
    """Products of one size, so that the length of the numbers does not give the difficulty away."""
    prompts = {}
    for number in range(_PROBLEMS):
        a, b = (span[derive_seed(number, span.start) % len(span)] for span in _FACTORS)
        prompts[a, b] = {
            "id": f"{a}x{b}",
            "prompt": _ARITHMETIC.format(a, b),
            "answer": a * b,
        }
    return list(prompts.values())


def _questions() -> list[dict[str, str]]:
    questions = []
    for field in Path(__file__).with_name("questions.txt").read_text("utf-8").strip().split("\n\n"):
        topic, *lines = field.splitlines()
        questions += [
            {"id": f"{topic}-{n}", "prompt": q, "topic": topic} for n, q in enumerate(lines)
        ]
    return questions


def _writing_tasks() -> list[dict[str, str]]:
    prompts = []
    for field in Path(__file__).with_name("topics.txt").read_text("utf-8").strip().split("\n\n"):
        aspects, *lines = field.splitlines()
        for topic in " ".join(lines).split(", "):
            words = (w if w in _SMALL_WORDS else w[0].upper() + w[1:] for w in topic.split())
            title = _pick(_TITLES, topic).format(" ".join(words))
            a, b, c = sorted(aspects.split("; "), key=lambda one: digest(topic, one))[:3]
            prompt = (
                f'Write {_pick(_TYPES, topic)}, titled "{title[0].upper()}{title[1:]}", which '
                f"includes {a}, {b} and {c}, approximately {_pick(_LENGTHS, topic)} words."
            )
            prompts.append({"id": topic.lower().replace(" ", "-"), "prompt": prompt})
    return prompts


def _pick(choices: tuple, topic: str) -> str:
    return str(min(choices, key=lambda choice: digest(topic, choice)))


def write_built_in_prompts(path: Path, name: str) -> None:
    text = "".join(json.dumps(row) + "\n" for row in built_in_prompts(name))
    # A file that is missing, cut short or zeroed holds at most the start of the text.
    held = path.read_bytes() if path.exists() else b""
    if held != text.encode() and text.encode().startswith(held.rstrip(b"\0")):
        write_text(path, text)
    elif held.splitlines() != text.encode().splitlines():
        raise PscError(f"{path} holds other prompts. Use --prompts {path}, or another folder.")
