"""What every reader is asked to predict, and which fold scores each example."""

from dataclasses import dataclass

import numpy as np

from psc_core import internal

NEVER_SCORED = -1
"""The fold of an example that is only ever trained on."""


@dataclass(frozen=True, kw_only=True)
class Monitoring:
    """Asks for a pooling and a threshold. Each array has an entry for each example."""

    places: np.ndarray
    """How many examples of the same response come before it."""
    spans: np.ndarray
    """The number of the response or conversation that its alarms are counted by."""
    poolings: tuple[str, ...]
    """Those to choose from."""
    false_alarms: float


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Some examples of a store with their targets. Each array has a row for each example."""

    indices: np.ndarray
    """Each example's index among the store's rows, in rising order."""
    targets: np.ndarray
    """`[examples, outputs]`: numbers, or probabilities of the second of two classes or of all."""
    weights: np.ndarray
    groups: np.ndarray
    folds: np.ndarray
    """The fold that scores each example. A single split has only 0 and `NEVER_SCORED`."""
    classes: int = 0
    copies: np.ndarray | None = None
    """`[examples, vectors, outputs]`: guesses at the target that the visible text gives.

    The joint readers get each with one weight, since ridge cannot learn a wide copy from few rows.
    """
    unbiased_shares: np.ndarray | None = None
    """Set if the `targets` are shares of rollouts: those of the first few, to calibrate on.

    Drawing stops early where the first rollouts agree, which pulls the shares of all to 0 and 1.
    """
    is_held_out: bool = False
    """Whether the scored examples are kept from everything, even statistics that need no label."""
    monitoring: Monitoring | None = None

    @property
    def learnable(self) -> np.ndarray:
        """Whether each example may give statistics, and train the saved forecast."""
        if self.is_held_out:
            return self.folds == NEVER_SCORED
        return np.ones(len(self.folds), bool)


def shared_with_opponents(opponents: internal.Opponents) -> np.ndarray:
    """Return whether every opponent has each of the store's rows."""
    is_shared = np.ones(len(opponents.visible.rows(["row"])), bool)
    for opponent in opponents.by_role.values():
        is_shared &= opponent.indices >= 0
    return is_shared


def withheld_questions(opponents: internal.Opponents) -> dict[str, str]:
    """Return the questions that lack their opponent, each with the reason."""
    questions = {"untrained": "beyond_text", "peer": "beyond_peer"}
    return {questions[role]: reason for role, reason in opponents.missing.items()}
