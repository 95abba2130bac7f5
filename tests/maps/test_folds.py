"""A cross-validated map learns from everything, and is never scored on what it has learnt."""

import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from psc_core import Autoencoder, Decoder, PscError, Store, decode, hookimpl, plugins
from psc_core.decoding.selection import select
from psc_core.internal import folds_of_groups, read_provenance
from psc_core.kit import digest
from psc_core.store.writer import StoreOutput
from psc_maps import Inputs, Training, fit_map, load_map, sweep_maps
from psc_maps.autoencoders.nearest_paragraph import NearestParagraph
from support.manual import ROOT
from support.synthetic import Hashed, planted_store, vector_of
from support.tables import rows_of

ALL = Inputs(layers="0-1")
FOLD_OF_GROUP = folds_of_groups(f"d{number}" for number in range(120))
PAIR = list(FOLD_OF_GROUP)[:2]
"""Two groups of different folds."""


class Lookup(Hashed):
    """Answers with the nearest paragraph that it has learnt."""

    memory = 1000
    fit = NearestParagraph.fit
    decode = NearestParagraph.decode
    restore = Autoencoder.restore


class IgnoresFolds(Decoder):
    reads = ("activations",)

    def __init__(self, subject, checkpoint: Path):
        self.map = load_map(checkpoint)
        self.sites = self.map.header.sites

    def decode(self, batch):
        return self.map.autoencoder.decode(self.map.predict(batch.activations), batch.seeds)


class KnowsFolds(IgnoresFolds):
    def __init__(self, subject, checkpoint: Path):
        super().__init__(subject, checkpoint)
        self.subject, self.checkpoint = subject, checkpoint
        self.folds = self.map.folds

    def for_fold(self, fold):
        version = IgnoresFolds(self.subject, self.checkpoint)
        version.map = self.map.for_fold(fold)
        return version


class Plugin:
    @hookimpl
    def register_autoencoders(self, register):
        register("lookup", "For tests.", Lookup)

    @hookimpl
    def register_decoders(self, register):
        register("ignores-folds", "For tests.", IgnoresFolds)
        register("knows-folds", "For tests.", KnowsFolds)


@pytest.fixture(autouse=True)
def in_folder_with_plugin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plugins(), "registrations", list(plugins().registrations))
    plugins().add("fold tests", Plugin())


def fit(store, name="map", autoencoder="hashed", inputs=ALL, **settings):
    output = f"{name}.safetensors"
    return fit_map(store, output, autoencoder=autoencoder, inputs=inputs, **settings)


def decoded(store, decoder="map", name="out", split="all", **settings):
    output = Path(f"{name}.parquet")
    decode(
        store, decoder, output, options={"checkpoint": "map.safetensors"}, split=split, **settings
    )
    return rows_of(output), read_provenance(output).settings


def changed_store(store, path, change):
    """The same activations in another store, whose examples have gone through `change`."""
    settings = store.manifest.settings | {"copy": str(path)}
    output = StoreOutput(Path(path), store.manifest.model_copy(update={"settings": settings}))
    for shard in store.shards:
        examples = store.examples(shard)
        output.write(shard, (list(map(change, examples)), store.activations_of(examples)))
    return Store(path)


def features_and_targets(store):
    frame = store.frame()
    contributions = np.diff(store.activations(), axis=1).reshape(len(frame), -1).astype(float)
    return frame, contributions, np.stack([vector_of(text) for text in frame["reference"]])


def scikit_predictions(x, y, train, penalty):
    scaler = StandardScaler().fit(y[train])
    ridge = Ridge(alpha=penalty).fit(x[train], scaler.transform(y[train]))
    return ridge.predict(x), scaler


def best_penalty(x, y, groups, train, penalties):
    """The best on a fifth of the training groups, when fitted on the other four fifths."""
    inner = groups.map(folds_of_groups(groups[train])).to_numpy()
    validation = train & (inner == 0)
    losses = []
    for penalty in penalties:
        predicted, scaler = scikit_predictions(x, y, train & ~validation, penalty)
        losses.append(np.mean((predicted - scaler.transform(y))[validation] ** 2))
    return penalties[np.argmin(losses)]


