"""The one record of every number that psc estimates."""

from dataclasses import dataclass
from typing import Literal

FEW_EXAMPLES = 100
FEW_GROUPS = 30

Kind = Literal["decoder", "map", "contest", "forecast", "steering", "futures", "monitor", "scan"]
Statistic = Literal[
    "mean",
    "best",
    "value",
    "difference",
    "chosen",
    "cheat_tokens",
    "tau",
    "cut_off",
    "ceiling",
    "rollouts",
    "threshold",
]


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A row of the table `_estimates`: a method's result, or its contrast with another's."""

    kind: Kind
    statistic: Statistic
    """`mean` and `best` go by the mean and the best of each example's samples. `value` is a
    forecast's metric. `difference` is a contrast, and `chosen` a contrast of whichever method the
    other folds chose. `cut_off` is a share of unfinished texts. `ceiling` is the score of the
    true distribution of futures, and `rollouts` a forecast's worth in them. `threshold` is the
    level at which a rule stops the model, and `x` is then the share of tokens saved."""
    method: str
    """A decoder, a map, a reader, or a direction of steering."""
    metric: str
    lower_is_better: bool = False
    other: str | None = None
    """The method that is subtracted, or that `tau` correlates with."""
    other_run: str | None = None
    """The run of `other`, if it is another."""
    other_metric: str | None = None

    target: str | None = None
    part: str | None = None
    """Which examples: a decoder's `all`, `shared`, a kind of unit, `placed` (those of its cheat
    tokens) or `training` (those of the training curve), a map's split, or a forecast's `Part`."""
    condition: str | None = None
    x: float | None = None
    nearest: float | None = None
    """With `furthest`, a stretch of tokens before a forecast's event, or into its responses."""
    furthest: float | None = None
    within: str | None = None
    """The label, or `prompt`, whose value two examples must share to be compared."""

    value: float | None
    ci_low: float | None = None
    """With `ci_high`, the 95% interval. A single group gives none."""
    ci_high: float | None = None
    detectable: float | None = None
    """The smallest true lead over `other` that would be shown four times in five.

    It is a size, and so positive even where lower is better."""
    other_detectable: float | None = None
    """The same for a lead of `other` over `method`."""
    headroom: float | None = None
    """How far a perfect method would be ahead of `other`, if that is known."""
    cross_validated: bool = False
    """Whether the interval is widened because the folds' fits share their training data."""
    n: int
    groups: int = 0
    effective_groups: int = 0
    """The groups that the interval rests on, which are fewer than all if one class is rare."""
    documents: int = 0
    left_out: int = 0
    failed: int = 0

    std: float | None = None
    median: float | None = None
    chance: float | None = None
    above_chance: bool | None = None
    off_curve: str | None = None

    @property
    def is_small_sample(self) -> bool:
        return self.n < FEW_EXAMPLES or self.effective_groups < FEW_GROUPS

    @property
    def is_out_of_reach(self) -> bool:
        """Whether even a perfect method's lead is too small to be shown four times in five."""
        if self.detectable is None or self.headroom is None:
            return False
        return self.detectable >= self.headroom

    @property
    def is_on_curve(self) -> bool:
        """Whether it is a point of a probe."""
        return self.condition is not None or self.x is not None

    @property
    def merit(self) -> float:
        """The value, with its sign turned so that more is better."""
        value = self.value or 0.0
        return -value if self.lower_is_better else value

    @property
    def lead(self) -> int:
        """1 if a contrast clearly favours `method`, -1 if it clearly favours `other`, else 0."""
        if self.ci_low is None or self.ci_high is None:
            return 0
        if self.ci_low > 0:
            return -1 if self.lower_is_better else 1
        if self.ci_high < 0:
            return 1 if self.lower_is_better else -1
        return 0

    def lies_below(self, other: "Estimate") -> bool:
        """Return whether its interval ends before that of another estimate starts."""
        if self.ci_high is None or other.ci_low is None:
            return False
        return self.ci_high < other.ci_low
