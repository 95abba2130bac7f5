"""What the page is shown: a card for each branch. The worker writes here, and the routes read."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal

from psc_core import Branch, PscError
from psc_eval.workbench import limits
from psc_eval.workbench.limits import RefusedError
from psc_eval.workbench.pictures import Picture, blank_picture

CardState = Literal["waiting", "writing", "finished", "cut", "stopped", "failed"]
MadeBy = Literal["prompt", "transcript", "edit", "delete", "redraw", "push"]


@dataclass(eq=False, kw_only=True)
class Card:
    """A branch's place on the page, which it has before the worker has had time to make it."""

    make: Callable[[], Branch]
    made_by: MadeBy
    picture: Picture
    """The branch as it last stood. It is replaced whole, so that any thread may read it."""
    decoders: list[int] = field(default_factory=list)
    parent: int | None = None
    """The id of the card that it was made from, which may have been removed."""
    fork: int | None = None
    original: str | None = None
    """The unit that an edit has replaced."""
    push: dict[str, float] | None = None
    id: int = 0
    """The board gives it one, unless it has one from an earlier run."""
    root: int | None = None
    """The id of the first card of its prompt."""
    state: CardState = "waiting"
    error: str | None = None
    version: int = 0
    """The board's version when the card last changed."""
    branch: Branch | None = None
    """Only the worker may touch it."""

    def child(self, unit: int, made_by: MadeBy, make: Callable[[], Branch]) -> "Card":
        """Return the card of a branch that leaves this one at a unit."""
        picture = blank_picture(self.picture.view["messages"])
        card = Card(
            make=make, made_by=made_by, picture=picture, parent=self.id, fork=unit, root=self.root
        )
        if made_by in ("edit", "delete"):
            card.original = self.picture.unit_texts[unit]
        return card

    def require_idle(self) -> None:
        if self.state in ("waiting", "writing"):
            raise RefusedError(409, "This branch is being written. Wait for it, or stop it.")

    def require_unit(self, unit: int) -> None:
        if unit >= len(self.picture.unit_texts):
            raise PscError("This branch has no such boundary.")

    def made(self) -> Branch:
        """Return the branch, and make it first if need be."""
        if self.branch is None:
            self.branch = self.make()
        return self.branch

    def view(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "root": self.root,
            "parent": self.parent,
            "fork": self.fork,
            "made_by": self.made_by,
            "original": self.original,
            "push": self.push,
            "decoders": self.decoders,
            "state": self.state,
            "error": self.error,
            **self.picture.view,
        }


class Board:
    """The cards, and a version that grows with each change to them or to the jobs."""

    def __init__(self, first_id: int) -> None:
        self.lock = threading.RLock()
        self.version = 0
        self.is_closed = False
        self.saved_to: str | None = None
        self.save_error: str | None = None
        self._cards: dict[int, Card] = {}
        self._ids = count(first_id)

    @contextmanager
    def changing(self, card: Card | None = None) -> Iterator[None]:
        """Wrap a change, so that every open page gets it."""
        with self.lock:
            self.version += 1
            if card:
                card.version = self.version
            yield

    def cards(self) -> list[Card]:
        with self.lock:
            return list(self._cards.values())

    def card(self, card_id: int) -> Card:
        card = self._cards.get(card_id)
        if card is None:
            raise RefusedError(404, "There is no such branch. Another tab may have removed it.")
        return card

    def require_room(self) -> None:
        if len(self._cards) >= limits.BRANCHES:
            raise RefusedError(
                409, f"There may be at most {limits.BRANCHES} branches. Remove some."
            )

    def add(self, card: Card) -> None:
        with self.changing(card):
            card.id = card.id or next(self._ids)
            card.root = card.root or card.id
            self._cards[card.id] = card

    def remove(self, card: Card) -> None:
        with self.changing():
            del self._cards[card.id]

    def set_state(self, card: Card, state: CardState, error: str | None = None) -> None:
        with self.changing(card):
            card.state = state
            card.error = error

    def view(self, since: int | None) -> dict[str, Any]:
        """Return the state, with only those branches that have changed after a version."""
        with self.lock:
            cards = self._cards.values()
            return {
                "version": self.version,
                "order": list(self._cards),
                "branches": [card.view() for card in cards if card.version > (since or 0)],
                "saved_to": self.saved_to,
                "save_error": self.save_error,
            }
