"""The settings of a forecast's steering test."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, Gt, Le

from psc_core import Flag, kit


@dataclass(frozen=True, kw_only=True)
class Steering(kit.Settings):
    """The test of whether the model uses the direction that a forecast reads."""

    examples: Annotated[int, Ge(0), Flag("steer", metavar="N")] = 0
    """Push the stream along the forecast's direction at so many scored boundaries, and let the
    model write on."""
    outcome: Annotated[str | None, Flag("steer_target")] = None
    """Measure this built-in target after each push. The default is --target, or else remaining."""
    strength: Annotated[float, Gt(0)] = 1.0
    """Push this many times as far as the stream usually lies from its mean."""
    random_directions: Annotated[int, Ge(2), Le(1024)] = 4
    """As a control, push both ways along this many random directions too."""
    max_new_tokens: kit.Count = 256
    """The model writes at most this many tokens after a push."""
    temperature: Annotated[float, Ge(0)] = 0.3
    """The model writes at this temperature after a push."""
