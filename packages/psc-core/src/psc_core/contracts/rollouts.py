"""What psc-maps does for an `Explorer`: it draws rollouts as `psc resample` does."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from pydantic import BaseModel

from psc_core.model.request import Transplant
from psc_core.model.sampling import Sampling
from psc_core.store.example import Example
from psc_core.store.futures import OutcomeCounts


class Sample(BaseModel):
    """One rollout, as a row of rollouts.parquet has it."""

    text: str
    outcome: str
    finished: bool


class RolloutDrawer(Protocol):
    """Draws the rollouts of one outcome. Its factory takes a `Cursor` and the outcome's name."""

    @staticmethod
    def merge(outcome: str, spellings: Iterable[str]) -> dict[str, str]:
        """Return, for each of an outcome's values, the first among them that means the same."""

    def check(self, examples: Sequence[Example]) -> None:
        """Refuse a response that the outcome cannot be read for. The examples are all of its."""

    def draw(
        self,
        example: Example,
        numbers: Sequence[int],
        seed: int,
        sampling: Sampling,
        transplants: Sequence[Transplant],
    ) -> list[Sample]:
        """Return the rollouts that have these numbers among those of a boundary."""

    def count(
        self, examples: Sequence[Example], samples: Sequence[Sequence[Sample]]
    ) -> OutcomeCounts:
        """Count the outcomes at each boundary of a response, with equivalent ones put together."""
