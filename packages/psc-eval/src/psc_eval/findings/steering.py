"""Whether a model uses a forecast's direction: the effect of pushing it, beside random pushes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from psc_eval.findings.finding import Finding, Question, Verdict, judge, withhold
from psc_eval.findings.run_results import RunResults
from psc_eval.statistics.estimate import Estimate

RANDOM_DIRECTIONS = "random directions"
_COUNTS_CUT_TEXTS = (
    "This steering test is of an earlier release, which counted texts that were cut off as "
    "finished. Run `psc forecast` again."
)


@dataclass(frozen=True)
class SteeringEffect:
    finding: Finding
    contrast: Estimate
    """Pushing up minus pushing down, along the forecast's direction."""
    random_contrasts: list[Estimate]
    """The same along each random direction."""
    typical_random_effect: float
    """The root mean square of those."""
    most_cut_off: float
    """The largest share of any direction's texts that was cut off."""
    horizon: int | None
    """The outcome is that within so many tokens."""
    samples: int
    """The rollouts of each push at each boundary."""
    measured_class: str | None
    """The class whose probability is measured. It is None for a number."""
    assumed: list[str]
    """Sentences on any sampling that the store does not record."""


def steering_effect(
    results: RunResults, target: str, flaws: Sequence[str]
) -> SteeringEffect | None:
    """Judge a target's steering test, if it has one. Any flaw withholds the verdict."""
    if not results.estimates(kind="steering", target=target):
        return None

    def controls(push: str, role: str) -> list[str]:
        roles = results.controls_of(push, "steering", target)
        return [name for name in roles if roles[name] == role]

    def up_minus_down(up: str) -> Estimate:
        [down] = controls(up, "other")
        [contrast] = results.estimates(kind="steering", target=target, method=up, other=down)
        return contrast

    pushes = results.methods_of("steering", target)
    [push] = (method.name for method in pushes if method.role == "activations")
    contrast = up_minus_down(push)
    random_contrasts = [up_minus_down(name) for name in controls(push, "random")]
    squared_effects = [random.merit**2 for random in random_contrasts]
    typical = float(np.sqrt(np.mean(squared_effects)))
    evidence = _against_random(contrast, typical, len(random_contrasts))
    shares = results.estimates(kind="steering", target=target, statistic="cut_off")
    cut_off = max(share.merit for share in shares)
    settings = results.settings_of("steering", target)
    horizon = settings.get("horizon")
    if cut_off and not horizon and "samples" not in settings:
        flaws = [*flaws, _COUNTS_CUT_TEXTS]
    finding = judge(Question.CAUSAL, push, [evidence], flaws)
    if finding.verdict != Verdict.WITHHELD and evidence.lead and contrast.metric != target:
        reason = (
            f"The push clearly changes {contrast.metric}, but that is another outcome than the "
            "target, and psc cannot tell which way it should move."
        )
        finding = withhold(Question.CAUSAL, reason, push, evidence)
    return SteeringEffect(
        finding=finding,
        contrast=contrast,
        random_contrasts=random_contrasts,
        typical_random_effect=typical,
        most_cut_off=cut_off,
        horizon=horizon,
        samples=settings.get("samples", 1),
        measured_class=settings.get("class"),
        assumed=settings.get("assumed") or [],
    )


def _against_random(contrast: Estimate, typical: float, directions: int) -> Estimate:
    """Widen an effect's interval by what a random direction may do, so that it must beat both."""
    contrast = replace(contrast, other=RANDOM_DIRECTIONS)
    if contrast.ci_low is None or contrast.ci_high is None:
        return contrast
    # Random directions' effects scatter around 0, so this is a t-test with so many of them.
    threshold = typical * float(stdtrit(directions, 0.975))
    detectable = threshold + typical * float(stdtrit(directions, 0.8))
    return replace(
        contrast,
        ci_low=min(contrast.ci_low, contrast.merit - threshold),
        ci_high=max(contrast.ci_high, contrast.merit + threshold),
        detectable=max(contrast.detectable or 0.0, detectable) or None,
    )
