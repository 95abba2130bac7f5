"""Has the model answer the two-topic prompts, and measures whether it followed them."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from psc_capture.backends.identity import model_content, model_settings
from psc_capture.probes.topics import Topics
from psc_core import Division, Document, Generation, LanguageModel, PscError, Request, Sampling, kit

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


@dataclass(frozen=True)
class Responder:
    """The model in a two-topic probe, with the unit that it writes."""

    model: LanguageModel
    division: Division
    device: str = "auto"
    """Where its answers are scored."""

    @property
    def gap(self) -> str:
        """What stands between the two parts of a response."""
        return {"sentence": " ", "line": "\n"}.get(self.division.unit, "\n\n")

    def up_to_boundary(self, prompt: str, text: str) -> list[int]:
        """The tokens of a response that has got to a break after `text`, or to its start."""
        document, text = Document(prompt=prompt), text.rstrip()
        if text and self.division.unit == "turn":
            said = zip(("user", "assistant", "user"), (prompt, text, "Go on."), strict=True)
            document, text = Document(history=[{"role": r, "content": c} for r, c in said]), ""
        completion = self._without_thinking(document) + (text + self.gap) * bool(text) + "A"
        document = document.model_copy(update={"completion": completion})
        whole = self.model.render(document)
        if len(whole.tokens) > whole.context:
            raise PscError("A two-topic prompt and its first part do not fit the model's context.")
        return whole.tokens[: bisect_right(whole.ends, len(whole.text) - 1)]

    def _without_thinking(self, document: Document) -> str:
        """What a reasoning model's response must open with, for it to answer at once."""
        answered = self.model.render(document.model_copy(update={"completion": "A"}))
        markers = answered.markers
        if markers is None or markers.channels:
            return ""
        before_answer = answered.text[: answered.sections[-1].start].rstrip()
        if before_answer.endswith((markers.close, markers.answer_header or markers.close)):
            return ""
        return markers.empty_reasoning

    def tokenize_next(self, text: str) -> list[int]:
        """The tokens of the second part. A space belongs to the token after it."""
        return self.model.tokenize(" " * (self.gap == " ") + text)


def answer_pairs(
    responder: Responder,
    topics: list[Topics],
    form: str,
    scorer: kit.Recipe,
    seed: int,
    folder: Path,
) -> list[Pair]:
    """Every pair, usable or not. They are kept in `folder`, to be looked at and to resume from."""
    info, unit = responder.model.info, responder.division.unit
    settings = {
        "model": model_settings(info),
        "topics": kit.digest([(one.model_dump(), one.prompts(form, unit)) for one in topics]),
        "scorer": scorer.settings,
        "seed": seed,
        "unit": unit,
    }
    observed = model_content(info) | {"scorer_files": scorer.files}
    provenance = kit.Provenance(
        format="pairs",
        settings=settings | observed,
        defaults={"scorer": scorer.defaults, "unit": "paragraph"},
        observed=tuple(observed),
    )
    output = kit.TableOutput(folder / f"pairs-{form}.parquet", _SCHEMA, provenance, _PART_SIZE)
    work = partial(_answer, responder, form, scorer, seed)
    kit.run_parts("pairs", work, topics, len(topics), output)
    pairs = [Pair(**row) for row in kit.read_parquet(output.path).to_pylist()]
    faults = Counter(pair.fault for pair in pairs if pair.fault)
    reasons = "; ".join(f"{count} {fault}" for fault, count in faults.most_common())
    usable = len(pairs) - faults.total()
    kit.note(f"In the {form} form, {usable} of {len(pairs)} pairs are usable. {reasons}".strip())
    return pairs


def _answer(
    responder: Responder, form: str, scorer: kit.Recipe, seed: int, topics: list[Topics]
) -> list[kit.Row]:
    unit = responder.division.unit
    # The first part is a whole paragraph where the prompt has asked for one.
    whole = responder.division if unit in ("sentence", "line", "turn") else Division()

    def write(cases: list[tuple[Topics, int, str]], sampling: Sampling) -> Iterator[Generation]:
        """The paragraph after each text, under prompt A (side 0) or B."""
        requests = [
            Request(
                responder.up_to_boundary(one.prompts(form, unit)[side], text),
                kit.derive_seed(seed, one.id, side if text else -1),
            )
            for one, side, text in cases
        ]
        return iter(responder.model.generate(requests, sampling))

    given = [one.paragraph.strip() if form == "named" else "" for one in topics]
    given = [
        text[: first.end] if (first := Division().first(text, [], kit.Markers())) else ""
        for text in given
    ]
    written = write(
        [(t, 0, "") for t, text in zip(topics, given, strict=True) if not text],
        replace(_FIRST, division=whole),
    )
    firsts = [Generation(text, [], finished=True) if text else next(written) for text in given]
    cases = zip(topics, firsts, strict=True)
    nexts = write(
        [(one, side, first.text) for one, first in cases for side in (0, 1)],
        replace(_SECOND, division=responder.division),
    )
    texts = [[first.text, next(nexts).text, next(nexts).text] for first in firsts]
    faults = _faults(topics, texts, form, scorer, responder.device)
    return [
        {
            "id": one.id,
            "paragraph": first.text,
            "prompts": one.prompts(form, unit),
            "nexts": own[1:],
            "fault": fault if first.finished else "never ended the first paragraph",
        }
        for one, first, own, fault in zip(topics, firsts, texts, faults, strict=True)
    ]


def _faults(
    topics: list[Topics],
    texts: list[list[str]],
    form: str,
    scorer: kit.Recipe,
    device: str = "auto",
) -> list[str | None]:
    """A paragraph follows the prompt if, of the pair's three topics, its own is the nearest."""
    names = [[one.first, one.second, one.other] for one in topics]
    asked = [(t, n) for own, three in zip(texts, names, strict=True) for t in own for n in three]
    measure = scorer.build_on(device)
    scores = measure.score(*map(list, zip(*asked, strict=True)))
    nearness: dict[tuple[str, str], Any] = {}
    for key, score in zip(asked, scores, strict=True):
        metric, value = next(iter(score.values.items()))
        nearness[key] = value and (-value if measure.better.get(metric) == "lower" else value)

    def fault(paragraphs: Sequence[str], three: Sequence[str]) -> str | None:
        if not all(paragraphs):
            return "ended early"
        for text, topic in zip(paragraphs, three, strict=True):
            if any(nearness[text, one] is None for one in three):
                return "could not be scored"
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
