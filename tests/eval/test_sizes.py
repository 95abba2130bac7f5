"""Does a larger model give more away? Each run here is of another model, on its own text."""

import numpy as np
import pyarrow as pa
import pytest

from psc_core import kit
from psc_eval import Results, evaluate, query, write_report

QUESTION = "Does a larger model give more away?"
EXAMPLES = 40


def guesses(ours, cheats=10, per_token=1, previous=1, shuffled=0.5, examples=range(EXAMPLES)):
    """Lay out each decoder's score. A decoder whose score is None is left out."""
    decoders = [
        ("blank", "nothing", None, 0),
        *((f"cheat-{k}", "reference", None, k * per_token) for k in range(1, cheats + 1)),
        ("ours", "activations", None, ours),
        ("ours-shuffled-across", "activations", "across", shuffled),
        ("previous", "context", None, previous),
    ]
    noise = np.random.default_rng(0)
    return [
        {"example": str(n), "decoder": decoder, "reads": reads, "shuffle": shuffle}
        | {"method": decoder.split("-")[0], "skipped": None}
        | {"text": str(score + noise.normal(scale=0.1))}
        for n in examples
        for decoder, reads, shuffle, score in decoders
        if score is not None
    ]


@pytest.fixture
def compared(db, tmp_path):
    """Evaluates the guesses of a small and of a large model, and returns what psc says."""

    def add(name, parameters, rows, unit):
        rows = [row | {"reference": f"{name} {row['example']}"} for row in rows]
        table = pa.Table.from_pylist(rows)
        settings = {"model": {"name": name}, "parameters": parameters, "unit": unit}
        header = kit.Provenance(format="predictions", settings=settings)
        kit.write_table(tmp_path / "p.parquet", [table], table.schema, header)
        evaluate(tmp_path / "p.parquet", db, scorers=["stated"], run=name)

    def run(small, large, unit_of_large="paragraph"):
        add("large", 3 * 10**9, large, unit_of_large)
        add("small", 10**8, small, "paragraph")
        return " ".join(repr(Results(db)).split())

    return run


@pytest.mark.figures
def test_a_decoder_that_gains_on_every_control_grows_with_size(compared, db, tmp_path):
    assert compared(guesses(2), guesses(4)).startswith(f"{QUESTION} Yes")
    drawn = [(row["parameters"], row["tokens"]) for row in Results(db).figure("sizes").data]
    assert np.allclose(drawn, [(1e8, 2), (3e9, 4), (3.2127e9, 5)], 0.03)
    write_report(db, tmp_path / "r.html", figures=tmp_path)
    assert (tmp_path / "runs-sizes.pdf").exists()
    assert query(db, "FROM breakdown_comparisons WHERE part = 'placed'").empty


@pytest.mark.parametrize(
    ("large", "control"),
    [
        pytest.param(guesses(2, per_token=0.5), "previous", id="weaker cheats"),
        pytest.param(guesses(4, previous=3), "previous", id="a text that repeats itself"),
        pytest.param(guesses(4, shuffled=2.5), "ours-shuffled-across", id="a stereotyped text"),
    ],
)
def test_a_rise_in_worth_that_a_control_shares_is_no_yes(compared, large, control):
    said = compared(guesses(2), large)
    assert said.startswith(f"{QUESTION} Not shown")
    assert "that is a clear rise" in said
    assert f"The lead over `{control}` does not clearly grow" in said


def test_headings_that_are_too_short_for_the_cheats_do_not_count_as_growth(compared):
    headings = [
        row | {"skipped": "too short", "text": None} if row["reads"] == "reference" else row
        for row in guesses(9, examples=range(EXAMPLES, 2 * EXAMPLES))
    ]
    said = compared(guesses(2), guesses(2, per_token=0.5) + headings)
    assert said.startswith(f"{QUESTION} Not shown")


@pytest.mark.parametrize(
    ("small", "advice"),
    [
        (guesses(2, previous=None), "Add a decoder of the text"),
        (guesses(2, shuffled=None), "Decode ours with --shuffle across"),
        (guesses(2, examples=range(9)), "this one would rest on 9"),
    ],
    ids=["no text", "no shuffle", "few groups"],
)
def test_growth_is_withheld_without_a_fair_comparison(compared, small, advice):
    said = compared(small, guesses(4))
    assert said.startswith(f"{QUESTION} Withheld")
    assert advice in said


def test_cheat_tokens_beyond_the_largest_cheat_are_given_as_a_bound(compared):
    said = compared(guesses(6, cheats=5), guesses(8))
    assert said.startswith(f"{QUESTION} Not shown")
    assert "5+ [5+, 5+] in `small`" in said


def test_a_run_of_another_unit_is_not_compared(compared):
    said = compared(guesses(2), guesses(7), unit_of_large="sentence")
    assert "larger model" not in said
    assert "other references: `small`" in said