@pytest.mark.parametrize("d_model", [8, 100], ids=["primal", "dual"])
def test_the_map_and_each_fold_agree_with_scikit_learn(d_model):
    store = planted_store(Path("s"), d_model=d_model, noise=3)
    fit(store)
    frame, x, y = features_and_targets(store)
    x = StandardScaler().fit_transform(x)
    folds = frame["group"].map(FOLD_OF_GROUP).to_numpy()
    penalties = [x.shape[1] * 10 ** (exponent / 2) for exponent in range(6, -9, -1)]
    fitted = load_map("map.safetensors")
    losses = pq.read_table("map.losses.parquet").to_pandas().set_index("example")
    losses = losses.loc[frame["example"]]
    assert losses["fold"].tolist() == folds.tolist()
    assert losses["split"].tolist() == frame["split"].tolist()
    for fold in (None, *range(5)):
        train = folds != fold
        penalty = best_penalty(x, y, frame["group"], train, penalties)
        predicted, scaler = scikit_predictions(x, y, train, penalty)
        vectors = fitted.predict(store.activations(), folds=[fold] * len(x))
        np.testing.assert_allclose(vectors, scaler.inverse_transform(predicted), atol=5e-3)
        errors = np.mean((predicted - scaler.transform(y)) ** 2, axis=1)
        np.testing.assert_allclose(losses["loss"][~train], errors[~train], atol=5e-3)
    on_validation = losses["loss"][losses["split"] == "validation"].mean()
    assert fitted.header.validation_loss == pytest.approx(on_validation)


def test_a_folds_map_is_the_same_whatever_its_references_are(planted):
    def spoil_first_fold(example):
        if FOLD_OF_GROUP[example.group] == 0:
            return replace(example, reference=f"other {example.id}")
        return example

    clean = fit(planted, autoencoder="lookup")
    spoilt = fit(changed_store(planted, "s", spoil_first_fold), "spoilt", "lookup")
    streams = planted.activations()
    for fold, is_same in ((0, True), (1, False)):
        first, second = clean.for_fold(fold), spoilt.for_fold(fold)
        assert np.array_equal(first.predict(streams), second.predict(streams)) == is_same
        assert first.autoencoder_state["texts"].equal(second.autoencoder_state["texts"]) == is_same


@pytest.mark.parametrize("decoder", ["map", "auto-decoded", "knows-folds"])
def test_no_example_is_offered_a_paragraph_of_its_own_fold(planted, decoder):
    fit(planted, autoencoder="lookup")
    rows, settings = decoded(planted, decoder)
    assert (len(rows), settings["leaked"], settings["folds"]) == (360, 0, 5)
    for row in rows:
        assert row["fold"] == FOLD_OF_GROUP[row["group"]]
        assert FOLD_OF_GROUP[f"d{row['text'].split()[1]}"] != row["fold"]


def test_prompts_keep_their_folds_in_another_store_and_new_ones_get_the_whole_map(planted):
    def rename(example):
        is_new = int(example.group[1:]) >= 60
        prompt = f"new {example.prompt}" if is_new else example.prompt
        return replace(example, group=f"other {example.group}", prompt=prompt)

    fitted = fit(planted)
    rows, settings = decoded(changed_store(planted, "s", rename))
    folds = [FOLD_OF_GROUP[f"d{row // 3}"] if row < 180 else None for row in range(360)]
    assert ([row["fold"] for row in rows], settings["leaked"]) == (folds, 0)
    vectors = [list(map(float, row["text"].split())) for row in rows]
    expected = fitted.predict(planted.activations(), folds=folds)
    np.testing.assert_allclose(vectors, expected, atol=0.0051)


def test_a_group_whose_prompts_are_of_two_folds_is_a_leak(planted):
    fit(planted)
    regrouped = changed_store(
        planted, "s", lambda row: replace(row, group="joined") if row.group in PAIR else row
    )
    assert decoded(regrouped)[1]["leaked"] == 6


