"""How numbers stand in the report's sentences."""

import pytest

from psc_eval.report.wording import with_interval
from psc_eval.statistics.estimate import Estimate


@pytest.mark.parametrize(
    ("low", "high", "words"),
    [
        (0.0196, 0.0891, "0.020 to 0.089"),
        (-0.31, 0.38, "-0.31 to 0.38"),
        (0.0003, 0.09, "0.0003 to 0.0900"),
        (-0.00002, 0.09, "-2e-05 to 0.0900"),
    ],
)
def test_both_ends_of_an_interval_have_the_digits_that_the_smaller_needs(low, high, words):
    mean = Estimate(
        kind="decoder",
        statistic="mean",
        method="map",
        metric="cosine",
        value=0.05,
        ci_low=low,
        ci_high=high,
        n=10,
    )
    assert with_interval(mean) == f"0.05 (95% interval {words})"
