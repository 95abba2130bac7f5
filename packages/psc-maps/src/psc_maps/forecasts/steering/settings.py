"""The settings of a forecast's steering test."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, Gt, Le

from psc_core import Flag, kit


@dataclass(frozen=True, kw_only=True)
class Steering(kit.Settings):
    """The test of whether the model uses the direction that a forecast reads."""

    examples: Annotated[int, Ge(0), Flag("steer", metavar="N")] = 0
    """Push the stream along the forecast's direction at so many scored boundaries, and draw
    rollouts from there."""
    outcome: Annotated[str | None, Flag("steer_target")] = None
    """Read this outcome from each rollout. The default is what is forecast, or remaining if that is
    a label."""
    samples: Annotated[int, Ge(1), Le(1024), Flag("steer_samples", metavar="N")] = 4
    """Draw this many rollouts for each boundary and direction."""
    strength: Annotated[float, Gt(0)] = 1.0
    """Push this many times as far as the stream usually lies from its mean."""
    random_directions: Annotated[int, Ge(2), Le(1024)] = 4
    """As a control, push both ways along this many random directions too."""
    max_new_tokens: kit.Count | None = None
    """Cut a rollout off after this many tokens. The default is what the corpus's limit left for an
    answer or with --futures, and else the target's horizon, or 256."""
    temperature: Annotated[float | None, Ge(0)] = None
    """Draw the rollouts at this temperature. The default is the one that wrote the corpus."""