def test_a_prompt_that_stands_in_two_folds_by_mistake_is_a_leak(planted, capsys):
    """Only one of its two rows had a `group`, so psc named the other's."""

    def share_prompt(example):
        if example.group not in PAIR:
            return example
        document = f"other {example.document}" if example.group == PAIR[0] else example.document
        return replace(example, prompt="the same", document=document)

    store = changed_store(planted, "s", share_prompt)
    fit(store)
    assert "flatters the map on 6 held-out examples" in capsys.readouterr().err
    assert read_provenance(Path("map.losses.parquet")).settings["leaked"] == 6
    assert decoded(store)[1]["leaked"] == 6


@pytest.mark.parametrize("folds", [1, 5])
def test_a_prompt_that_the_users_own_groups_part_is_no_leak(planted, folds):
    def regroup(example):
        return replace(example, prompt="the same", group=f"user {example.group}")

    store = changed_store(planted, "s", regroup)
    fit(store, folds=folds)
    assert read_provenance(Path("map.losses.parquet")).settings["leaked"] == 0
    assert decoded(store, split="test")[1]["leaked"] == 0


@pytest.mark.parametrize("split", ["test", "all"])
def test_a_shuffle_across_takes_from_another_group_of_the_same_fold(planted, split):
    folds = fit(planted).folds
    table = planted.rows(["shard", "row", "group"]).to_pydict()
    group_at = dict(
        zip(zip(table["shard"], table["row"], strict=True), table["group"], strict=True)
    )
    for example in select(planted, split, None, "across", 0, folds):
        receiver, donor = group_at[example.place], group_at[example.donor]
        assert receiver != donor
        assert FOLD_OF_GROUP[receiver] == FOLD_OF_GROUP[donor] == example.fold


def test_a_program_that_predicts_the_test_split_gets_no_answer_that_was_learnt():
    store = planted_store(Path("s"), d_model=200, noise=1000)
    fit(store, autoencoder="lookup", training=Training(penalty=1))
    fitted = load_map("map.safetensors")
    references = store.frame(split="test")["reference"].tolist()
    targets = np.stack([vector_of(text) for text in references])
    streams = store.activations(fitted.header.sites, split="test")
    memorised = fitted.predict(streams, folds=[None] * len(streams))
    assert np.mean((memorised - targets) ** 2) < 0.01
    rounded = streams * (1 + 0.004 * np.random.default_rng(0).standard_normal(streams.shape))
    for activations in (streams, rounded.astype(np.float32)):
        assert np.mean((fitted.predict(activations) - targets) ** 2) > 1
    assert not set(fitted.autoencoder.decode(targets, [0] * len(targets))) & set(references)
    unseen = streams[::-1] + streams
    np.testing.assert_allclose(
        fitted.predict(unseen), fitted.predict(unseen, folds=[None] * len(unseen))
    )


def test_a_plugin_that_opens_the_map_and_ignores_its_folds_has_a_leak(planted):
    fit(planted)
    rows, settings = decoded(planted, "ignores-folds", split="test")
    assert settings["leaked"] == len(rows)
    assert {row["fold"] for row in rows} == {None}


def test_a_lookup_in_the_training_split_has_a_leak_there(planted):
    decode(planted, "auto-decoded", "out.parquet", options={"autoencoder": "lookup"}, split="all")
    leaked = read_provenance(Path("out.parquet")).settings["leaked"]
    assert leaked == len(planted.rows(split="train"))


def test_a_limit_gives_every_fit_exactly_that_many_examples(planted):
    fitted = fit(planted, training=Training(limit=100))
    frame, _, y = features_and_targets(planted)
    for fold in (None, *range(5)):
        outside = frame["example"][frame["group"].map(FOLD_OF_GROUP) != fold]
        drawn = frame["example"].isin(sorted(outside, key=digest)[:100])
        of_fold = fitted if fold is None else fitted.for_fold(fold)
        np.testing.assert_allclose(of_fold.targets.mean, y[drawn].mean(0), atol=1e-5)
    assert len(rows_of(Path("map.losses.parquet"))) == 360


