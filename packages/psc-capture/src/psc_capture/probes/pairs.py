"""Has the model answer the two-topic prompts, and measures whether it followed them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from psc_capture.model.identity import model_settings
from psc_capture.probes.topics import Topics
from psc_core import Document, Generation, LanguageModel, PscError, Request, Sampling, kit

_FIRST, _SECOND = Sampling(max_new_tokens=128), Sampling(max_new_tokens=64)
_PART_SIZE = 128
_SCHEMA = pa.schema(
    dict.fromkeys(("id", "paragraph", "fault"), pa.string())
    | dict.fromkeys(("prompts", "nexts"), pa.list_(pa.string()))
)


@dataclass(frozen=True)
class Pair:
    """Two responses, A and B, that share their first paragraph and differ in the second."""

    id: str
    paragraph: str
    prompts: list[str]
    nexts: list[str]
    fault: str | None
    """How the model failed the instruction, if it did."""


def _without_thinking(model: LanguageModel, prompt: str) -> str:
    """What a reasoning model's response must open with, for it to answer at once."""
    if len(model.tokenize("</think>")) > 1:
        return ""
    opened = model.detokenize(model.tokenize_prompt(prompt)).rstrip().endswith("<think>")
    return "<think>\n" * (not opened) + "\n</think>\n\n"


def up_to_boundary(model: LanguageModel, prompt: str, text: str) -> list[int]:
    """The tokens of a response that has got to a paragraph break after `text`, or to its start."""
    completion = _without_thinking(model, prompt) + f"{text.rstrip()}\n\n" * bool(text) + "A"
    found = model.tokenize_document(Document(prompt=prompt, completion=completion))
    if found.too_long or not found.boundaries:
        raise PscError("A two-topic prompt and its first paragraph do not fit the model's context.")
    return found.tokens[: found.boundaries[-1].position + 1]


def answer_pairs(
    model: LanguageModel,
    topics: list[Topics],
    form: str,
    scorer: kit.Recipe,
    seed: int,
    folder: Path,
) -> list[Pair]:
    """Every pair, usable or not. They are kept in `folder`, to be looked at and to resume from."""
    settings = {
        "model": model_settings(model.info),
        "topics": kit.digest([(one.model_dump(), one.prompts(form)) for one in topics]),
        "scorer": scorer.settings,
        "seed": seed,
    }
    provenance = kit.Provenance(
        format="pairs", settings=settings, defaults={"scorer": scorer.defaults}
    )
    output = kit.TableOutput(folder / f"pairs-{form}.parquet", _SCHEMA, provenance, _PART_SIZE)
    work = partial(_answer, model, form, scorer, seed)
    kit.run_parts("pairs", work, topics, len(topics), output)
    pairs = [Pair(**row) for row in pq.read_table(output.path).to_pylist()]
    faults = Counter(pair.fault for pair in pairs if pair.fault)
    reasons = "; ".join(f"{count} {fault}" for fault, count in faults.most_common())
    usable = len(pairs) - faults.total()
    kit.note(f"In the {form} form, {usable} of {len(pairs)} pairs are usable. {reasons}".strip())
    return pairs


def _answer(
    model: LanguageModel, form: str, scorer: kit.Recipe, seed: int, topics: list[Topics]
) -> list[kit.Row]:
    def write(cases: list[tuple[Topics, int, str]], sampling: Sampling) -> Iterator[Generation]:
        """The paragraph after each text, under prompt A (side 0) or B."""
        requests = [
            Request(
                up_to_boundary(model, one.prompts(form)[side], text),
                kit.derive_seed(seed, one.id, side if text else -1),
            )
            for one, side, text in cases
        ]
        return iter(model.generate(requests, sampling))

    given = [kit.first_paragraph(one.paragraph) if form == "named" else "" for one in topics]
    written = write([(t, 0, "") for t, text in zip(topics, given, strict=True) if not text], _FIRST)
    firsts = [Generation(text, [], finished=True) if text else next(written) for text in given]
    cases = zip(topics, firsts, strict=True)
    nexts = write([(one, side, first.text) for one, first in cases for side in (0, 1)], _SECOND)
    texts = [[first.text, next(nexts).text, next(nexts).text] for first in firsts]
    faults = _faults(topics, texts, form, scorer)
    return [
        {
            "id": one.id,
            "paragraph": first.text,
            "prompts": one.prompts(form),
            "nexts": own[1:],
            "fault": fault if first.finished else "never ended the first paragraph",
        }
        for one, first, own, fault in zip(topics, firsts, texts, faults, strict=True)
    ]


def _faults(
    topics: list[Topics], texts: list[list[str]], form: str, scorer: kit.Recipe
) -> list[str | None]:
    """A paragraph follows the prompt if, of the pair's three topics, its own is the nearest."""
    names = [[one.first, one.second, one.other] for one in topics]
    asked = [(t, n) for own, three in zip(texts, names, strict=True) for t in own for n in three]
    scores = scorer.build().score(*map(list, zip(*asked, strict=True)))
    nearness = {
        key: next(iter(s.values.values())) or 0 for key, s in zip(asked, scores, strict=True)
    }

    def fault(paragraphs: Sequence[str], three: Sequence[str]) -> str | None:
        if not all(paragraphs):
            return "ended early"
        for text, topic in zip(paragraphs, three, strict=True):
            if any(
                nearness[text, rival] >= nearness[text, topic] for rival in set(three) - {topic}
            ):
                return "left a topic out"
        named = (
            n.lower().removeprefix("the ") in t.lower()
            for t, n in zip(paragraphs, three, strict=True)
        )
        return "named a topic" if form == "unnamed" and any(named) else None

    return list(map(fault, texts, names))
