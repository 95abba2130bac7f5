"""A map is not tested on what it was trained on, and its control is given all that it could be."""

import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from psc_capture import capture
from psc_core import Context, Store
from psc_core.decoding.selection import select
from psc_eval import query
from psc_maps import Inputs, fit_map, load_autoencoder
from psc_maps.features.context import TextEmbedder, VisibleText
from support import tiny
from support.manual import ROOT
from support.synthetic import planted_store
from support.tables import rows_of, write_jsonl

TOPICS = "tides", "volcanoes", "chess", "bread", "trains", "owls"
RULES = " ".join(
    f"Rule {n} is that you must always answer politely and clearly." for n in range(24)
)


@pytest.mark.parametrize("ids", [True, False])
def test_responses_to_one_prompt_share_a_split_and_never_swap_activations(psc, llama, ids):
    rows = [
        {"prompt": f"On {n // 5}", "completion": tiny.paragraphs(n, 1)[0]}
        | ({"id": n} if ids else {})
        for n in range(200)
    ]
    psc("capture", write_jsonl(Path("c.jsonl"), rows), "-m", llama, "-o", "s", "--held-out", 0.2)
    splits = defaultdict(set)
    for row in Store("s").rows().to_pylist():
        splits[row["prompt"]].add(row["split"])
    assert sorted(map(len, splits.values())) == [1] * 40
    prompts = Store("s").rows()["prompt"].to_pylist()
    assert all(
        prompts[one.place.row] != prompts[one.donor.row]
        for one in select(Store("s"), "test", None, "across", 0)
    )
    fit = "map", "fit", "s", "--autoencoder", "hashed", "--folds", 1
    assert "leak" not in psc(*fit, "-o", "m.safetensors").err
    words = "decode", "s", "-d", "map", "-O", "checkpoint=m.safetensors"
    assert "leak" not in psc(*words, "-o", "test.jsonl").err
    assert "That leak flatters it" in psc(*words, "-o", "all.jsonl", "--split", "all").err
    assert "Warning: map is tested on prompts" in psc("eval", "all.jsonl", "-s", "length").out
    assert query("results.duckdb", "SELECT documents, groups FROM summary").values[0].tolist() == [
        200,
        40,
    ]


def test_a_released_store_keeps_its_splits_and_a_fit_on_it_warns(psc):
    shutil.copytree(ROOT / "tests/releases/1/store", "s")
    splits = Store("s").rows()["split"]
    for file in Path("s").glob("*.parquet"):
        table = pq.read_table(file)
        pq.write_table(table.set_column(8, "prompt", pa.repeat("The same", len(table))), file)
    assert Store("s").rows()["split"] == splits
    assert len(Store("s").rows()["group"].unique()) == 1
    assert (
        "That leak flatters"
        in psc("map", "fit", "s", "-o", "m.safetensors", "--autoencoder", "hashed").err
    )


@pytest.mark.parametrize(
    "form", [f"{RULES} Write about {{}}.", f"Write about {{}}. {RULES}"], ids=["last", "first"]
)
def test_the_context_control_reads_past_its_encoders_limit(tmp_path, form):
    rows = [
        {
            "group": n,
            "prompt": form.format(TOPICS[n % 6]),
            "completion": f"All about {TOPICS[n % 6]}.",
        }
        for n in range(60)
    ]
    folder = tiny.save_model(tmp_path / "long", max_position_embeddings=4096)
    capture(
        write_jsonl(tmp_path / "c.jsonl", rows), folder, tmp_path / "s", held_out=0.2, layers="0"
    )
    fitted = fit_map(
        tmp_path / "s",
        tmp_path / "m.safetensors",
        inputs=Inputs(reads="context"),
        autoencoder="nearest-paragraph",
    )
    assert (
        np.mean([r["loss"] for r in rows_of(tmp_path / "m.losses.parquet") if r["split"] == "test"])
        < 0.01
    )
    row = Store(tmp_path / "s").examples(0)[2]
    context = fitted.encode_context(
        [Context([], row["prompt"], row["previous"], row["text"][: row["seen"]])]
    )
    assert fitted.autoencoder.decode(fitted.predict(None, context), [0]) == ["All about chess."]


def test_each_sentence_before_the_boundary_counts_and_none_after_it():
    def vectors(sentences, seen):
        text = "".join(sentences)
        contexts = [VisibleText("p", "q", text, len("".join(sentences[:n]))) for n in seen]
        return TextEmbedder(load_autoencoder("hashed")).embed_contexts(contexts)

    sentences = [f"This is {n}. " for n in range(30)]
    together = vectors(sentences, [3, 20, 7])
    np.testing.assert_allclose(
        together, np.concatenate([vectors(sentences[:n], [n]) for n in (3, 20, 7)]), atol=1e-6
    )
    moved = [
        np.abs(
            vectors([*sentences[:n], "Other. ", *sentences[n + 1 : 20]], [20]) - together[1]
        ).sum(2)[0]
        for n in (0, 19)
    ]
    assert moved[0][3] > 0.01
    assert moved[1][2] > 100 * moved[0][2]


def test_a_map_and_its_control_share_a_recipe_by_default_and_a_difference_is_reported(
    psc, tmp_path
):
    planted_store(tmp_path / "s", d_model=200)
    fit = "map", "fit", "s", "--autoencoder", "hashed", "--epochs", 1
    psc(*fit, "-o", "wide.safetensors", "--memory", 0.001)
    psc(*fit, "-o", "alike.safetensors", "--memory", 0.001, "--inputs", "context")
    psc(*fit, "-o", "other.safetensors", "--inputs", "context", "--kind", "linear")
    assert "recipes" not in psc("eval", "wide.losses.parquet", "alike.losses.parquet").out
    assert list(query("results.duckdb", "SELECT DISTINCT kind FROM maps")["kind"]) == ["ridge"]
    for name in ("wide", "other"):
        psc(
            "decode",
            "s",
            "-d",
            "map",
            "-O",
            f"checkpoint={name}.safetensors",
            "-o",
            f"{name}.jsonl",
        )
    said = psc("eval", "wide.jsonl", "other.jsonl", "-s", "length", "--run", "b").out
    assert "map-context were fitted by different recipes (kind ridge against linear)" in said
