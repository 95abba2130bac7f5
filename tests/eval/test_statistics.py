from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from psc_eval import Results, query
from psc_eval.findings.run_results import RunResults
from psc_eval.statistics.bootstrap import Bootstrap
from psc_eval.statistics.comparison import Comparison, Metric


def clustered(generator, documents, size=6):
    """`[documents, size]` scores of mean 0, of which a document's are much alike."""
    return generator.normal(size=(documents, 1)) + 0.5 * generator.normal(size=(documents, size))


def rows_for(decoder, values, others=None):
    return [
        {
            "decoder": decoder,
            "example": f"{d}:{p}",
            "document": str(d),
            "text": f"{value} {'' if others is None else others[d, p]}",
        }
        for (d, p), value in np.ndenumerate(values)
    ]


def test_intervals_differences_and_correlations_agree_with_scipy(scored):
    generator = np.random.default_rng(0)
    a = clustered(generator, 200)
    b, c = a + 0.3 * clustered(generator, 200) + 0.1, np.round(a + clustered(generator, 200))
    sql = scored(rows_for("a", a, c) + rows_for("b", b))

    def expected(values):
        low, high = stats.bootstrap(
            [values.mean(1)], np.mean, method="percentile", rng=1
        ).confidence_interval
        return pytest.approx([values.mean(), low, high], abs=0.06 * (high - low))

    summary = sql("FROM summary WHERE decoder = 'a' AND metric = 'one'").iloc[0]
    assert list(summary[["mean", "ci_low", "ci_high"]]) == expected(a)
    assert (summary["n"], summary["documents"], summary["std"]) == (
        1200,
        200,
        pytest.approx(stats.tstd(a.ravel())),
    )
    paired = sql("SELECT difference, ci_low, ci_high FROM comparisons WHERE decoder = 'b'")
    assert list(paired.iloc[0]) == expected(b - a)
    taus = sql(
        "SELECT tau FROM correlations WHERE decoder = 'a' AND metric = 'one' ORDER BY other_decoder"
    )
    assert list(taus["tau"]) == pytest.approx(
        [stats.kendalltau(a.ravel(), z.ravel()).statistic for z in (c, b)]
    )


@pytest.mark.parametrize("documents", [12, 60, 5000])
def test_intervals_cover_the_truth_95_times_in_100(documents):
    generator = np.random.default_rng(documents)
    trials = {str(trial): clustered(generator, documents, 3).ravel() for trial in range(1000)}
    bootstrap = Bootstrap(np.repeat(np.arange(documents), 3))
    comparison = Comparison("decoder", Metric("score"), bootstrap, trials)
    covered = [mean.ci_low <= 0 <= mean.ci_high for mean in map(comparison.estimate, trials)]
    assert 0.93 <= np.mean(covered) <= 0.97


def test_summary_counts_all_examples_and_shared_summary_those_that_none_skipped(scored):
    rows = [
        {"decoder": d, "example": e, "text": str(v)}
        for d, e, v in (("a", 1, 1), ("a", 2, 5), ("b", 1, 0), ("b", 2, 1), ("c", 1, 7))
    ]
    rows += [
        {"decoder": "a", "example": 1, "sample": 1, "text": "3"},
        {"decoder": "c", "example": 2, "text": "", "skipped": "short"},
    ]
    sql = scored(rows)
    main = sql("SELECT n, mean, left_out FROM summary ORDER BY decoder").values.tolist()
    assert main == [[2, 3.5, 0], [2, 0.5, 0], [1, 7, 1]]
    assert sql("SELECT n, mean, left_out FROM shared_summary ORDER BY decoder").values.tolist() == [
        [1, 2, 1],
        [1, 0, 1],
        [1, 7, 1],
    ]
    assert sql(
        "SELECT n, difference FROM comparisons WHERE decoder = 'a' ORDER BY other"
    ).values.tolist() == [[2, 3], [1, -5]]
    assert list(sql("FROM shared_examples")["example"]) == ["1"]


def test_breakdowns_keep_headings_although_a_cheat_skips_them(scored):
    references = [
        "Title",
        "## Tides",
        "**2. Fog**",
        "Next steps:",
        "The tide went out.",
        "The tide went out.",
    ]
    rows = [
        {
            "decoder": decoder,
            "example": n,
            "paragraph": n,
            "reference": text,
            "text": str(n),
            "repeats": n == 5,
        }
        | ({"skipped": "short"} if decoder == "cheat-10" and n < 4 else {})
        for decoder in ("a", "cheat-10")
        for n, text in enumerate(references)
    ]
    found = scored(rows)("SELECT part, n, mean FROM breakdowns WHERE decoder = 'a' ORDER BY part")
    assert found.values.tolist() == [
        ["body", 2, 4.5],
        ["first", 1, 0],
        ["heading", 3, 2],
        ["not_repeated", 5, 2],
    ]


def test_activation_gain_pairs_a_decoder_with_its_controls(scored):
    decoders = [
        ("both", "activations+context", None, 5),
        ("context", "context", None, 4),
        ("map", "activations", None, 3),
        ("map-shuffled-within", "activations", "within", 1),
    ]
    rows = [
        {"example": 1, "method": "map", "decoder": d, "reads": r, "shuffle": s, "text": str(v)}
        for d, r, s, v in decoders
    ]
    found = scored(rows)(
        "SELECT decoder, control, difference FROM activation_gain ORDER BY decoder"
    )
    assert found.values.tolist() == [["both", "context", 1], ["map", "shuffled within", 2]]


def test_a_curve_has_the_mean_and_the_best_of_the_samples(scored):
    rows = [
        {"example": 1, "condition": "c", "x": x, "sample": s, "text": str(x + s)}
        for x in (0, 10)
        for s in (0, 2)
    ]
    found = scored(rows)("SELECT mean FROM curves ORDER BY x, statistic DESC")
    assert list(found["mean"]) == [1, 2, 11, 12]


