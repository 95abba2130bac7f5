"""The prompts that ship with psc: writing tasks in the post's form, and questions to reason on."""

import json
from pathlib import Path

from psc_core import PscError
from psc_core.kit import digest, write_text

_TYPES = "an essay", "a blog post", "an article", "a short guide", "a magazine feature", "a report"
_TITLES = ("{}", "{} Explained", "Understanding {}", "All About {}", "A Closer Look at {}")
_LENGTHS = (150, 200, 250)
_SMALL_WORDS = {"and", "of", "the", "in", "on", "for", "at", "to", "a"}


def built_in_prompts(name: str = "built-in") -> list[dict[str, str]]:
    """In a fixed, shuffled order, so that the first N are as varied as the whole."""
    prompts = _writing_tasks() if name == "built-in" else _questions()
    return sorted(prompts, key=lambda row: digest("order", row["id"]))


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
    if not path.exists():
        write_text(path, text)
    elif path.read_bytes().splitlines() != text.encode().splitlines():
        raise PscError(f"{path} holds other prompts. Use --prompts {path}, or another folder.")
