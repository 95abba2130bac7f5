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
        ({"map": 0.1, "map-shuffled-across": 0, "blank": -3}, "activations? Not clearly."),
        ({"map": -1, "blank": 0}, "activations? No sign of it."),
        ({"map": 9}, "activations? This run has no control"),
        ({"map": 9, "blank": 0}, "text? This run cannot say"),
        ({"map": 3, "previous": 1, "map-context": 0}, "text? Yes"),
        ({"map": 3, "previous": 2.9, "map-context": 0}, "text? Not clearly."),
        (
            {"map": 1, "map-context": 1, "map-both": 1.1},
            "gave no clear gain (+0.10, 95% interval -",
        ),
        ({"map": 1, "map-context": 1, "map-both": 0}, "gave a clear loss"),
        ({"map": 1, "map-context": 1, "map-both": 2, "previous": 5}, "but alone they tell less"),
        ({"map": 1, "previous": 1.1}, "text? No sign of it."),
        ({"map": 1, "previous": 5}, "text? No, the text does better."),
        ({"map": 1, "previous": 5}, "`map` is clearly worse than `previous`, which copies"),
        ({"map": 1, "map-shuffled-within": 0}, "topic? It is particular"),
        ({"map": 1, "map-shuffled-within": 0.9}, "topic? That is not clear."),
        ({"map": 3, "blank": 0, "cheat-10": 10}, "first 3.0 true tokens"),
        ({"map": 9.9, "blank": 0, "cheat-10": 10}, "to 10 or more"),
        ({"map": 12, "blank": 0, "cheat-10": 10}, "first 10 or more true tokens"),
        ({"guided": 5, "map": 1, "map-shuffled-across": 0}, "best that has a control is `map`"),
        ({"mine": 2}, "take each as independent"),
        ({"mine": 2, "yours": 1.9}, "That is not clearly better or worse than `yours`"),
    ],
)
def test_the_words_of_each_verdict_follow_its_interval(said, means, words):
    assert words in said(means)


@pytest.mark.parametrize(("n", "small"), [(12, True), (120, False)])
def test_a_small_sample_is_said_to_be_small(said, n, small):
    assert ("small sample" in said({"map": 5, "blank": 0}, n)) == small


def test_a_single_group_cannot_show_that_the_activations_are_readable(said):
    assert "activations? Not clearly." in said({"map": 50, "blank": 0}, 1)


def test_a_run_scored_only_for_repetition_and_length_gives_no_verdict(scored, db):
    rows = [{"decoder": name, "text": "a b"} | RECORDS[name] for name in ("map", "blank")]
    scored([row | {"example": 1} for row in rows], "repetition", "length")
    assert "This run cannot say" in repr(Results(db))


def test_a_decoder_that_skips_is_ranked_on_what_it_answered(scored, db):
    """It skips the examples on which any guess scores well."""
    rows = [
        {"example": n, "decoder": name, "reads": "activations", "text": str(lead + 9 * (n % 2))}
        | {"skipped": "no" if name == "weak" or n % 2 == 0 else "odd"}
        for n in range(40)
        for name, lead in (("strong", 1), ("weak", 0))
    ]
    scored(rows)
    assert "the best is `strong`" in repr(Results(db))


def test_the_answer_goes_by_a_metric_that_most_decoders_have(scored, db):
    scored(
        [{"decoder": d, "example": 1, "text": "a"} | RECORDS[d] for d in ("map", "previous")],
        "rouge",
    )
    scored([{"decoder": "blank", "example": 1, "text": "a"}], "bleu")
    assert "in rougeL" in repr(Results(db))
