"""The size of the untrained opponent, which follows from the studied model's."""

from dataclasses import dataclass
from math import ceil

_MAX_LAYERS = 4
_MAX_WIDTH = 1024
_MIN_SEEDS = 3
_MAX_SEEDS = 16
_MIN_TOTAL_WIDTH = 512


@dataclass(frozen=True)
class UntrainedShape:
    """The depth and width of each random model, and how many of them stand side by side."""

    layers: int
    width: int

    @classmethod
    def capped(cls, layers: int, width: int) -> "UntrainedShape":
        return cls(min(layers, _MAX_LAYERS), min(width, _MAX_WIDTH))

    @property
    def seeds(self) -> int:
        """One random model can beat another by luck, and narrow ones vary the most."""
        return min(_MAX_SEEDS, max(_MIN_SEEDS, ceil(_MIN_TOTAL_WIDTH / self.width)))
