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

    def write(file, rows, settings):
        table = pa.Table.from_pylist(rows)
        header = kit.Provenance(format="predictions", settings=settings)
        kit.write_table(tmp_path / file, [table], table.schema, header)
        return tmp_path / file

    def add(name, parameters, rows, recipe=None, unit="paragraph"):
        rows = [row | {"reference": f"{name} {row['example']}"} for row in rows]
        ours = [row for row in rows if row["method"] == "ours"]
        controls = [row for row in rows if row["method"] != "ours"]
        settings = {"model": {"name": name}, "parameters": parameters, "unit": unit}
        files = [
            write("ours.parquet", ours, settings | (recipe or {})),
            write("controls.parquet", controls, settings),
        ]
        evaluate(files, db, scorers=["stated"], run=name)

    def run(small, large, middle=None, of_small=None, of_large=None, unit_of_large="paragraph"):
        add("large", 3 * 10**9, large, of_large, unit_of_large)
        add("small", 10**8, small, of_small)
        if middle:
            add("middle", 10**9, middle)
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
    assert f"It does not clearly gain on `{control}`" in said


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
        (guesses(2, previous=None), "Only one has previous"),
        (guesses(2, cheats=5), "The runs have different cheats"),
        (guesses(2, shuffled=None), "Decode ours with --shuffle across"),
        (guesses(2, examples=range(9)), "this one would rest on 9"),
    ],
    ids=["no text", "other cheats", "no shuffle", "few groups"],
)
def test_growth_is_withheld_without_a_fair_comparison(compared, small, advice):
    said = compared(small, guesses(4))
    assert said.startswith(f"{QUESTION} Withheld")
    assert advice in said


def test_growth_is_withheld_if_no_run_has_a_decoder_of_the_text(compared):
    said = compared(guesses(2, previous=None), guesses(4, previous=None))
    assert said.startswith(f"{QUESTION} Withheld")
    assert "Add a decoder of the text" in said


def test_a_decoder_that_loses_to_its_shuffle_reads_nothing_at_any_size(compared):
    said = compared(guesses(2, shuffled=6), guesses(4, shuffled=6))
    assert said.startswith(f"{QUESTION} Not shown")
    assert "In `large`, it does not clearly beat its own shuffle." in said


def test_a_clear_fall_on_the_way_is_no_growth(compared):
    said = compared(guesses(2), guesses(4), middle=guesses(8))
    assert said.startswith(f"{QUESTION} Not shown")
    assert "It clearly falls from `middle` to `large`." in said


def test_a_decoder_does_not_grow_by_leaving_the_hard_examples_out(compared):
    easy, hard = guesses(4, examples=range(20)), guesses(0.5, examples=range(20, 40))
    said = compared(easy + hard, easy + [row for row in hard if row["decoder"] != "ours"])
    assert said.startswith(f"{QUESTION} Withheld")
    assert "ours has a score for only 20 of 40 examples" in said


@pytest.mark.parametrize(
    ("temperature", "limit", "answer"),
    [(1, 300, "Yes"), (0, 300, "temperature 1 against 0"), (1, 900, "map limit 300 against 900")],
)
def test_only_its_checkpoint_may_differ_between_the_models(compared, temperature, limit, answer):
    def settings(checkpoint, temperature, limit):
        return {
            "decoder": {"checkpoint": checkpoint, "temperature": temperature},
            "files": {"checkpoint": checkpoint},
            "made_with": {"recipe": {"kind": "ridge", "limit": limit}},
            "leaked": 0,
        }

    of_small, of_large = settings("a", 1, 300), settings("b", temperature, limit)
    said = compared(guesses(2), guesses(4), of_small=of_small, of_large=of_large)
    assert said.startswith(f"{QUESTION} Yes") == (answer == "Yes")
    assert answer in said


def test_cheat_tokens_beyond_the_largest_cheat_are_given_as_a_bound(compared):
    said = compared(guesses(6, cheats=5), guesses(8, cheats=5))
    assert said.startswith(f"{QUESTION} Not shown")
    assert "5+ [5+, 5+] in `small`" in said


def test_a_run_of_another_unit_is_not_compared(compared):
    said = compared(guesses(2), guesses(7), unit_of_large="sentence")
    assert "larger model" not in said
    assert "other references: `small`" in said
