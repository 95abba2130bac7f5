"""What a scorer is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Score:
    """The result for one guess."""

    values: Mapping[str, float | None]
    """The value of each metric. It is None where there is none, and never 0 in its place."""
    error: str | None = None
    """Why scoring failed. The next run tries such a guess again."""
    reply: str | None = None
    """A judge's raw answer."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    reason: str | None = None
    """Why there is no value, where trying again would not help."""


class Scorer(ABC):
    """Compares guesses with references. Load models on first use, not in `__init__`."""

    batch_size: int = 1024
    """Guesses in one call of `score`. The scores are saved after each call."""
    max_rollouts: int | None = None
    """With `--futures`, the most rollouts that one guess is scored against. A costly scorer takes
    few, and one that ignores the reference takes 1."""
    _device_name = "auto"
    version: int = 1
    """A number to raise when the values change, so that cached scores are computed again."""
    settings: Mapping[str, Any] | None = None
    """What decides the values, and so keys the cache and is stored. By default, all the options."""
    better: Mapping[str, Literal["higher", "lower", "neither"]] = {}
    """Which way each metric is better. One that is not named here is better when higher."""

    @abstractmethod
    def score(self, texts: Sequence[str], references: Sequence[str]) -> Sequence[Score]:
        """One score for each guess, all with the same metrics."""

    @classmethod
    def defaults_for(cls, language: str) -> Mapping[str, Any]:
        """Return the options whose defaults change where the references are not English.

        None stands for an option that has no default in that language. Unless the user sets it,
        the metrics that `better` names are NULL.
        """
        return {}

    def use_device(self, name: str) -> None:
        """Take the value of `--device`, before any other call. Put models there when they load."""
        self._device_name = name
