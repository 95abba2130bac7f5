"""Makes new branches: from a prompt, from a stored transcript, or from a unit of another."""

from dataclasses import replace
from typing import Any

from psc_core.corpus.document import Document
from psc_core.corpus.groups import prompt_key
from psc_core.corpus.messages import Message
from psc_core.decoding.opening import Opening, require_room
from psc_core.exploring.branch import Branch, PlacedPush, Push
from psc_core.exploring.edits import edited, spans_before
from psc_core.exploring.setup import Setup
from psc_core.exploring.transcripts import StoredResponse, Transcripts, as_plain_data
from psc_core.io.digests import derive_seed, digest
from psc_core.model.sampling import Sampling

_PUSHED = (
    "From a pushed boundary on, forecasts and guesses read the pushed stream. A push moves its own "
    "forecast by construction, so only the text and the rollouts show whether the model uses it."
)


def seed_of(seed: int, name: str) -> int:
    """A branch's own seed, which is short enough to be typed again."""
    return derive_seed(seed, name) % 10**9


def from_opening(name: str, opening: Opening, sampling: Sampling, seed: int) -> Branch:
    messages = opening.document.messages
    group = prompt_key(_first_prompt(messages)) or digest(messages)
    begun = len(opening.begun)
    return Branch(
        id=name,
        root=name,
        origin="begun" if begun else "sampled",
        edited=begun > 0,
        messages=messages,
        document=opening.document.model_copy(update={"id": name, "group": group}),
        prompt_tokens=opening.prompt,
        tokens=opening.begun,
        spans_by_hand=[(0, begun)] if begun else [],
        sampling=sampling.distribution,
        limit=begun + sampling.max_new_tokens,
        seed=seed,
    )


def from_store(
    name: str, transcript: str, stored: StoredResponse, setup: Setup, seed: int
) -> Branch:
    model, manifest = setup.model, stored.store.manifest
    first = stored.examples[0]
    start = stored.prompt_length(model)
    prompt, tokens = list(first.tokens[:start]), list(first.tokens[start:])
    document = Document(
        id=first.document,
        prompt=first.prompt,
        group=first.group,
        turn=first.turn,
        labels=as_plain_data(dict(first.labels)),
    )
    messages = document.messages
    asked = model.tokenize_prompt(document)
    if prompt[: len(asked)] != asked:
        messages = [{"role": "context", "content": model.detokenize(prompt)}]
    sampling = replace(setup.sampling, **manifest.sampling or {})  # type: ignore[arg-type]
    notes = list(manifest.remarks)
    if manifest.sampling is None:
        notes.append(
            "The store does not record how this transcript was sampled, so rollouts are drawn at "
            f"temperature {sampling.temperature:g}, and may not be its own futures."
        )
    limit = manifest.max_new_tokens or len(tokens) + sampling.max_new_tokens
    return Branch(
        id=name,
        root=name,
        origin="stored",
        transcript=transcript,
        messages=messages,
        finished=bool(first.finished),
        notes=notes,
        document=document,
        prompt_tokens=prompt,
        tokens=tokens,
        sampling=sampling.distribution,
        # A text that was tokenised anew may run a little over its limit, and yet it was written.
        limit=max(limit, len(tokens) + bool(first.finished)),
        seed=seed,
    )


def forked(name: str, parent: Branch, index: int, push: Push | None) -> Branch:
    """The text before a unit. A push keeps the seed, so that it alone makes the difference."""
    written = parent.units[index].written
    pushes = [earlier for earlier in parent.pushes if earlier.written < written]
    if push:
        pushes.append(PlacedPush(forecast=push.forecast, strength=push.strength, written=written))
    return _child(
        name,
        parent,
        index,
        origin="pushed" if push else "sampled",
        tokens=parent.tokens[:written],
        spans_by_hand=spans_before(parent, written),
        pushes=pushes,
        seed=parent.seed if push else seed_of(parent.seed, name),
    )


def with_edit(
    name: str, parent: Branch, index: int, text: str, keep_rest: bool, setup: Setup
) -> Branch:
    edit = edited(setup.model, setup.division, parent, index, text, keep_rest)
    require_room(setup.model, len(parent.prompt_tokens) + len(edit.tokens))
    written = parent.units[index].written
    pushes = [push for push in parent.pushes if push.written <= written]
    origin = "edited" if text else "deleted"
    replaced = parent.units[index].text
    return _child(
        name, parent, index, origin=origin, replaced=replaced, pushes=pushes, **edit._asdict()
    )


def without_rest(name: str, parent: Branch, index: int) -> Branch:
    """The text before a unit that was deleted with all that follows it."""
    branch = forked(name, parent, index, push=None)
    branch.origin = "deleted"
    branch.replaced = parent.units[index].text
    return branch


def _child(name: str, parent: Branch, index: int, **fields: Any) -> Branch:
    notes = [note for note in parent.notes if note != _PUSHED]
    if fields["pushes"]:
        notes.append(_PUSHED)
    new = {
        "id": name,
        "parent": parent.id,
        "forked_at": index,
        "replaced": None,
        "edited": bool(fields["spans_by_hand"]),
        "units": [],
        "finished": False,
        "notes": notes,
    }
    return parent.model_copy(update=new | fields)


def leak_notes(setup: Setup, transcripts: Transcripts, branch: Branch) -> list[str]:
    """Name the forecasts and decoders that have learnt from a branch's first prompt."""
    if branch.transcript:
        keys = transcripts.prompt_keys(branch.transcript)
    else:
        keys = {prompt_key(_first_prompt(branch.messages))}
    learners = []
    for name, forecast in setup.forecasts.items():
        if not keys.isdisjoint(forecast.trained_on):
            learners.append(f"forecast {name}")
    for name, loaded in setup.decoders.items():
        placement = transcripts.placement(branch.transcript, name, loaded.decoder.folds)
        has_fair_version = placement is not None and not placement.leaks
        if not (has_fair_version or keys.isdisjoint(loaded.trained_on)):
            learners.append(f"decoder {name}")
    return [
        f"The {learner} has learnt from this prompt, so it may look better here than it is."
        for learner in learners
    ]


def _first_prompt(messages: list[Message]) -> str:
    return next((message["content"] for message in messages if message["role"] == "user"), "")
