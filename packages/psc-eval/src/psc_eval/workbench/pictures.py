"""A branch as it stood at one moment, in the shape that the page draws."""

import json
from dataclasses import dataclass, field
from typing import Any

from psc_core import Branch, BranchUnit, Push, RolloutSet
from psc_eval.workbench.offer import Offer
from psc_eval.workbench.outcomes import value_in_words
from psc_eval.workbench.transcripts import labels_view


@dataclass(frozen=True)
class Picture:
    """It shares nothing that the worker will change, so any thread may read it."""

    view: dict[str, Any]
    finished: bool = False
    unit_texts: list[str] = field(default_factory=list)
    rollouts: dict[tuple[int, str], RolloutSet] = field(default_factory=dict)
    """By the unit's index and the outcome."""


def blank_picture(messages: list[dict[str, Any]], transcript: str | None = None) -> Picture:
    """Return the picture of a branch that has yet to be made."""
    view: dict[str, Any] = {
        "saved_as": None,
        "messages": messages,
        "transcript": transcript,
        "labels": {},
        "temperature": None,
        "max_new_tokens": None,
        "seed": None,
        "notes": [],
        "text": "",
        "tail": "",
        "units": [],
    }
    return Picture(view)


def picture_of(branch: Branch, offer: Offer) -> Picture:
    rollouts = {
        (index, drawn.outcome): drawn.model_copy(update={"samples": list(drawn.samples)})
        for index, unit in enumerate(branch.units)
        for drawn in _shown_rollouts(unit, offer)
    }
    view = {
        "saved_as": branch.id if branch.tokens else None,
        "messages": [_message_view(message) for message in branch.messages],
        "transcript": branch.transcript,
        "labels": labels_view(branch.document.labels),
        "temperature": branch.sampling["temperature"],
        "max_new_tokens": branch.limit,
        "seed": branch.seed,
        "notes": list(branch.notes),
        "text": branch.text,
        "tail": branch.tail,
        "units": [_unit_view(unit, offer) for unit in branch.units],
    }
    return Picture(view, branch.finished, [unit.text for unit in branch.units], rollouts)


def push_view(push: Push | None, offer: Offer) -> dict[str, float] | None:
    if push is None:
        return None
    return {"forecast": offer.forecasts.index(push.forecast), "strength": push.strength}


def _shown_rollouts(unit: BranchUnit, offer: Offer) -> list[RolloutSet]:
    """Return the rollouts that the page could have asked for. A notebook may have drawn others."""
    return [
        drawn
        for drawn in unit.rollouts
        if drawn.push is None
        and drawn.max_new_tokens is None
        and offer.outcomes.choice_of(drawn.outcome)
    ]


def _message_view(message: dict[str, Any]) -> dict[str, Any]:
    view = {"role": message["role"], "content": message.get("content") or ""}
    calls = [call["function"] for call in message.get("tool_calls") or ()]
    if calls:
        view["tool_calls"] = [
            {"name": call["name"], "arguments": json.dumps(call["arguments"], ensure_ascii=False)}
            for call in calls
        ]
    return view


def _unit_view(unit: BranchUnit, offer: Offer) -> dict[str, Any]:
    return {
        "text": unit.text,
        "before": unit.gap,
        "section": unit.section,
        "by_hand": unit.by_hand,
        "typed": unit.typed,
        "pushed": push_view(unit.push, offer),
        "guesses": [
            {"decoder": place, **unit.guesses[name].model_dump()}
            for place, name in enumerate(offer.decoders)
            if name in unit.guesses
        ],
        "forecasts": [
            {"forecast": place, **unit.forecasts[name].model_dump()}
            for place, name in enumerate(offer.forecasts)
            if name in unit.forecasts
        ],
        "futures": [_futures_view(drawn, offer) for drawn in _shown_rollouts(unit, offer)],
    }


def _futures_view(drawn: RolloutSet, offer: Offer) -> dict[str, Any]:
    outcomes = []
    for share in sorted(drawn.shares, key=lambda share: -share.probability):
        name = value_in_words(drawn.outcome, share.outcome)
        outcomes.append({"name": name, **share.model_dump(exclude={"outcome"})})
    return {
        "outcome": offer.outcomes.choice_of(drawn.outcome),
        "n": len(drawn.samples),
        "outcomes": outcomes,
        "actual": value_in_words(drawn.outcome, drawn.actual) if drawn.actual else None,
    }
