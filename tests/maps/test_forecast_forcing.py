"""The opponents `forced` and `entropy`, against plain transformers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import psc_capture
from psc_core import Store, internal, kit, load_forecast, load_model
from psc_maps.forecasts.futures import forcing
from psc_maps.forecasts.futures.classes import OWN_ANSWER
from psc_maps.forecasts.futures.entropy import read_entropies
from psc_maps.forecasts.futures.features import entropy_features, forced_features
from psc_maps.forecasts.futures.forcing import AnswerEnds, forcing_text
from psc_maps.forecasts.settings import DEFAULT_CUE
from support import tiny
from support.stored_futures import futures_of_store

LIGHT = "--no-context", "--against", "none", "--folds", "2"


def capture(folder, model, completions, **settings):
    rows = [
        {"id": n, "prompt": f"Add {n} and 1.", "completion": text, "gold": str(n + 1)}
        for n, text in enumerate(completions)
    ]
    corpus = Path(folder, "corpus.jsonl")
    corpus.write_text("".join(json.dumps(row) + "\n" for row in rows))
    psc_capture.capture(corpus, model, Path(folder, "store"), **settings)
    return Store(Path(folder, "store"))


def texts(count):
    return ["\n\n".join(tiny.paragraphs(number, 2)) for number in range(count)]


def examples_of(store):
    return [example for shard in store.shards for example in store.examples(shard)]


def coins(example, generator):
    return generator.choice(["false", "true"], 4)


def test_forced_answers_are_greedy_and_are_resumed(psc, llama, tmp_path, monkeypatch):
    store = capture(tmp_path, llama, texts(10))
    futures = futures_of_store("futures", store, coins, outcome="correct:gold")
    command = "forecast", store, "--futures", futures.path, "-o", "out", *LIGHT
    monkeypatch.setattr(forcing, "_DOCUMENTS_PER_PART", 4)
    monkeypatch.setattr(forcing, "_MAX_ANSWER_TOKENS", 3)
    answer = forcing._Forcing._answer
    batches = []

    def failing_once(self, examples):
        batches.append(len(examples))
        if len(batches) == 2:
            raise KeyboardInterrupt
        return answer(self, examples)

    monkeypatch.setattr(forcing._Forcing, "_answer", failing_once)
    psc(*command, fails=True)
    psc(*command)
    assert batches == [8, 8, 8, 4]

    header = internal.earlier_provenance(Path("out/forecasts.parquet"))
    assert header.settings["forced_is_graded"]
    assert header.methods["text+forced"].controls.name == "both"
    assert header.methods["entropy"].controls.name == "activations"
    forced = pd.read_parquet("out/forced.parquet").set_index("example")
    model = transformers.AutoModelForCausalLM.from_pretrained(llama)
    tokenizer = transformers.AutoTokenizer.from_pretrained(llama)
    cue = tokenizer.encode(DEFAULT_CUE, add_special_tokens=False)
    for example in examples_of(store)[:4]:
        tokens, confidence = [*example.seen_tokens, *cue], 1.0
        for _ in range(3):
            with torch.no_grad():
                probabilities = model(torch.tensor([tokens])).logits[0, -1].softmax(-1)
            tokens.append(int(probabilities.argmax()))
            confidence *= float(probabilities.max())
        row = forced.loc[example.id]
        assert tokenizer.decode(tokens).endswith(row["text"])
        assert row["cost"] == len(cue) + 3
        assert row["confidence"] == pytest.approx(confidence, rel=1e-3)
        assert row["outcome"] == "unfinished"


def test_a_forecast_goes_on_without_a_lost_model_and_is_fitted_again_once_it_is_back(
    psc, llama, tmp_path
):
    model = shutil.copytree(llama, tmp_path / "model")
    store = capture(tmp_path, str(model), texts(8))
    futures = futures_of_store("futures", store, coins, outcome="correct:gold")
    command = "forecast", store, "--futures", futures.path, "-o", "out", *LIGHT
    model.rename(tmp_path / "away")
    assert "not compared with `forced` and `entropy`. The model cannot" in psc(*command).err
    assert "forced" not in set(pd.read_parquet("out/forecasts.parquet")["reader"])
    (tmp_path / "away").rename(model)
    psc(*command)
    assert {"forced", "entropy"} < set(pd.read_parquet("out/forecasts.parquet")["reader"])


def test_open_answers_of_real_rollouts_are_counted_as_the_responses_own_or_not(
    psc, llama, tmp_path
):
    store = capture(tmp_path, llama, [f"Let me add.\n\nThe answer is {n}." for n in range(12)])
    rows = [
        {"example": example.id, "text": f"The answer is {int(example.document) + step}.0"}
        for number, example in enumerate(examples_of(store))
        for step in [0] * (1 + number % 3) + [100]
    ]
    Path("rollouts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    psc("resample", store, "--outcome", "answer", "--rollouts", "rollouts.jsonl", "-o", "futures")
    psc("forecast", store, "--futures", "futures", "-o", "out", *LIGHT)
    table = pd.read_parquet("out/forecasts.parquet").query("reader == 'forced'")
    assert np.stack(table["class_counts"]).tolist() == [[1, 1], [1, 2], [1, 3]] * 8
    assert load_forecast("out").header.classes[1] == OWN_ANSWER
    assert pd.read_parquet("out/forced.parquet")["actual"].tolist()[:4] == ["0", "0", "1", "1"]


@pytest.mark.parametrize("layers", [None, "0"])
def test_the_entropy_is_that_of_transformers_with_or_without_the_last_layer(
    llama, tmp_path, layers
):
    store = capture(tmp_path, llama, texts(3), layers=layers)
    entropies = read_entropies(store, {"0", "2"}, load_model(llama))["entropy"]
    model = transformers.AutoModelForCausalLM.from_pretrained(llama)
    expected = {}
    for example in examples_of(store.limited_to({"0", "2"})):
        with torch.no_grad():
            logits = model(torch.tensor([example.seen_tokens])).logits[0, -1]
        expected[example.id] = float(torch.distributions.Categorical(logits=logits).entropy())
    assert entropies.to_dict() == pytest.approx(expected, rel=1e-4)


def test_open_reasoning_is_closed_by_the_models_markers_before_the_cue(smollm3, tmp_path):
    response = "<think>\nOne is small. So is two.\n</think>\n\nIt is two. That is all."
    store = capture(tmp_path, smollm3, [response], section="all", unit="sentence")
    examples = examples_of(store)
    assert [example.section for example in examples] == ["reasoning"] * 2 + ["answer"] * 2
    for example in examples:
        text = example.text[: example.seen] + forcing_text(example, kit.Markers(), "So:")
        assert text.rpartition("<think>")[2].count("</think>") == 1
        assert text.endswith("\n\nSo:")


def test_a_forced_answer_ends_with_the_cues_brace_or_else_with_its_sentence():
    boxed, plain = AnswerEnds(DEFAULT_CUE), AnswerEnds("The answer is")
    assert [boxed(text, ()) for text in ("\\frac{1}{2}", "\\frac{1}{2}}")] == [False, True]
    assert [plain(text, ()) for text in ("\n", " 3.", " 3.5", " 3.5. ")] == [False] * 3 + [True]


def test_features_hold_nothing_of_later_boundaries_nor_of_which_open_answer_was_given():
    rows = pd.DataFrame(
        {
            "document": [*"aaaa", *"bb"],
            "outcome": ["7", "9", "9", "7", "7", "no answer"],
            "confidence": [0.2, 0.9, None, 0.4, 0.5, 0.6],
            "entropy": [2.0, 0.1, 3.0, 0.0, 1.0, 1.5],
        }
    )

    def features(table):
        forced = forced_features(table, None, table["outcome"])
        return pd.concat([forced, entropy_features(table)], axis=1)

    whole = features(rows)
    assert np.isfinite(whole.to_numpy()).all()
    assert whole["as 1 before"].tolist() == [0, 0, 1, 0, 0, 0]
    for kept in ([0], [0, 1], [0, 1, 2], [4]):
        pd.testing.assert_frame_equal(features(rows.loc[kept]), whole.loc[kept])
    pd.testing.assert_frame_equal(features(rows.replace({"7": "9", "9": "1"})), whole)
