"""Has the model answer the two-topic prompts."""

from collections import Counter
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa

from psc_capture.backends.identity import model_content, model_settings
from psc_capture.probes.compliance import find_faults
from psc_capture.probes.responder import Responder
from psc_capture.probes.topics import Topics
from psc_core import Division, Generation, Request, Sampling, internal, kit

_FIRST_PART_TOKENS = 128
_SECOND_PART_TOKENS = 64
_PAIRS_IN_A_PART = 128
_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "paragraph": pa.string(),
        "fault": pa.string(),
        "prompts": pa.list_(pa.string()),
        "nexts": pa.list_(pa.string()),
    }
)


@dataclass(frozen=True)
class Pair:
    """Two responses, A and B, that share their first paragraph and differ in the second."""

    id: str
    paragraph: str
    """The first paragraph."""
    prompts: list[str]
    nexts: list[str]
    """The second paragraph under each of the two prompts."""
    fault: str | None
    """How the model failed the instruction, if it did."""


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
        "topics": kit.digest([(pair.model_dump(), pair.prompts(form, unit)) for pair in topics]),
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
    output = internal.TableOutput(
        folder / f"pairs-{form}.parquet", _SCHEMA, provenance, _PAIRS_IN_A_PART
    )
    work = partial(_answer, responder, form, scorer, seed)
    internal.run_parts("pairs", work, topics, len(topics), output)

    pairs = [Pair(**row) for row in internal.read_parquet(output.path).to_pylist()]
    faults = Counter(pair.fault for pair in pairs if pair.fault)
    reasons = "; ".join(f"{count} {fault}" for fault, count in faults.most_common())
    usable = len(pairs) - faults.total()
    kit.note(f"In the {form} form, {usable} of {len(pairs)} pairs are usable. {reasons}".strip())
    return pairs


def _answer(
    responder: Responder, form: str, scorer: kit.Recipe, seed: int, topics: list[Topics]
) -> list[internal.Row]:
    firsts = _first_parts(responder, form, seed, topics)
    seconds = _second_parts(responder, form, seed, topics, firsts)
    paragraphs = [[first.text, *nexts] for first, nexts in zip(firsts, seconds, strict=True)]
    faults = find_faults(topics, paragraphs, form, scorer, responder.device)
    rows = []
    for asked, first, nexts, fault in zip(topics, firsts, seconds, faults, strict=True):
        pair = Pair(
            id=asked.id,
            paragraph=first.text,
            prompts=asked.prompts(form, responder.division.unit),
            nexts=nexts,
            fault=fault if first.finished else "never ended the first paragraph",
        )
        rows.append(asdict(pair))
    return rows


def _first_parts(
    responder: Responder, form: str, seed: int, topics: list[Topics]
) -> list[Generation]:
    """Each pair's shared first part: the one that is supplied, or the answer to prompt A."""
    supplied = [_supplied_paragraph(pair) if form == "named" else "" for pair in topics]
    requests = [
        _request(responder, form, seed, pair, side=0, first_part="")
        for pair, text in zip(topics, supplied, strict=True)
        if not text
    ]
    # For any other unit, the prompts ask for paragraphs.
    is_asked_for = responder.division.unit in ("sentence", "line", "turn")
    division = responder.division if is_asked_for else Division()
    sampling = Sampling(max_new_tokens=_FIRST_PART_TOKENS, division=division)
    generations = iter(responder.model.generate(requests, sampling))
    return [Generation(text, [], finished=True) if text else next(generations) for text in supplied]


def _supplied_paragraph(topics: Topics) -> str:
    """The first paragraph of the text that the table of topics supplies, if any."""
    text = topics.paragraph.strip()
    paragraph = Division().first(text, [], kit.Markers())
    return text[: paragraph.end] if paragraph else ""


def _second_parts(
    responder: Responder, form: str, seed: int, topics: list[Topics], firsts: list[Generation]
) -> list[list[str]]:
    """For each pair, what follows its first part under prompt A and under prompt B."""
    requests = [
        _request(responder, form, seed, pair, side, first.text)
        for pair, first in zip(topics, firsts, strict=True)
        for side in (0, 1)
    ]
    sampling = Sampling(max_new_tokens=_SECOND_PART_TOKENS, division=responder.division)
    texts = [generation.text for generation in responder.model.generate(requests, sampling)]
    return [texts[start : start + 2] for start in range(0, len(texts), 2)]


def _request(
    responder: Responder, form: str, seed: int, topics: Topics, side: int, first_part: str
) -> Request:
    """The request to go on after `first_part`, under prompt A (side 0) or B (side 1)."""
    prompt = topics.prompts(form, responder.division.unit)[side]
    seed_key = side if first_part else -1  # A first part gets other draws than either second one.
    return Request(
        responder.up_to_boundary(prompt, first_part), kit.derive_seed(seed, topics.id, seed_key)
    )
