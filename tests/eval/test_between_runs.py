import numpy as np
import pytest
from scipy import stats

from psc_core import Score, Scorer, hookimpl, plugins
from psc_eval import Results, evaluate
from support.tables import write_jsonl

SQL = "FROM run_comparisons WHERE run = 'b' AND metric = 'one'"


def rows(values, **more):
    return [
        {"text": str(value), "reference": f"r{n}", "group": n // 2} | more
        for n, value in enumerate(values)
    ]


def test_two_runs_are_paired_by_example_and_resampled_by_group(scored, db):
    generator = np.random.default_rng(0)
    a = 5 * generator.normal(size=200)
    gaps = 0.6 + np.repeat(generator.normal(size=100), 2)
    scored(rows(a), run="a")
    sql = scored(rows(a + gaps)[:180], run="b")
    [found] = sql(SQL).to_dict("records")
    assert (found["other_run"], found["n"], found["groups"], found["left_out"]) == (
        "a",
        180,
        90,
        20,
    )
    assert found["difference"] == pytest.approx(gaps[:180].mean())
    expected = stats.ttest_1samp(gaps[:180:2], 0).confidence_interval()
    assert (found["ci_low"], found["ci_high"]) == pytest.approx(expected, abs=0.03)
    mirrored = sql("FROM run_comparisons WHERE run = 'a'").iloc[0]
    assert (mirrored["difference"], mirrored["ci_low"]) == (-found["difference"], -found["ci_high"])
    assert "`d` is clearly better in `b` than in `a`" in repr(Results(db))
    assert Results(db).figure().data[0]["difference"] == found["difference"]


def test_a_difference_from_a_cross_validated_run_has_a_wider_interval(scored):
    values = np.random.default_rng(0).normal(size=60)
    scored(rows(values), run="single")
    scored(rows(values, fold=0), run="folded")
    differences = scored(rows(0 * values), run="b")(SQL).set_index("other_run")
    widths = differences["ci_high"] - differences["ci_low"]
    assert widths["folded"] / widths["single"] == pytest.approx(2**0.5)


def test_replacing_a_runs_guesses_updates_its_differences_from_other_runs(scored):
    scored(rows([1, 2, 3]), run="a")
    scored(rows([2, 3, 4]), run="b")
    assert list(scored(rows([0, 1, 2]), run="a", replace=True)(SQL)["difference"]) == [2]


def test_runs_on_other_text_are_not_paired_by_their_ids_or_by_a_chance_heading(scored, db):
    scored(rows(range(6)), run="a")
    other = [row | {"reference": "else"} if n else row for n, row in enumerate(rows(range(6)))]
    assert scored(other, run="b")(SQL).empty
    assert "cannot be paired" in repr(Results(db))


def test_runs_whose_scorer_has_different_settings_are_not_paired(psc, tmp_path):
    class Times(Scorer):
        def __init__(self, factor: int):
            self.factor = factor

        def score(self, texts, references):
            return [Score({"one": self.factor})] * len(texts)

    class Plugin:
        @hookimpl
        def register_scorers(self, register):
            register("times", "For tests.", Times)

    plugins().add("run tests", Plugin())
    file = write_jsonl(tmp_path / "p.jsonl", rows([1], example=1, decoder="d"))
    for run, factor in (("a", 1), ("c", 2), ("b", 2)):
        results = evaluate(file, scorers=["times"], options={"factor": factor}, run=run)
    assert list(results.query(SQL)["other_run"]) == ["c"]


def test_differently_named_decoders_of_two_runs_are_compared_before_the_baselines(scored, db):
    for run, name, values in (("a", "old", [1, 2]), ("b", "new", [2, 4])):
        scored(rows([0, 0], decoder="blank"), run=run)
        sql = scored(rows(values, decoder=name), run=run)
    found = sql(f"{SQL} ORDER BY decoder")[["decoder", "other", "difference"]]
    assert found.values.tolist() == [["blank", "blank", 0], ["new", "old", 1.5]]
    assert repr(Results(db)).startswith("How do the runs differ? `new` is")


def test_a_replaced_table_takes_its_transcripts_with_it(scored):
    assert len(scored(rows([1], document_text="Old r0"))("FROM transcripts")) == 1
    assert scored(rows([2]), replace=True)("FROM transcripts").empty
