"""Gives cards to the branches of an exploration that an earlier run has saved."""

from psc_core import Branch
from psc_eval.workbench.board import Card, MadeBy
from psc_eval.workbench.offer import Offer
from psc_eval.workbench.pictures import picture_of, push_view

_MADE_BY: dict[str, MadeBy] = {"edited": "edit", "deleted": "delete", "pushed": "push"}


def restored_card(branch: Branch, offer: Offer) -> Card:
    """Return a branch's card. It needs no other branch, since its parent may have been removed."""
    guessed = {name for unit in branch.units for name in unit.guesses}
    return Card(
        make=lambda: branch,
        made_by=_made_by(branch),
        picture=picture_of(branch, offer),
        decoders=[place for place, name in enumerate(offer.decoders) if name in guessed],
        parent=_number_of(branch.parent) if branch.parent else None,
        fork=branch.forked_at,
        original=branch.replaced,
        push=push_view(branch.pushes[-1], offer) if branch.origin == "pushed" else None,
        id=_number_of(branch.id),
        root=_number_of(branch.root),
        state="finished" if branch.finished else "cut",
        branch=branch,
    )


def _made_by(branch: Branch) -> MadeBy:
    if branch.parent is None:
        return "transcript" if branch.origin == "stored" else "prompt"
    return _MADE_BY.get(branch.origin, "redraw")


def _number_of(branch_id: str) -> int:
    """Return 3 for the id b3."""
    return int(branch_id.removeprefix("b"))