@pytest.mark.parametrize("reads", ["activations", "context", "both"])
def test_the_default_goes_by_the_cost_and_never_by_the_inputs(planted, monkeypatch, reads):
    def folds(name, **settings):
        return fit(planted, name, inputs=replace(ALL, reads=reads), **settings).header.folds

    assert folds("plain") == 5
    assert folds("adam", training=Training(kind="linear", epochs=1)) == 1
    assert folds("little-memory", memory=0.001) == 1
    monkeypatch.setattr("psc_core.store.folds._MAX_CHEAP_EXAMPLES", 359)
    assert folds("large") == 1
    assert folds("limited", training=Training(limit=100)) == 5
    assert folds("asked-for", folds=2) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"training": Training(kind="mlp")}, "needs a ridge map"),
        ({"training": Training(soft_prompt=1)}, "without a soft prompt"),
        ({"training": Training(limit=289)}, "leaves only 288 training examples"),
        ({"training": Training(limit=2)}, "too few examples to choose a penalty"),
        ({"memory": 1e-6}, "Folds need a Gram matrix"),
    ],
)
def test_folds_that_cannot_be_had_are_refused_before_any_embedding(planted, settings, message):
    with pytest.raises(PscError, match=message):
        fit(planted, folds=5, **settings)
    assert not (planted.path / "embeddings").exists()


def test_more_folds_than_groups_are_refused():
    with pytest.raises(PscError, match="50 folds need as many groups"):
        fit(planted_store(Path("s"), documents=40), folds=50)


def test_split_auto_is_all_where_maps_have_folds(planted, monkeypatch):
    fit(planted)
    assert decoded(planted, split="auto")[1]["split"] == "all"
    monkeypatch.setattr("psc_core.store.folds._MAX_CHEAP_EXAMPLES", 359)
    assert decoded(planted, name="large", split="auto")[1]["split"] == "test"


def test_lost_losses_are_written_again_from_the_folds_in_the_file(planted):
    fit(planted)
    expected = rows_of(Path("map.losses.parquet"))
    Path("map.losses.parquet").unlink()
    fit(planted, folds=5)
    assert rows_of(Path("map.losses.parquet")) == expected
    with pytest.raises(PscError, match="folds was 5, now 1"):
        fit(planted, folds=1)


def test_an_opened_map_is_saved_with_its_folds_and_notices_a_replaced_file(planted):
    expected = fit(planted).predict(planted.activations())
    opened = load_map("map.safetensors")
    opened.save(Path("copy.safetensors"))
    assert np.array_equal(load_map("copy.safetensors").predict(planted.activations()), expected)
    Path("map.safetensors").unlink()
    fit(planted, folds=3)
    with pytest.raises(PscError, match="replaced since it was opened"):
        opened.for_fold(0)


def test_a_sweep_over_kinds_fits_them_all_on_the_single_split(planted):
    grid = {"kind": ["ridge", "linear"]}
    headers = sweep_maps(planted, "maps", grid, training=Training(epochs=1), autoencoder="hashed")
    assert [header.folds for header in headers.values()] == [1, 1]


def test_a_limit_in_decoding_gives_a_large_group_its_share(planted):
    def gather_half(example):
        return replace(example, group="large") if int(example.group[1:]) < 60 else example

    store = changed_store(planted, "s", gather_half)
    decode(store, "echo", "out.parquet", split="all", limit=100)
    sizes = Counter(row["group"] for row in rows_of(Path("out.parquet")))
    assert sizes.total() == 100
    assert 40 <= sizes["large"] <= 60


def test_a_released_store_keeps_the_examples_that_a_limit_drew():
    store = Store(shutil.copytree(ROOT / "tests/releases/2/store", "s"))
    decode(store, "previous", "out.parquet", split="all", limit=7)
    expected = sorted(store.frame()["example"], key=digest)[:7]
    assert {row["example"] for row in rows_of(Path("out.parquet"))} == set(expected)


def test_predictions_that_were_begun_without_the_column_fold_are_finished(planted, psc):
    command = "decode", planted.path, "-d", "echo", "-o", "out.parquet", "--part-size", 10
    psc(*command, "--shard", "0/2")
    for part in Path("out.parquet.parts").glob("*.parquet"):
        pq.write_table(pq.read_table(part).drop_columns("fold"), part)
    psc(*command)
    folds = pq.read_table("out.parquet")["fold"]
    assert (folds.type, folds.null_count) == (pa.int32(), len(planted.rows(split="test")))
