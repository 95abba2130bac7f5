"""A trained decoder beside its fit on a peer, its smaller fits, and its yardsticks."""

import numpy as np
import pyarrow as pa
import pytest

from psc_core import internal, kit
from psc_eval import Results, evaluate, query
from psc_eval.findings.run_results import RunResults
from psc_eval.report.chapters.decoders import DecodersChapter
from psc_eval.report.chapters.runs import RunsChapter
from support.contests import WINNING, write_contest

EXAMPLES = 80
BODY = "The tide went out, and left salt on every rope."
NUMBERS = np.arange(EXAMPLES)
IS_BODY = NUMBERS % 4 > 1
REPEATS = NUMBERS % 5 == 0
AFTER_BODY = NUMBERS % 4 == 3


def noisy(mean, seed):
    return mean + np.random.default_rng(seed).normal(0, 0.05, EXAMPLES)


ORACLE = noisy(0.6, 0) + 0.1 * IS_BODY


def trained(examples=900, epochs=1, **more):
    method = internal.Method.reading(["activations"], "oracle", "is trained")
    method.training = internal.Training(settings={"epochs": epochs}, examples=examples, **more)
    return method


def on_peer(**changes):
    return trained(**changes).of_peer("big-peer", 7_000_000_000)


def guess(n, score):
    """A guess states its score. After body text, it does so at too great a length for a heading."""
    return f"{score:.130f}" if AFTER_BODY[n] else str(score)


@pytest.fixture
def decoded(tmp_path):
    def write(name, method, scores, reads="activations"):
        rows = pa.Table.from_pylist(
            [
                {"example": str(n), "document": f"g{n // 4}", "paragraph": n % 4, "decoder": name}
                | {"text": guess(n, score), "reference": BODY if IS_BODY[n] else "# Tides"}
                | {"reads": reads, "repeats": bool(REPEATS[n])}
                for n, score in enumerate(scores)
            ]
        )
        header = kit.Provenance(format="predictions", settings={}, methods={name: method})
        kit.write_table(tmp_path / f"{name}.parquet", [rows], rows.schema, header)
        return tmp_path / f"{name}.parquet"

    return write


def finding(db):
    return Results(db).findings.set_index("question").loc["beyond_peer"]


@pytest.mark.parametrize(
    ("of_peer", "in_contest", "verdict"),
    [(0.4, 0.5, "yes"), (0.7, 0.5, "not_shown"), (0.4, 0.6, "withheld")],
)
def test_the_fit_on_a_peer_answers_and_its_yes_needs_the_contests(
    db, tmp_path, decoded, of_peer, in_contest, verdict
):
    contest = write_contest(tmp_path / "contest.parquet", WINNING | {"text+peer": in_contest})
    scores = noisy(of_peer, 1)
    files = decoded("oracle", trained(), ORACLE), decoded("peer", on_peer(), scores), contest
    evaluate(files, db, scorers=["stated"])
    row = finding(db)
    assert (row["verdict"], row["method"], row["control"]) == (verdict, "oracle", "peer")
    assert row["difference"] == pytest.approx((ORACLE - scores).mean())
    chapter = DecodersChapter(RunResults(db, "default"))
    if verdict != "withheld":
        assert chapter.verdicts()[-1].evidence.endswith("the same decoder trained on big-peer")
    headline, *_ = printed = repr(Results(db)).splitlines()
    if verdict == "yes":
        # What is added to the text is the contest's gain, and not the decoder's larger one.
        gain = WINNING["both"] - in_contest
        assert f"The gain over the trained model is +{gain:.2f} " in headline
    else:
        assert "big-peer (7B parameters)" in headline
    assert any(
        "the same decoder trained on" in line and "In the contest" in line for line in printed
    )


