"""What `psc fit` hands to a decoder."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas
import pytest
from scipy.linalg import sqrtm
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler, normalize

from psc_core import Store, TrainedDecoder, hookimpl, load_model, plugins, read_predictions
from psc_core.contracts.batch import Context, Reference
from psc_core.contracts.lessons import Split
from psc_core.io.table_writer import read_provenance
from psc_core.io.tensors import read_tensors, write_tensors
from psc_core.model.lens import Head
from psc_core.store import translated_peer, translator
from psc_core.store.opponent_cache import caches_for
from psc_core.store.peer_words import PeerWords
from support import tiny


class Recorder(TrainedDecoder):
    """Keeps what it was handed in training, and says what it is handed to decode."""

    reads = ("activations",)
    sites = ("mlp.1",)

    def __init__(self, subject):
        pass

    def fit(self, lessons):
        return {"streams": lessons.train.batch(range(len(lessons.train))).activations[:, 0]}

    def load(self, weights):
        pass

    def decode(self, batch):
        return [json.dumps(stream[0].tolist()) for stream in batch.activations]


class Plugin:
    @hookimpl
    def register_decoders(self, register):
        register("recorder", "For tests.", Recorder)


plugins().add("lessons tests", Plugin())


def learnt(psc, store, name, *flags):
    psc("fit", store, "-d", "recorder", "-o", f"{name}.safetensors", *flags)
    return read_tensors(Path(f"{name}.safetensors"))[0]["streams"]


def test_a_random_batch_of_a_split_has_the_stores_own_rows(store):
    examples = [example for shard in store.shards for example in store.examples(shard)]
    train = [example for example in examples if example.split == "train"]
    split = Split.of(store, "train", ["activations", "context"], ["mlp.1"])
    assert len(split) == len(train)
    assert split.repeats == [example.repeats for example in train]
    assert split.groups == list(pandas.factorize(np.array([row.group for row in train]))[0])

    order = np.random.default_rng(0).permutation(len(train))
    batch = split.batch(order)
    assert list(batch.contexts) == [Context.of(train[index]) for index in order]
    assert list(batch.references) == [Reference.of(train[index]) for index in order]
    expected = store.activations(["mlp.1"], split="train")[order]
    np.testing.assert_array_equal(batch.activations, expected)
    assert split.batch([-1]).references == [Reference.of(train[-1])]
    with ThreadPoolExecutor(4) as threads:
        following = list(threads.map(split.following, range(len(train))))
    assert following == [
        example.tokens[example.position + 1 : example.end + 2] for example in train
    ]


def test_limits_take_nested_sets_of_whole_groups(psc, store):
    train = store.frame(split="train")
    row_of = {row.tobytes(): n for n, row in enumerate(store.activations("mlp.1", split="train"))}
    kept = {}
    for limit in (10, 40, 1000):
        rows = {row_of[row.tobytes()] for row in learnt(psc, store, limit, "--limit", limit)}
        groups = train["group"][sorted(rows)]
        assert rows == set(train.index[train["group"].isin(groups)])
        assert min(limit, len(train)) - 4 < len(rows) <= limit  # A group has up to four.
        kept[limit] = rows
    assert kept[10] < kept[40] < kept[1000]
    refused = psc("fit", store, "-d", "recorder", "-o", "1.safetensors", "--limit", 1, fails=True)
    assert "keeps groups whole" in refused.err


@pytest.mark.parametrize("width", [7, 90])
def test_a_translation_is_ridge_and_leaves_a_training_examples_group_out(monkeypatch, width):
    monkeypatch.setattr(translator, "_BLOCK_ROWS", 25)
    generator = np.random.default_rng(0)
    peer = generator.normal(3, 2, (80, width)).astype("f")
    studied = peer[:, :5] @ generator.normal(size=(5, 9)) + generator.normal(9, 1, (80, 9))
    train, held_out, groups = np.arange(60), np.arange(60, 80), np.arange(60) // 3
    fit = translator.Translator(peer.__getitem__, studied.astype("f").__getitem__, train, held_out)

    scaled = StandardScaler().fit(peer[train]).transform(peer).astype(float)
    expected = Ridge(fit.penalty).fit(scaled[train], studied[train]).predict(scaled[held_out])
    np.testing.assert_allclose(fit.predict(held_out), expected, atol=2e-3)
    translated = fit.predict_held_out(train, groups)
    for group in (0, 11):
        others, own = train[groups != group], train[groups == group]
        expected = Ridge(fit.penalty).fit(scaled[others], studied[others]).predict(scaled[own])
        np.testing.assert_allclose(translated[own], expected, atol=2e-2)


def model_of_words(spellings, width, seed):
    """A model with a random output head, whose tokens have these spellings."""
    rows = np.random.default_rng(seed).normal(size=(len(spellings), width)).astype("f")
    token_of = {spelling: token for token, spelling in enumerate(spellings)}
    model = SimpleNamespace(
        info=SimpleNamespace(d_model=width),
        unembed=lambda vectors: vectors @ rows.T,
        tokenize=lambda text: [token_of[piece] for piece in re.findall(r"\n| \w+", text)],
        detokenize=lambda tokens: "".join(spellings[token] for token in tokens),
    )
    return model, rows


def test_words_that_training_never_met_cross_between_unrelated_heads_in_their_order():
    words = [f" w{number}" for number in range(1000)]
    peer, their_rows = model_of_words([*words, "\n"], 160, seed=0)
    studied, our_rows = model_of_words(["\n", *reversed(words)], 128, seed=1)
    # The peer's second site holds an example's word strongly, and another one weakly.
    contributions = np.random.default_rng(2).normal(0, 0.1, (500, 3, 160)).astype("f")
    contributions[:, 1] += their_rows[:500] + 0.6 * their_rows[500:1000]
    carrier = PeerWords(Head(peer), Head(studied), contributions[:450], words[:450], size=7)

    carried = carrier.carry(contributions)
    assert carried[:450].std() == pytest.approx(7, rel=1e-3)
    top_two = np.argsort(-carried[450:] @ our_rows.T)[:, :2]
    found = [studied.detokenize(tokens) for tokens in top_two]
    expected = [words[example] + words[example + 500] for example in range(450, 500)]
    assert np.mean(np.equal(found, expected)) > 0.9


def test_a_head_has_the_models_own_rows_whitened(llama):
    plain, _ = tiny.plain(llama)
    rows = (plain.lm_head.weight * plain.model.norm.weight).numpy().astype(float)
    covariance = np.cov(rows.T)
    shrunk = covariance + 0.01 * covariance.diagonal().mean() * np.eye(len(covariance))
    expected = normalize((rows - rows.mean(0)) @ np.linalg.inv(sqrtm(shrunk)))
    np.testing.assert_allclose(Head(load_model(llama)).rows, expected, atol=1e-3)


def test_a_fit_on_the_peer_is_handed_its_translation_and_nothing_of_the_test_split(
    psc, store, gpt2, monkeypatch
):
    store = Store(shutil.copytree(store.path, "store", ignore=shutil.ignore_patterns("opponents")))
    streams = learnt(psc, store, "peer", "--peer")
    true_streams = store.activations("mlp.1", split="train")
    assert streams.shape == true_streams.shape
    assert not np.isclose(streams, true_streams, atol=1e-4).all(axis=1).any()

    # The translation is made again if it is lost.
    [cache] = store.path.glob("opponents/translated-*[0-9a-f]")
    shutil.rmtree(cache)
    flags = "-d", "recorder", "-O", "checkpoint=peer.safetensors"
    psc("decode", store, *flags, "-o", "p.jsonl")
    guesses = np.array([json.loads(guess.text) for guess in read_predictions("p.jsonl")])
    method = read_provenance(Path("p.jsonl")).methods["recorder-peer"]
    assert (method.role, method.model, method.training.examples) == ("peer", gpt2, len(streams))

    np.testing.assert_array_equal(guesses, Store(cache).activations("mlp.1", split="test"))

    # With other true activations in the test split, the translation stays the same.
    shutil.rmtree(cache)
    is_test = (store.frame()["split"] == "test").to_numpy()
    tensors, _ = read_tensors(store.path / "000000.safetensors")
    for tensor in tensors.values():
        tensor[is_test] += 100
    write_tensors(store.path / "000000.safetensors", tensors)
    psc("decode", store, *flags, "-o", "q.jsonl")
    assert [guess.text for guess in read_predictions("q.jsonl")] == [
        guess.text for guess in read_predictions("p.jsonl")
    ]

    # A control is never handed another kind of translation than it has learnt from.
    shutil.rmtree(cache)
    monkeypatch.setattr(translated_peer, "_RECIPE", 0)
    assert "Fit again" in psc("decode", store, *flags, "-o", "r.jsonl", fails=True).err

    # The contest needs no second pass of the peer.
    [peer] = store.path.glob("opponents/peer-*[0-9a-f]")
    assert "attn.0" in Store(peer).sites
    assert caches_for(store, None).peer("the usual one").path == peer


def test_a_fit_on_a_peer_is_refused_where_it_would_be_no_control(psc, store, corpus, llama):
    fit = "fit", store, "-o", "no.safetensors", "-d"
    for flags, message in (
        (("recorder", "--against", "gpt2"), "without --peer"),
        (("recorder", "--peer", "--against", "none"), "needs a peer"),
        (("recorder", "--peer", "--against", llama), "is the studied model"),
        (("oracle", "--peer", "-O", "inputs=context"), "reads no activations"),
    ):
        assert message in psc(*fit, *flags, fails=True).err

    psc("capture", corpus, "-m", llama, "-o", "other")
    learnt(psc, "other", "peer", "--peer")
    flags = "-d", "recorder", "-O", "checkpoint=peer.safetensors"
    assert "for another store" in psc("decode", store, *flags, "-o", "p.jsonl", fails=True).err
    assert "Only `psc decode`" in psc("peek", "tide", "-m", llama, *flags, fails=True).err