def test_copies_of_an_example_within_its_group_do_not_narrow_the_interval(scored):
    values = np.random.default_rng(0).standard_normal(12)
    alone = [{"text": str(v), "document": f"g{n:02}"} for n, v in enumerate(values)]
    copies = [
        row | {"group": row["document"], "document": f"{row['document']}-{n}"}
        for row in alone
        for n in range(5)
    ]
    sql = "SELECT groups, ci_low, ci_high FROM summary ORDER BY run"
    scored(alone, run="a")
    one, other = scored(copies, run="b")(sql).values
    assert other == pytest.approx(one)


def test_the_rows_of_one_prompt_or_document_are_one_group_unless_they_name_theirs(scored):
    rows = [
        {"prompt": "Tides?"},
        {"prompt": " Tides? ", "document": "chat"},
        {"prompt": "And fog?", "document": "chat"},
        {"prompt": "Bread?"},
        {"prompt": "Salt?", "group": "mine"},
        {"prompt": "Salt?", "group": "yours"},
        {},
    ]
    sql = scored([row | {"text": "1"} for row in rows])
    groups = sql('SELECT "group" FROM predictions ORDER BY example')["group"]
    assert groups[0] == groups[1] == groups[2] != groups[3]
    assert list(groups[4:6]) == ["mine", "yours"]
    assert sql("SELECT groups FROM summary").values.tolist() == [[5]]
    sql = scored([{"example": "later", "prompt": "Bread?", "text": "1"}])
    assert sql("SELECT n, groups FROM summary").values.tolist() == [[8, 5]]


def test_a_decoder_whose_rows_have_a_fold_gets_wider_intervals(scored):
    values = np.random.default_rng(0).standard_normal(30)
    rows = [
        {"decoder": name, "example": n, "text": str(value), "fold": fold}
        for name, fold in (("folded", 0), ("single", None))
        for n, value in enumerate(values)
    ]
    folded, single = scored(rows)("SELECT ci_high - ci_low AS w FROM summary ORDER BY decoder")["w"]
    assert folded == pytest.approx(2**0.5 * single)


def test_a_column_fold_that_numbers_no_folds_stays_a_label(scored):
    sql = scored([{"text": "1", "fold": "inner"}, {"text": "2", "fold": "outer"}])
    assert list(sql("SELECT fold FROM scores ORDER BY example")["fold"]) == ["inner", "outer"]


@pytest.mark.parametrize("spellings", [(None, 0.0, 1.0), ("NA", "0.0", " 1")])
def test_folds_are_read_as_pandas_and_r_write_them(scored, spellings):
    sql = scored([{"text": "1", "fold": fold} for fold in spellings])
    folds = sql("SELECT coalesce(fold, -1) AS fold FROM _predictions ORDER BY example")["fold"]
    assert list(folds) == [-1, 0, 1]


def test_a_word_among_the_folds_is_named_and_makes_the_column_a_label(scored, capsys):
    sql = scored([{"text": "1", "fold": "0"}, {"text": "2", "fold": "#REF!"}])
    assert "has '#REF!' among its numbers" in " ".join(capsys.readouterr().err.split())
    assert list(sql("SELECT fold FROM scores ORDER BY example")["fold"]) == ["0", "#REF!"]


def test_a_null_or_nan_score_is_left_out_of_the_mean_and_reported(scored, db, capsys):
    sql = scored([{"text": "1"}, {"text": "nan"}, {"text": "3"}, {"text": "inf"}])
    assert "no value for 2 of 4" in capsys.readouterr().err
    assert sql("SELECT n, mean, failed FROM summary").values.tolist() == [[2, 2, 2]]
    assert "2 failed or missing scores are in no mean: 2 of one" in Results(db).table().remark


def test_best_and_rankings_follow_a_metrics_direction(scored, db):
    texts = {"loops": ["a b c a b c", "a b c a b c a b c"], "varies": ["a b c", "a b c a b c"]}
    rows = [
        {"decoder": d, "example": 1, "sample": n, "text": t}
        for d, own in texts.items()
        for n, t in enumerate(own)
    ]
    sql = scored(rows, "repetition")
    assert list(sql("FROM example_scores ORDER BY decoder")["best"]) == [0.25, 0]
    assert list(RunResults(db, "default").decoders) == ["varies", "loops"]
    assert sql("SELECT better FROM metrics").values.tolist() == [["lower"]]


def test_cheats_and_originals_are_known_by_their_records_not_their_names(psc, store):
    short = "-O", "max_new_tokens=2"
    for name, *flags in (
        ("two", "-d", "cheat", "-O", "k=2", *short),
        ("cheat-9", "-d", "previous"),
        ("nothing", "-d", "blank", *short),
        ("ours", "-d", "continuation", *short),
        ("warm", "-d", "continuation", *short, "-O", "temperature=2"),
        ("warm-shuffled-across", "-d", "continuation", *short, "--shuffle", "across"),
    ):
        psc("decode", store.path, "-o", f"{name}.parquet", "--name", name, *flags)
    said = psc("eval", *Path().glob("*.parquet"), "-s", "bleu").out
    assert dict(query("results.duckdb", "SELECT decoder, k FROM decoders WHERE k >= 0").values) == {
        "two": 2,
        "nothing": 0,
    }
    assert query(
        "results.duckdb", "SELECT decoder, other FROM activation_gain"
    ).values.tolist() == [["ours", "warm-shuffled-across"]]
    assert "cheat-9" in set(query("results.duckdb", "FROM cheat_tokens")["decoder"])
    assert f"On {len(store.rows(split='test'))} examples" in said
