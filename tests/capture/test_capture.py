import json
import shutil
from collections import defaultdict
from types import SimpleNamespace

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from huggingface_hub.errors import GatedRepoError
from safetensors import safe_open

from psc_capture import capture
from psc_core import ModelSpec, PscError, Store, Workers, decode, load_model
from support import tiny
from support.tables import rows_of


def everything(store):
    rows = store.rows()
    return rows.drop_columns(["shard", "row"]).to_pylist(), store.read(rows["shard"], rows["row"])


def test_each_row_holds_the_stream_at_its_boundary(store, llama):
    model, _ = tiny.plain(llama)
    for row, stream in zip(*everything(store), strict=True):
        context = torch.tensor([row["tokens"][: row["position"] + 1]])
        hidden = model(context, output_hidden_states=True).hidden_states
        np.testing.assert_allclose(stream[:-1:2], torch.stack(hidden)[:-1, 0, -1], atol=1e-4)
    expected = [text for n in range(40) for text in tiny.paragraphs(n, 2 + n % 3)]
    assert store.rows()["reference"].to_pylist() == expected


def test_no_document_is_in_two_splits(store):
    splits = defaultdict(set)
    for row in store.rows().to_pylist():
        splits[row["document"]].add(row["split"])
    assert {tuple(found) for found in splits.values()} == {("train",), ("validation",), ("test",)}


def test_two_shards_write_what_one_process_does(tmp_path, store, corpus, llama):
    assert not capture(
        corpus, llama, tmp_path, held_out=0.2, workers=Workers(shard=(0, 2), part_size=7)
    )
    with pytest.raises(PscError, match="lacks 3 of its 6 shards"):
        Store(tmp_path)
    assert capture(
        corpus, llama, tmp_path, held_out=0.2, workers=Workers(shard=(1, 2), part_size=7)
    )
    (rows, streams), (expected_rows, expected) = everything(Store(tmp_path)), everything(store)
    assert rows == expected_rows
    np.testing.assert_allclose(streams, expected, atol=1e-4)


def test_a_resume_with_another_model_or_corpus_is_refused(tmp_path, store, corpus, llama):
    with pytest.raises(PscError, match=r"model name was .*; model revision was"):
        capture(corpus, tiny.save_model(tmp_path / "other", seed=1), store.path, held_out=0.2)
    with pytest.raises(PscError, match="corpus was"):
        capture(tiny.write_corpus(tmp_path / "c.jsonl", 5), llama, store.path, held_out=0.2)
    with pytest.raises(PscError, match="exists and is not a store"):
        capture(corpus, llama, tmp_path)


@pytest.mark.parametrize(("dtype", "stored"), [("bfloat16", "BF16"), ("float16", "F32")])
def test_the_store_has_the_models_precision_but_never_float16(
    tmp_path, corpus, llama, dtype, stored
):
    capture(corpus, ModelSpec(name=llama, dtype=dtype), tmp_path)
    with safe_open(tmp_path / "000000.safetensors", "pt") as file:
        assert file.get_slice("mlp.2").get_dtype() == stored
        np.testing.assert_array_equal(
            file.get_tensor("mlp.2").float(), everything(Store(tmp_path))[1][:, -1]
        )


def test_a_subset_of_layers_is_kept_and_a_decoder_that_needs_more_says_so(
    tmp_path, store, corpus, llama
):
    capture(corpus, llama, tmp_path / "some", layers="1")
    some = Store(tmp_path / "some")
    assert some.sites == ["mlp.0", "attn.1", "mlp.1"]
    np.testing.assert_allclose(everything(some)[1], everything(store)[1][:, 2:5], atol=1e-5)
    with pytest.raises(PscError, match=r"'continuation' needs 2 sites .*\(embed, mlp.2\)"):
        decode(some, "continuation", tmp_path / "out.jsonl")


