"""On the real small models."""

from psc_core import decode
from psc_maps import fit_map, load_autoencoder
from psc_maps.fit.pipeline import _warn_of_other_scripts
from support.tables import rows_of

PARAGRAPHS = [
    "Honeybees collect nectar from flowers and store it in the hive, where it thickens into honey.",
    "The Roman army built straight roads so that its legions could march across the empire.",
    "Volcanoes and Earthquakes",
]


def test_keyword_writer_paraphrases_a_paragraph_from_its_vector():
    autoencoder = load_autoencoder("keyword-writer", max_new_tokens=24)
    vectors = autoencoder.encode(PARAGRAPHS)
    written = autoencoder.decode(vectors, [0, 1, 2])
    nearness = autoencoder.encode(written) @ vectors.T
    assert nearness.argmax(1).tolist() == [0, 1, 2]
    assert (nearness.diagonal()[:2] > 0.7).all()
    assert [len(text.split()) > 7 for text in written] == [True, True, False]
    assert written[:2] != PARAGRAPHS[:2]


def test_the_encoder_says_which_texts_it_cuts_short():
    assert load_autoencoder("nearest-paragraph").truncated(["tide", "tide " * 400]) == [False, True]


def test_references_in_another_script_get_a_warning_but_one_formula_does_not(capsys):
    _warn_of_other_scripts(["θ = μ λ", *PARAGRAPHS * 40])
    assert not capsys.readouterr().err
    _warn_of_other_scripts(["Пчёлы собирают нектар.", *PARAGRAPHS])
    assert "in 1 of the 4 references" in capsys.readouterr().err


def test_nearest_paragraph_answers_only_from_the_training_split(store, tmp_path):
    fit_map(store, tmp_path / "map.safetensors", autoencoder="nearest-paragraph", folds=1)
    decode(
        store,
        "auto-decoded",
        tmp_path / "a.jsonl",
        options={"checkpoint": tmp_path / "map.safetensors"},
        split="all",
    )
    decode(
        store,
        "auto-decoded",
        tmp_path / "b.jsonl",
        options={"autoencoder": "nearest-paragraph"},
        split="all",
    )
    training = set(store.rows(split="train")["reference"].to_pylist())
    rows = rows_of(tmp_path / "a.jsonl")
    assert rows == rows_of(tmp_path / "b.jsonl")
    for row in rows:
        assert row["text"] in training
        assert (row["text"] == row["reference"]) == (row["reference"] in training)