@pytest.mark.parametrize(
    ("original", "control", "reason"),
    [
        (trained(), on_peer(epochs=2), "epochs 1 against 2"),
        (trained(), on_peer(examples=90), "training examples 900 against 90"),
        (trained(), on_peer(hide="system"), "the same --hide"),
        (internal.Method.reading(["activations"], "oracle", "is old"), on_peer(), "no record"),
    ],
)
def test_an_unlike_fit_on_a_peer_withholds_what_the_contest_would_grant(
    db, tmp_path, decoded, original, control, reason
):
    files = [decoded("oracle", original, ORACLE), decoded("peer", control, noisy(0.1, 1))]
    evaluate([*files, write_contest(tmp_path / "contest.parquet")], db, scorers=["stated"])
    assert finding(db)["verdict"] == "withheld"
    assert reason in finding(db)["reason"]


def test_smaller_fits_draw_a_curve_and_change_nothing_else(db, decoded):
    previous = noisy(0.5, 2) + 0.4 * REPEATS
    cheat = noisy(0.8, 3)
    cheating = internal.Method.reading(["reference"], "cheat", "cheats")
    cheating.true_tokens = 10
    copying = internal.Method.reading(["context"], "previous", "copies")
    files = [
        decoded("oracle", trained(), ORACLE),
        decoded("previous", copying, previous, "context"),
        decoded("cheat-10", cheating, cheat, "reference"),
    ]
    evaluate(files, db, scorers=["stated"])
    views = ["findings", "summary", "breakdowns", "compared_examples", "shared_examples"]
    before = {view: query(db, f"FROM {view} ORDER BY ALL") for view in views}

    lucky = noisy(0.9, 4)[:24]
    evaluate(decoded("small", trained(examples=50, limit=50), lucky), db, scorers=["stated"])
    for view, rows in before.items():
        after = query(db, f"FROM {view} ORDER BY ALL")
        if "decoder" in after:
            after = after[after["decoder"] != "small"].reset_index(drop=True)
        assert after.equals(rows), view

    curve = query(db, "FROM training_curve ORDER BY training_examples")
    assert list(curve["training_examples"]) == [50, 900]
    assert list(curve["n"]) == [24, 24]
    assert list(curve["mean"]) == pytest.approx([lucky.mean(), ORACLE[:24].mean()])
    assert list(curve["difference"]) == pytest.approx(list(curve["mean"] - previous[:24].mean()))

    parts = {
        "all": NUMBERS >= 0,
        "body": IS_BODY,
        "body_after_body": AFTER_BODY,
        "not_repeated": ~REPEATS,
        "body_not_repeated": IS_BODY & ~REPEATS,
    }
    rows = query(db, "FROM breakdown_comparisons WHERE decoder = 'oracle'")
    assert len(rows) == 10
    for row in rows.itertuples():
        differences = (ORACLE - {"previous": previous, "cheat-10": cheat}[row.other])[
            parts[row.part]
        ]
        assert (row.n, row.difference) == (len(differences), pytest.approx(differences.mean()))
        assert row.ci_low < row.difference < row.ci_high
    assert len(query(db, "FROM comparisons WHERE (decoder, other) = ('oracle', 'previous')")) == 1
    assert "`oracle` is clearly better than `previous`" in repr(Results(db))
    assert "that follow no heading, it is" in repr(Results(db))


def test_runs_are_compared_on_their_gains_over_the_peer(db, tmp_path, decoded):
    for run, of_peer in (("a", 0.5), ("b", 0.6)):
        contest = write_contest(tmp_path / f"{run}.parquet", WINNING | {"text+peer": of_peer})
        evaluate([decoded("oracle", trained(), ORACLE), contest], db, scorers=["stated"], run=run)
    chapter = RunsChapter([RunResults(db, run) for run in "ab"])
    [table] = [table for table in chapter.tables() if table.name == "gains-over-peer"]
    assert [row[:2] for row in table.rows] == [["a", "yes"], ["b", "not shown"]]
    assert any("`text+peer` is +0.10" in answer.text for answer in chapter.answers())