def test_the_size_is_printed_and_a_full_disk_refused(tmp_path, corpus, llama, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(PscError, match=r"needs 106.6 kB more, but its disk has 1.0 kB free"):
        capture(corpus, llama, tmp_path / "store")
    assert "119 examples" in capsys.readouterr().err  # 119 x 7 sites x 32 x 4 bytes
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(("index", "column"), [("id", "split"), ("index", "split_text")])
def test_the_authors_tables_are_corpora(tmp_path, llama, index, column):
    pieces = ["<s>user\n\nWrite\n\nassistant\n\n", "the tide.\n\n", "salt fog."]
    pq.write_table(pa.table({index: [7], column: [pieces]}), tmp_path / "published.parquet")
    capture(tmp_path / "published.parquet", llama, tmp_path / "store")
    rows, _ = everything(Store(tmp_path / "store"))
    assert [(row["example"], row["reference"]) for row in rows] == [
        ("7:0", "the tide."),
        ("7:1", "salt fog."),
    ]
    assert load_model(llama).detokenize(rows[0]["tokens"]) == "".join(pieces)


def test_a_store_may_have_a_shard_without_examples(tmp_path, llama):
    rows = [{"prompt": "a", "completion": text} for text in ("", "the tide.")]
    (tmp_path / "corpus.json").write_text(json.dumps(rows))
    capture(tmp_path / "corpus.json", llama, tmp_path / "store", workers=Workers(part_size=1))
    assert Store(tmp_path / "store").rows()["reference"].to_pylist() == ["the tide."]


def test_a_gated_model_says_how_to_log_in(monkeypatch):
    def refuse(*arguments, **settings):
        raise GatedRepoError(
            "401", response=httpx.Response(401, request=httpx.Request("GET", "http://127.0.0.1"))
        )

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(PscError, match=r"is gated\. Accept its licence .* `hf auth login`"):
        load_model("owner/gated")


def test_a_hub_model_is_pinned_to_its_commit():
    commit = load_model("HuggingFaceTB/SmolLM2-135M-Instruct").info.revision
    assert len(commit) == 40
    assert (
        load_model("HuggingFaceTB/SmolLM2-135M-Instruct", revision=commit).info.revision == commit
    )


def test_cheat_reveals_k_true_tokens_and_skips_short_references(tmp_path, store, llama):
    decode(
        store, "cheat", tmp_path / "cheat.jsonl", options={"k": 4, "max_new_tokens": 3}, split="all"
    )
    skipped = []
    for row, guess in zip(store.rows().to_pylist(), rows_of(tmp_path / "cheat.jsonl"), strict=True):
        tokens = row["tokens"][row["position"] + 1 : row["end"]]
        skipped.append(bool(guess["skipped"]))
        assert (guess["decoder"], skipped[-1]) == ("cheat-4", len(tokens) < 8)
        assert skipped[-1] or guess["text"].startswith(load_model(llama).detokenize(tokens[:4]))
    assert 0 < sum(skipped) < len(skipped)


def test_continuation_starts_as_the_full_context_would(tmp_path, store):
    texts = {}
    for name in ("continuation", "regenerated", "blank"):
        decode(
            store, name, tmp_path / f"{name}.jsonl", options={"max_new_tokens": 1, "temperature": 0}
        )
        texts[name] = [row["text"] for row in rows_of(tmp_path / f"{name}.jsonl")]
    assert texts["continuation"] == texts["regenerated"] != texts["blank"]


def test_previous_is_the_paragraph_before_or_the_prompt(tmp_path, store):
    decode(store, "previous", tmp_path / "previous.jsonl", split="all")
    texts = [row["text"] for row in rows_of(tmp_path / "previous.jsonl")]
    assert texts[:3] == ["Write 0", tiny.paragraphs(0, 2)[0], "Write 1"]


def test_tensor_files_get_the_usual_permissions(store):
    assert len({file.stat().st_mode for file in store.path.glob("000000.*")}) == 1


def test_longrope_is_kept_to_the_length_at_which_batches_do_not_matter(tmp_path):
    rope = {"type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    folder = tiny.save_model(
        tmp_path, "phi3", rope_scaling=rope, original_max_position_embeddings=64
    )
    with pytest.raises(PscError, match=r"longer than the context .*\(64\)"):
        load_model(folder).streams([[5] * 65], [[-1]])
