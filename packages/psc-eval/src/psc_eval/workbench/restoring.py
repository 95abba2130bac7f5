"""Gives cards to the branches of an exploration that an earlier run has saved."""

from collections.abc import Sequence

from psc_core import Branch
from psc_eval.workbench.board import Board, Card, MadeBy
from psc_eval.workbench.offer import Offer
from psc_eval.workbench.pictures import picture_of, push_view

_MADE_BY: dict[str, MadeBy] = {"edited": "edit", "deleted": "delete", "pushed": "push"}


def add_restored_cards(board: Board, branches: Sequence[Branch], offer: Offer) -> None:
    cards: dict[str | None, Card] = {}
    for branch in branches:
        cards[branch.id] = _card_of(branch, cards.get(branch.parent), offer)
        board.add(cards[branch.id])


def _card_of(branch: Branch, parent: Card | None, offer: Offer) -> Card:
    picture = picture_of(branch, offer)
    if parent is None or branch.forked_at is None:
        is_stored = branch.origin == "stored"
        made_by: MadeBy = "transcript" if is_stored else "prompt"
        card = Card(make=lambda: branch, made_by=made_by, picture=picture)
    else:
        card = parent.child(branch.forked_at, _MADE_BY.get(branch.origin, "redraw"), lambda: branch)
        card.picture = picture
    if card.made_by == "push":
        card.push = push_view(branch.pushes[-1], offer)
    guessed = {name for unit in branch.units for name in unit.guesses}
    card.decoders = [place for place, name in enumerate(offer.decoders) if name in guessed]
    card.branch = branch
    card.state = "finished" if branch.finished else "cut"
    return card
