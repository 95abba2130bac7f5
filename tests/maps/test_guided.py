import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from psc_core import Generation, PscError, Store, check_decoder, decode, load_model
from psc_maps import Inputs, Training, fit_map
from support.synthetic import WIDTH, Hashed
from support.tables import rows_of


@pytest.fixture(scope="module", params=[0, 1], ids=["keywords", "soft prompt"])
def options(tmp_path_factory, store, request):
    checkpoint = tmp_path_factory.mktemp("guided") / "map.safetensors"
    fit_map(store, checkpoint, autoencoder="hashed", training=Training(soft_prompt=request.param))
    return {"checkpoint": checkpoint, "drafts": 2, "max_new_tokens": 6}


def guesses(store, output, options, **settings):
    decode(store, "guided", output, options=options, **settings)
    return [row["text"] for row in rows_of(output)]


def test_guided_passes_the_decoder_conformance_check(store, options):
    assert len(set(check_decoder("guided", options, store=store.path))) > 1


def test_guided_guesses_the_same_when_the_stores_texts_are_replaced(store, options, tmp_path):
    for file in shutil.copytree(store.path, tmp_path / "junk").glob("*.parquet"):
        table = pq.read_table(file)
        junk = dict.fromkeys(("reference", "prompt", "previous"), "junk") | {"tokens": [5] * 200}
        pq.write_table(
            pa.Table.from_pylist([row | junk for row in table.to_pylist()], table.schema), file
        )
    clean = guesses(store, tmp_path / "clean.jsonl", options)
    assert guesses(Store(tmp_path / "junk"), tmp_path / "junk.jsonl", options) == clean
    assert guesses(store, tmp_path / "shuffled.jsonl", options, shuffle="across") != clean


def test_guided_gives_each_example_what_its_folds_map_alone_would(store, tmp_path):
    fitted = fit_map(store, tmp_path / "map.safetensors", autoencoder="hashed")
    options = {"drafts": 1, "max_new_tokens": 3, "bias": 1000}
    settings = {"split": "all", "limit": 15}
    whole = options | {"checkpoint": tmp_path / "map.safetensors"}
    guesses(store, tmp_path / "whole.jsonl", whole, **settings)
    rows = rows_of(tmp_path / "whole.jsonl")
    fold = rows[0]["fold"]
    single = fitted.header.model_copy(update={"folds": 1})
    replace(fitted.for_fold(fold), header=single).save(tmp_path / "fold.safetensors")
    alone = options | {"checkpoint": tmp_path / "fold.safetensors"}
    texts = guesses(store, tmp_path / "alone.jsonl", alone, **settings)
    differing = {row["fold"] for row, text in zip(rows, texts, strict=True) if row["text"] != text}
    assert differing
    assert fold not in differing


def test_a_strong_bias_makes_guided_write_its_keywords(store, options, tmp_path):
    written = guesses(store, tmp_path / "p.jsonl", options | {"bias": 1000, "max_new_tokens": 3})
    assert all(text.replace(" ", "").isalpha() for text in written)


def test_guided_prefers_the_draft_that_does_not_loop(store, options, tmp_path, monkeypatch, llama):
    drafts = ["fog oar " * 9, "the tide went out at noon and left salt on every rope"]
    monkeypatch.setattr(Hashed, "encode", lambda self, texts: np.ones((len(texts), WIDTH), "f"))
    monkeypatch.setattr(
        type(load_model(llama)),
        "generate",
        lambda self, requests, _: [
            Generation(text, [], True) for text in drafts * (len(requests) // 2)
        ],
    )
    assert set(guesses(store, tmp_path / "p.jsonl", options)) == {drafts[1]}


def test_guided_refuses_a_map_that_reads_the_context(store, tmp_path):
    fit_map(store, tmp_path / "m.safetensors", autoencoder="hashed", inputs=Inputs(reads="both"))
    with pytest.raises(PscError, match="reads only activations"):
        guesses(store, tmp_path / "p.jsonl", {"checkpoint": tmp_path / "m.safetensors"})
