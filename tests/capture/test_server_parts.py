"""Rows that share a prefix stay in one part, so that whoever writes them computes it once."""

import json

import pyarrow.parquet as pq

import psc_capture
from psc_core import Workers, decode
from psc_core.decoding import predictor
from psc_core.io import table_writer
from support.tables import rows_of, write_jsonl

SETTINGS = {"options": {"max_new_tokens": 3}, "samples": 2}


def parts_of(output, column):
    files = sorted(table_writer.parts_folder(output).glob("*.parquet"))
    return [pq.read_table(file)[column].to_pylist() for file in files]


def test_a_documents_guesses_stay_in_one_part_and_do_not_depend_on_it(store, tmp_path, monkeypatch):
    whole, parted = tmp_path / "whole.jsonl", tmp_path / "parted.jsonl"
    decode(store.path, "regenerated", whole, **SETTINGS)
    monkeypatch.setattr(predictor, "_CONTEXT_TOKENS", 500)
    decode(
        store.path, "regenerated", parted, workers=Workers(shard=(0, 2), part_size=11), **SETTINGS
    )
    documents = [row["document"] for row in rows_of(whole)]
    parts = parts_of(parted, "document")
    assert len(parts) > 1
    for part in parts:
        assert len(part) <= 11
        assert all(part.count(document) == documents.count(document) for document in part)
    decode(store.path, "regenerated", parted, workers=Workers(part_size=11), **SETTINGS)
    assert rows_of(parted) == rows_of(whole)


def test_a_table_that_was_begun_in_even_parts_is_finished_in_those(store, tmp_path, monkeypatch):
    whole, begun = tmp_path / "whole.jsonl", tmp_path / "begun.jsonl"
    decode(store.path, "previous", whole, samples=2)
    with monkeypatch.context() as patch:
        patch.setattr(table_writer, "_uneven_sizes", lambda *arguments: None)
        decode(
            store.path, "previous", begun, samples=2, workers=Workers(shard=(0, 2), part_size=11)
        )
    header = json.loads((table_writer.parts_folder(begun) / "provenance.json").read_text())
    assert "part_sizes" not in header["settings"]
    decode(store.path, "previous", begun, samples=2, workers=Workers(part_size=11))
    assert rows_of(begun) == rows_of(whole)


def test_a_prompts_samples_stay_in_one_part(llama, tmp_path):
    prompts = write_jsonl(tmp_path / "p.jsonl", [{"prompt": text} for text in "abcde"])
    output = tmp_path / "c.jsonl"
    workers = Workers(shard=(0, 2), part_size=7)
    psc_capture.generate(prompts, llama, output, samples=3, max_new_tokens=2, workers=workers)
    assert parts_of(output, "prompt") == [list("aaabbb"), list("eee")]
