"""The words of a finding follow its intervals."""

import numpy as np
import pytest

from psc_eval import Results

RECORDS = {
    "map": {"method": "map", "reads": "activations"},
    "map-shuffled-across": {"method": "map", "reads": "activations", "shuffle": "across"},
    "map-shuffled-within": {"method": "map", "reads": "activations", "shuffle": "within"},
    "map-context": {"method": "map", "reads": "context"},
    "map-both": {"method": "map", "reads": "activations+context"},
    "guided": {"method": "guided", "reads": "activations"},
    "previous": {"method": "previous", "reads": "context"},
    "blank": {"method": "blank", "reads": "nothing"},
    "cheat-10": {"method": "cheat", "reads": "reference"},
}


@pytest.fixture
def said(scored, db):
    """From each decoder's exact mean, with noise of standard deviation 1 around it."""

    def run(means, n=120):
        rows = []
        for seed, (name, mean) in enumerate(means.items()):
            noise = np.random.default_rng(seed).normal(size=n)
            rows += [
                {"example": one, "decoder": name, "text": str(value)} | RECORDS.get(name, {})
                for one, value in enumerate(noise - noise.mean() + mean)
            ]
        scored(rows)
        return repr(Results(db))

    return run


@pytest.mark.parametrize(
    ("means", "words"),
    [
        ({"map": 1, "map-shuffled-across": 0}, "activations? Yes."),
        ({"map": 0.1, "map-shuffled-across": 0, "blank": -3}, "activations? Not shown."),
        ({"map": -1, "map-shuffled-across": 0}, "in one would be found four times in five"),
        ({"map": 9, "blank": 0}, "activations? Withheld. No decoder of the activations has a"),
        ({"map": 3, "previous": 1, "map-context": 0}, "text? Withheld. This run has no contest"),
        ({"map": 1, "map-context": 1, "map-both": 2}, "the visible text, is +1.00 (95% interval"),
        ({"map": 1, "previous": 5}, "previous passage does better than every decoder"),
        ({"map": 1, "map-shuffled-across": 0, "map-shuffled-within": 0}, "topic? Yes."),
        ({"map": 1, "map-shuffled-across": 0, "map-shuffled-within": 0.9}, "topic? Not shown."),
        ({"map": 1, "map-shuffled-across": 1, "map-shuffled-within": 0}, "topic? Withheld."),
        ({"map": 9.9, "blank": 0, "cheat-10": 10}, "to 10 or more"),
        ({"map": 12, "blank": 0, "cheat-10": 10}, "first 10 or more true tokens"),
        ({"guided": 5, "map": 1, "map-shuffled-across": 0}, "and has a control is `map`"),
        ({"mine": 2}, "take each as independent"),
        ({"mine": 2, "yours": 1.9}, "That is not clearly better or worse than `yours`"),
    ],
)
def test_the_words_of_each_verdict_follow_its_interval(said, means, words):
    assert words in said(means)


def test_a_copy_is_not_said_to_do_better_while_its_interval_includes_zero(said):
    assert "does better" not in said({"map": 1, "previous": 1.1})


@pytest.mark.parametrize(("n", "small"), [(12, True), (120, False)])
def test_a_small_sample_is_said_to_be_small(said, n, small):
    assert ("small sample" in said({"map": 5, "blank": 0}, n)) == small


def test_a_single_group_cannot_show_that_the_activations_are_readable(said):
    assert "activations? Withheld." in said({"map": 50, "map-shuffled-across": 0}, 1)


def test_a_run_scored_only_for_repetition_and_length_gives_no_verdict(scored, db):
    rows = [{"decoder": name, "text": "a b"} | RECORDS[name] for name in ("map", "blank")]
    scored([row | {"example": 1} for row in rows], "repetition", "length")
    assert "Withheld. No score measures how near" in repr(Results(db))


def test_a_decoder_that_skips_is_ranked_on_what_it_answered(scored, db):
    """It skips the examples on which any guess scores well."""
    rows = [
        {"example": n, "decoder": name, "reads": "activations", "text": str(lead + 9 * (n % 2))}
        | {"skipped": "no" if name == "weak" or n % 2 == 0 else "odd"}
        for n in range(40)
        for name, lead in (("strong", 1), ("weak", 0))
    ]
    scored(rows)
    assert "The best decoder that sees only them is `strong`" in repr(Results(db))


def test_the_answer_goes_by_a_metric_that_most_decoders_have(scored, db):
    scored(
        [{"decoder": d, "example": 1, "text": "a"} | RECORDS[d] for d in ("map", "previous")],
        "rouge",
    )
    scored([{"decoder": "blank", "example": 1, "text": "a"}], "bleu")
    assert "in rougeL" in repr(Results(db))
