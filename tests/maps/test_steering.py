"""Steering's rollouts: how they are drawn, and what is counted."""

import json
from dataclasses import replace

import pandas as pd
import pytest

import psc_capture
import psc_eval
import psc_maps
from psc_core import Store, internal, read_corpus
from psc_maps.forecasts.futures.classes import OWN_ANSWER
from psc_maps.forecasts.steering import pushes
from support.stored_futures import futures_of_store

LIGHT = {"no_context": True, "layers": "1", "against": "none"}
DRAWN = {"sampling": {"temperature": 0.9}, "budget": 12, "max_new_tokens": None, "assumed": []}


def steer(store, target, output, futures=None, **settings):
    steering = psc_maps.Steering(examples=3, samples=3, random_directions=2, **settings)
    of_futures = {"futures": futures, "no_weights": True} if futures else {}
    psc_maps.forecast(store, target, output, steering=steering, **LIGHT, **of_futures)
    file = output / "steering.parquet"
    return pd.read_parquet(file), internal.read_provenance(file).settings


@pytest.fixture(scope="module")
def sampled(tmp_path_factory, llama):
    """A store whose corpus the model wrote, at an unusual sampling."""
    folder = tmp_path_factory.mktemp("sampled")
    prompts = folder / "prompts.jsonl"
    prompts.write_text("\n".join(json.dumps({"prompt": f"Go {n}"}) for n in range(30)))
    sampling = {"temperature": 1.3, "top_k": 7, "max_new_tokens": 12}
    psc_capture.generate(prompts, llama, folder / "corpus.jsonl", **sampling)
    psc_capture.capture(folder / "corpus.jsonl", llama, folder / "store", unit="tokens:4")
    return Store(folder / "store")


@pytest.fixture
def calls(monkeypatch):
    """The draws and the sampling of each call of the model."""
    made = []
    draw_rollouts = pushes.draw_rollouts

    def recorded(model, division, draws, sampling, horizon):
        made.append((draws, sampling))
        return draw_rollouts(model, division, draws, sampling, horizon)

    monkeypatch.setattr(pushes, "draw_rollouts", recorded)
    return made


def test_all_directions_share_the_corpus_sampling_and_their_random_numbers(
    sampled, tmp_path, calls
):
    rows, settings = steer(sampled, "matches:e", tmp_path / "out", strength=1e-9)
    [(_, sampling)] = calls
    assert (sampling.temperature, sampling.top_k) == (1.3, 7)
    assert sampling.max_new_tokens == settings["horizon"] == 6  # The forecast's: half the budget.
    assert len(rows) == 3 * 7 * 3
    assert (rows.groupby(["example", "sample"])["text"].nunique() == 1).all()
    assert (rows.groupby("example")["text"].nunique() > 1).any()
    assert (rows["value"] == rows["text"].str.contains("e")).all()

    effects = psc_eval.query(tmp_path / "out/results.duckdb", "FROM steering")
    assert effects["mean"].tolist() == pytest.approx([rows["value"].mean()] * len(effects))
    assert set(effects["n"]) == {3}


def test_a_cut_off_rollout_of_futures_is_unfinished_whatever_it_matches(sampled, tmp_path, calls):
    def draw(example, generator):
        return generator.choice(["true", "unfinished"], 4)

    futures = futures_of_store(tmp_path / "futures", sampled, draw, outcome="matches:.", **DRAWN)
    rows, settings = steer(sampled, None, tmp_path / "out", futures.path)
    assert (settings["class"], settings["horizon"]) == ("true", None)
    assert not rows["finished"].all()
    assert (rows["value"] == (rows["finished"] & (rows["text"].str.strip("\n") != ""))).all()
    [(draws, sampling)] = calls
    assert sampling.temperature == 0.9
    corpus = read_corpus(sampled.path.parent / "corpus.jsonl")
    prompt_lengths = {document.id: len(document.prompt_ids) for document in corpus}
    for draw in draws:
        written = len(draw.example.seen_tokens) - prompt_lengths[draw.example.document]
        assert draw.max_new_tokens == 12 - written


def parity(text):
    return str(ord(text[-1]) % 2)


def test_with_open_answers_the_responses_own_answer_is_counted(store, tmp_path, monkeypatch):
    def draw(example, generator):
        return [f"{example.document} {generator.integers(2)}" for _ in range(4)]

    futures = futures_of_store(tmp_path / "futures", store, draw, outcome="answer", **DRAWN)
    # A tiny model neither answers nor ends, so its last character stands for an answer.
    monkeypatch.setattr("psc_maps.outcomes.answers.final_answer", lambda text, _: parity(text))
    draw_rollouts = pushes.draw_rollouts

    def as_if_finished(model, *arguments):
        generate = model.generate
        with monkeypatch.context() as patch:
            patch.setattr(
                model,
                "generate",
                lambda *call: [replace(written, finished=True) for written in generate(*call)],
            )
            return draw_rollouts(model, *arguments)

    monkeypatch.setattr(pushes, "draw_rollouts", as_if_finished)
    rows, settings = steer(store, None, tmp_path / "out", futures.path, max_new_tokens=2)
    assert settings["class"] == OWN_ANSWER
    own = {
        example.id: parity(example.text) if example.finished else "unfinished"
        for shard in store.shards
        for example in store.with_cut_units().examples(shard)
    }
    assert set(rows["value"]) == {0, 1}
    assert (rows["value"] == (rows["text"].map(parity) == rows["example"].map(own))).all()
