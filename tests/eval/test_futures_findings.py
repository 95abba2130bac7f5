"""What a run's rollouts show as a whole, on made-up responses whose truth is known."""

import numpy as np
import pytest
from scipy import stats

from psc_eval import evaluate, query
from psc_eval.findings.futures import FuturesFindings, Screening, Size
from psc_eval.findings.run_results import RunResults
from psc_eval.report.chapters import futures_answers
from support.futures_tables import (
    boundary_rows,
    jump,
    rollout_row,
    write_futures,
    write_futures_rows,
)


def findings_of(futures, db):
    evaluate(futures.path, db)
    return FuturesFindings(RunResults(db, "default"))


def test_the_summary_says_when_responses_commit(tmp_path, db):
    from_the_start, halfway, never = jump(1, 1, 0, 4), jump(0.2, 1, 2, 4), jump(0.5, 0.5, 0, 4)
    responses = [from_the_start] * 5 + [halfway] * 10 + [never] * 5
    screening = {"prompts": 50, "kept": 20, "tokens": 999, "shares": {"true": 0.6}}
    futures = write_futures(tmp_path / "f", responses, samples=60, screening=screening)
    findings = findings_of(futures, db)

    point = findings.commitment_point
    assert (point.value, point.median, point.n) == (0.5, 0.5, 20)
    progress = [0] * 5 + [0.5] * 10 + [1] * 5
    student = stats.ttest_1samp(progress, 0).confidence_interval()
    assert (point.ci_low, point.ci_high) == pytest.approx(student, abs=0.03)
    assert findings.committed_from_start.value == findings.never_committed.value == 0.25
    assert [share.value for share in findings.committed_by] == [0.25] * 5 + [0.75] * 6
    assert findings.units_with_effect.value == pytest.approx(10 / 60, abs=1 / 60)
    assert findings.size == Size(20, 80, 4800, 0, 20 * 60 * (40 + 30 + 20 + 10))
    assert findings.screening == Screening(50, 20, 999, {"true": 0.6})
    assert findings.steering is None
    assert not findings.results.warnings

    exact = stats.binomtest(0, 20).proportion_ci()
    assert (findings.unfinished.value, findings.unfinished.ci_high) == pytest.approx(
        (0, exact.high)
    )


def test_cut_off_rollouts_and_assumed_sampling_are_warned_of(tmp_path, db):
    responses = [jump(0.3, 0.3, 0, 3), jump(1, 1, 0, 3)]
    remark = "The sampling is assumed."
    futures = write_futures(tmp_path / "f", responses, ("7", "unfinished"), remarks=[remark])
    findings = findings_of(futures, db)

    assert findings.unfinished.value == pytest.approx(0.65, abs=0.1)
    assert (findings.commitment_point.n, findings.commitment_point.left_out) == (1, 1)
    assert query(db, "FROM commitments WHERE outcome = 'unfinished'")["example"].isna().all()
    assert remark in findings.results.warnings
    assert any("were cut off" in warning for warning in findings.results.warnings)


def test_rollouts_that_are_all_cut_off_show_no_commitment_and_no_effect(tmp_path, db):
    boundaries = [row for number in range(8) for row in boundary_rows(f"d{number}", 3, "true")]
    rollouts = [rollout_row(row, sample, "unfinished") for row in boundaries for sample in range(9)]
    findings = findings_of(write_futures_rows(tmp_path / "f", boundaries, rollouts), db)
    assert findings.commitment_point is None
    assert futures_answers.commitment(findings).startswith("This run cannot say")
    assert findings.units_with_effect.value == 0


@pytest.mark.parametrize(("samples", "is_said"), [(2, True), (30, False)])
def test_a_response_that_is_open_for_want_of_rollouts_is_pointed_out(
    tmp_path, db, samples, is_said
):
    futures = write_futures(tmp_path / "f", [jump(0, 1, 3, 4)] * 3, samples=samples)
    findings = findings_of(futures, db)
    assert findings.never_committed.value == is_said
    assert ("In 3 such responses" in futures_answers.commitment(findings)) == is_said


@pytest.mark.parametrize(("temperature", "cause"), [(0, "temperature 0"), (0.6, "seed")])
def test_rollouts_that_are_copies_are_warned_of(tmp_path, db, temperature, cause):
    sampling = {"temperature": temperature}
    futures = write_futures(tmp_path / "f", [jump(0, 1, 2, 4)], sampling=sampling)
    [warning] = findings_of(futures, db).results.warnings
    assert warning.startswith("At 4 of 4 boundaries, all rollouts have the same text.")
    assert cause in warning


def test_cut_off_rollouts_are_not_counted_as_a_next_unit(tmp_path, db):
    [boundary] = boundary_rows("d", 1, "a")
    outcomes = ["a", "a", "b", "unfinished"]
    rollouts = [rollout_row(boundary, *numbered) for numbered in enumerate(outcomes)]
    futures = write_futures_rows(tmp_path / "f", [boundary], rollouts, outcome="next")
    said = futures_answers.next_units(findings_of(futures, db))
    assert "3.0 finished rollouts, which hold 2.0 different" in said


def write_perturbed(folder, probability, outcome_returns, content_returns):
    """Each pair has the share under `perturbed` and under `kept`, at every boundary."""
    generator = np.random.default_rng(0)
    boundaries = [row for number in range(30) for row in boundary_rows(f"d{number}", 2, "true")]
    rollouts, returns = [], []
    for boundary in boundaries:
        for sample in range(30):
            outcome = "true" if sample < 30 * probability else "false"
            rollouts.append(rollout_row(boundary, sample, outcome))
            for index, condition in enumerate(("perturbed", "kept")):
                returns.append(
                    {
                        "example": boundary["example"],
                        "condition": condition,
                        "sample": sample,
                        "outcome_returns": generator.random() < outcome_returns[index],
                        "content_returns": generator.random() < content_returns[index],
                    }
                )
    return write_futures_rows(folder, boundaries, rollouts, returns)


@pytest.mark.parametrize(
    ("probability", "outcome_returns", "content_returns", "kind"),
    [
        (0.7, (0.7, 0.7), (0.9, 0.1), "explicit"),
        (0.6, (0.4, 0.8), (0.1, 0.1), "implicit"),
        (0.6, (0.6, 0.6), (0.1, 0.1), "neither"),  # The units decide nothing.
        (0.7, (0.7, 0.7), (0.9, 0.9), "neither"),  # The model says everything twice anyway.
        (1.0, (1.0, 1.0), (0.9, 0.1), "neither"),  # The outcome was settled before.
    ],
)
def test_steering_is_judged_where_the_outcome_is_open(
    tmp_path, db, probability, outcome_returns, content_returns, kind
):
    futures = write_perturbed(tmp_path / "f", probability, outcome_returns, content_returns)
    assert findings_of(futures, db).steering.kind == kind

    [row] = query(
        db,
        """FROM perturbations
        WHERE (metric, boundaries, condition) = ('outcome_returns', 'all', 'kept')""",
    ).itertuples()
    assert row.share == pytest.approx(outcome_returns[1], abs=0.04)
    assert row.difference_low < outcome_returns[0] - outcome_returns[1] < row.difference_high
