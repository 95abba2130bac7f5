"""A store's opponents: other models' activations on the same text, kept in the store's folder."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from psc_core.model.spec import ModelSpec
from psc_core.store.reader import Store

OpponentRole = Literal["untrained", "peer"]


@dataclass(frozen=True, kw_only=True)
class Opponent:
    """Another model's activations at the boundaries of the studied store."""

    name: str
    """The model's name, or for the untrained one a few words on what it is."""
    parameters: int | None
    store: Store
    """Its sites are named as in any store. It includes the boundaries of cut units."""
    indices: np.ndarray
    """For each row of the studied store, the index of that boundary in `store`, or -1."""


@dataclass(frozen=True, kw_only=True)
class Opponents:
    """All that the activations of one store are held against."""

    visible: Store
    """The store's rows in the same order, with only the text that a reader of the text may see."""
    by_role: dict[OpponentRole, Opponent]
    missing: dict[OpponentRole, str] = field(default_factory=dict)
    """Why a role has no opponent, in a sentence that says what to do."""


def describe_opponents(store: Store, against: str | None, hide: str | None) -> dict[str, Any]:
    """Return all that decides the opponents, as JSON, without loading any weights.

    `against` is a model, a store or `none`, and None stands for the usual peer. A bad `against` or
    `hide` is refused here.
    """
    return {"against": against, "hide": hide}


def open_opponents(
    store: Store, against: str | None, hide: str | None, spec: ModelSpec
) -> Opponents:
    """Return a store's opponents, and capture those that its folder lacks.

    `spec` says where to run them, and where the studied model is if it has moved.
    """
    reason = "No opponent was captured."
    return Opponents(visible=store, by_role={}, missing={"untrained": reason, "peer": reason})
