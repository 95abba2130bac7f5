"""Rollouts in the database: their views, and what a run may hold."""

import numpy as np
import pandas as pd
import pytest

from psc_core import PscError, outcome_curve
from psc_eval import evaluate, query
from support.futures_tables import (
    boundary_rows,
    jump,
    rollout_row,
    write_futures,
    write_futures_rows,
)

JUMPS_AT_THREE = jump(0.2, 1.0, at=3, boundaries=6)
STAYS_OPEN = jump(0.55, 0.55, at=0, boundaries=5)


def test_the_views_hold_the_rollouts_and_what_they_show(tmp_path, db):
    futures = write_futures(tmp_path / "f", [JUMPS_AT_THREE, STAYS_OPEN], samples=100)
    evaluate(futures.tables(), db)

    written = pd.read_parquet(futures.rollouts_file)
    rollouts = query(db, "FROM rollouts ORDER BY example, sample")
    assert list(rollouts["outcome"]) == list(written["outcome"])
    assert list(rollouts["token_count"]) == [len(tokens) for tokens in written["tokens"]]

    counts = pd.crosstab(written["example"], written["outcome"]).to_numpy()
    curves = query(db, "FROM outcome_curves ORDER BY example, outcome")
    assert list(curves["count"]) == list(counts.ravel())
    assert set(curves["n"]) == {100}
    expected = np.vstack([outcome_curve(part).probability for part in (counts[:6], counts[6:])])
    assert list(curves["probability"]) == pytest.approx(expected.ravel())

    effects = query(db, "FROM unit_effects WHERE significant AND outcome = 'true' ORDER BY example")
    assert list(effects["example"]) == ["d0:2"]
    assert list(effects["effect"]) == pytest.approx([0.8], abs=0.1)

    first, second = query(db, "FROM commitments ORDER BY document").itertuples()
    assert (first.example, first.outcome, first.units, first.progress) == ("d0:3", "true", 3, 0.5)
    assert pd.isna(second.example)
    assert len(query(db, "FROM transcripts")) == 2


def test_nothing_is_pooled_across_the_unit_that_settles_an_outcome(tmp_path, db):
    boundaries = boundary_rows("d", 4, "true", topic="tides")
    boundaries[1]["settles"] = True
    for boundary in boundaries[2:]:
        boundary["actual"] = "false"
    rollouts = [
        rollout_row(boundary, sample, boundary["actual"])
        for boundary in boundaries
        for sample in range(60)
    ]
    rollouts.append(rollout_row(boundaries[0], 0, "other", condition="perturbed"))
    evaluate(write_futures_rows(tmp_path / "f", boundaries, rollouts).path, db)

    effects = query(db, "FROM unit_effects")
    assert set(effects["example"]) == {"d:0", "d:2"}
    assert effects["effect"].abs().max() < 0.05
    assert not effects["significant"].any()
    assert query(db, "SELECT example, outcome FROM commitments").values.tolist() == [
        ["d:0", "true"]
    ]
    assert set(query(db, "FROM boundaries")["topic"]) == {"tides"}


@pytest.mark.parametrize(("limit", "flagged"), [(None, ["d0:2", "d1:2"]), (35, ["d1:2"])])
def test_coming_within_reach_of_a_rollouts_own_limit_is_no_effect(tmp_path, db, limit, flagged):
    responses = [jump(1, 0, at=3, boundaries=6), jump(0, 1, at=3, boundaries=6)]
    futures = write_futures(tmp_path / "f", responses, ("7", "unfinished"), max_new_tokens=limit)
    evaluate(futures.path, db)
    effects = query(db, "SELECT DISTINCT example FROM unit_effects WHERE significant ORDER BY 1")
    assert list(effects["example"]) == flagged


def test_responses_of_one_unit_have_curves_and_no_effects(tmp_path, db):
    evaluate(write_futures(tmp_path / "f", [jump(0.5, 0.5, 0, 1)] * 3).path, db)
    assert len(query(db, "FROM outcome_curves")) == 6
    assert query(db, "FROM unit_effects").empty


def test_more_rollouts_update_a_run_and_are_never_doubled(tmp_path, db):
    for samples in (5, 5, 12):
        futures = write_futures(tmp_path / "f", [JUMPS_AT_THREE], samples=samples)
        evaluate(futures.rollouts_file, db)
        assert len(query(db, "FROM rollouts")) == 6 * samples
        assert list(query(db, "FROM outcome_curves")["n"]) == [samples] * 12
        assert len(query(db, "FROM boundaries")) == 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"outcome": "kind"}, "of the outcome answer, and .* has those of kind"),
        ({"seed": 1}, "rollouts that .* lacks"),
        ({"store": "another"}, "another store"),
    ],
)
def test_a_run_refuses_other_rollouts_unless_they_replace_its_own(tmp_path, db, change, message):
    first = write_futures(tmp_path / "first", [STAYS_OPEN], samples=10)
    second = write_futures(tmp_path / "second", [STAYS_OPEN], samples=11, **change)
    evaluate(first.path, db)
    with pytest.raises(PscError, match=message):
        evaluate(second.path, db)
    with pytest.raises(PscError, match="one set of rollouts"):
        evaluate([first.path, second.path], db, run="both")
    assert len(query(db, "FROM rollouts")) == 50

    evaluate(second.path, db, run="second")
    assert len(query(db, "FROM rollouts")) == 105
    evaluate(second.path, db, replace=True)
    assert len(query(db, "FROM rollouts")) == 110
