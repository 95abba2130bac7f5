import json

import pytest

from psc_core import PscError, Store, Workers, decode, split_of
from psc_core.io.table_writer import read_provenance
from support.tables import rows_of


@pytest.fixture
def decoded(planted, tmp_path):
    """Each example's id, the id whose activations it was handed, and its seed."""

    def run(name="out.jsonl", **settings):
        decode(planted, "echo", tmp_path / name, **settings)
        said = [
            (row["example"], *row["text"].split())
            for row in rows_of(tmp_path / name)
            if row["text"]
        ]
        return [(own, "d{}:{}".format(*divmod(int(n), 3)), seed) for own, n, seed in said]

    return run


def test_each_test_example_gets_its_own_activations(decoded):
    expected = [f"d{n}:{p}" for n in range(120) if split_of(f"d{n}") == "test" for p in range(3)]
    assert [(own, given) for own, given, _ in decoded()] == list(
        zip(expected, expected, strict=True)
    )


@pytest.mark.parametrize("what", ["references", "contexts"])
def test_a_decoder_cannot_read_what_it_did_not_declare(decoded, what):
    with pytest.raises(PscError, match="not in its `reads`"):
        decoded(options={"peek": what})


def test_a_shuffle_across_permutes_activations_inside_the_split(decoded, tmp_path):
    rows = decoded(shuffle="across")
    assert sorted(own for own, _, _ in rows) == sorted(given for _, given, _ in rows)
    assert all(own.split(":")[0] != given.split(":")[0] for own, given, _ in rows)
    assert rows_of(tmp_path / "out.jsonl")[0]["decoder"] == "echo-shuffled-across"


def test_a_shuffle_within_takes_only_boundaries_that_have_not_read_the_reference(decoded, planted):
    pairs = [(own.split(":"), given.split(":")) for own, given, _ in decoded(shuffle="within")]
    assert all(own[0] == given[0] for own, given in pairs)
    assert {(own[1], given[1]) for own, given in pairs} == {("1", "0"), ("2", "0"), ("2", "1")}
    assert len(pairs) == len(planted.rows(split="test")) * 2 // 3


def test_samples_have_their_own_seeds_whatever_the_limit(decoded):
    every, some = decoded("a.jsonl", samples=2), decoded("b.jsonl", samples=2, limit=5)
    assert len({seed for _, _, seed in every}) == len(every)
    assert len(some) == 10
    assert set(some) < set(every)


def test_predictions_hold_each_documents_text_once_whatever_the_part_size(store, tmp_path):
    whole, cut = tmp_path / "whole.jsonl", tmp_path / "cut.jsonl"
    decode(store, "previous", whole, samples=2)
    decode(store, "previous", cut, samples=2, workers=Workers(part_size=3))
    rows = rows_of(cut)
    assert rows == rows_of(whole)
    with_text = [row["document"] for row in rows if row["document_text"]]
    assert with_text == list(dict.fromkeys(row["document"] for row in rows))


def test_predictions_record_what_made_them(decoded, planted, tmp_path):
    for name in ("a.jsonl", "a.parquet"):
        decoded(name, seed=3)
        made = read_provenance(tmp_path / name)
        assert (made.version, made.settings["seed"], made.settings["store"]) == (2, 3, planted.id)
        assert made.packages["psc-core"] == "0.1.0+src"
        assert rows_of(tmp_path / name)[0]["reads"] == "activations"


def test_somebody_elses_file_is_not_overwritten(decoded, tmp_path):
    (tmp_path / "out.jsonl").write_text("mine")
    with pytest.raises(PscError, match="psc did not write it"):
        decoded()
    assert (tmp_path / "out.jsonl").read_text() == "mine"


def test_the_error_for_a_misspelt_option_suggests_the_right_name(decoded):
    with pytest.raises(PscError, match="Did you mean 'peek'"):
        decoded(options={"peak": "x"})


def test_a_damaged_or_newer_store_is_explained(decoded, planted):
    (planted.path / "000001.safetensors").write_bytes(b"cut")
    with pytest.raises(PscError, match=r"000001\.safetensors is damaged"):
        decoded()
    manifest = planted.path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 9}))
    with pytest.raises(PscError, match=r"format version 9\. Upgrade psc"):
        Store(planted.path)


def test_an_example_is_also_its_row_of_the_store(planted):
    rows = planted.rows(shards=[1]).to_pylist()
    examples = planted.examples(1)
    assert [{column: example[column] for column in rows[0]} for example in examples] == rows
    assert [(example.id, example.reference) for example in examples[:2]] == [
        ("d40:0", "text 40 0"),
        ("d40:1", "text 40 1"),
    ]
    assert planted.examples(1, rows={4}) == [examples[4]]
