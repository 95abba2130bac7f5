"""`psc contest`, mostly on stores whose activations are known to hold the next unit or nothing."""

import random
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sentence_transformers import SentenceTransformer

import psc_maps
from psc_core import ModelInfo, Store, block_sites, internal
from psc_core.store.manifest import Manifest
from psc_core.store.writer import StoreOutput
from psc_eval import query
from psc_maps.contests.shuffle import NO_DONOR, choose_donors
from support.labelled import document
from support.tiny import WORDS

LABELS = pa.schema({"topic": pa.string(), "fold": pa.int64()})
WIDTH = 16


@pytest.fixture(scope="module")
def embed(encoder):
    model = SentenceTransformer(str(encoder), device="cpu")
    return lambda texts: model.encode(list(texts), normalize_embeddings=True)


def write_store(path, embed, holds="next", groups=40, prompts=None):
    """One layer holds the `next` unit's embedding, the group's `own` noise, or `nothing`."""
    words = random.Random(0)
    examples = []
    for group in range(groups):
        texts = [" ".join(words.choices(WORDS, k=4)) + "." for _ in range(3)]
        labels = {"topic": "ab"[group % 2] if group else "rare", "fold": 7}
        rows = document(f"g{group}", 0, f"Tell {group % (prompts or groups)}", texts, labels, 0.2)
        if holds == "own":
            rows = [replace(row, reference=texts[0]) for row in rows]
        if prompts and group >= prompts:  # The user has given a group to only some of its rows.
            rows = [replace(row, group=f"mine{group}") for row in rows]
        examples += rows
    sites = block_sites(2)
    noise = np.random.default_rng(1)
    streams = noise.standard_normal((len(examples), len(sites), WIDTH))
    if holds == "next":
        vectors = embed(example.reference for example in examples)
        streams[:, 1] = (vectors - vectors.mean(0)) / vectors.std(0) + 0.1 * streams[:, 1]
    elif holds == "own":
        streams[:, 1] = streams[::3, 1].repeat(3, axis=0)
    info = ModelInfo(name="planted", revision=holds, layers=2, d_model=WIDTH, dtype="float32")
    settings = {"holds": holds, "groups": groups, "prompts": prompts}
    manifest = Manifest(settings=settings, model=info, sites=sites, shards=1, labels=LABELS.names)
    StoreOutput(path, manifest, labels=LABELS).write(0, (examples, streams.astype(np.float32)))
    return Store(path)


@pytest.fixture(scope="module")
def telling(tmp_path_factory, embed):
    return write_store(tmp_path_factory.mktemp("telling"), embed)


@pytest.fixture
def contest(tmp_path, encoder):
    """Holds a contest, and returns its rows and the settings in its header."""

    def hold(store, name="contest", against="none", **settings):
        output = tmp_path / f"{name}.parquet"
        psc_maps.contest(store, output, against=against, encoder=str(encoder), **settings)
        return pq.read_table(output).to_pandas(), internal.read_provenance(output).settings

    return hold


def mean_losses(rows):
    return rows.groupby("map")["loss"].mean()


def test_activations_that_hold_the_next_unit_beat_the_text_and_a_peer(
    contest, telling, embed, tmp_path
):
    rows, _ = contest(telling, against=write_store(tmp_path / "peer", embed, "nothing"))
    loss = mean_losses(rows)
    assert max(loss["activations"], loss["both"]) < 0.2
    assert min(loss["text"], loss["text+peer"], loss["shuffled"]) > 0.9
    assert set(rows.groupby("map")["example"].nunique()) == {120}
    folds = internal.folds_of_groups(telling.frame()["group"])
    assert list(rows["fold"]) == [folds[group] for group in rows["group"]]
    assert set(rows["label_fold"]) == {7}


def test_no_reader_is_tested_on_a_group_that_it_could_have_learnt_by_heart(
    contest, embed, tmp_path
):
    rows, _ = contest(write_store(tmp_path / "store", embed, "own"))
    assert mean_losses(rows)["activations"] > 0.9


def test_the_previous_unit_is_scored_by_the_encoders_own_cosine(contest, telling, embed):
    rows, _ = contest(telling)
    frame = telling.frame()
    targets, copies = embed(frame["reference"]), embed(frame["previous"])
    copied = rows[rows["map"] == "previous"].set_index("example").loc[frame["example"]]
    assert list(copied["cosine"]) == pytest.approx((targets * copies).sum(1), abs=1e-5)
    losses = np.square(targets - copies).sum(1) / targets.var(0).sum()
    assert list(copied["loss"]) == pytest.approx(losses, rel=1e-2)


def test_a_donor_is_of_the_same_stratum_and_another_group():
    generator = np.random.default_rng(0)
    groups, strata = generator.integers(9, size=200), generator.integers(4, size=200)
    strata[groups == 0] = 4
    donors = choose_donors(groups, strata, seed=0)
    has_donor = donors != NO_DONOR
    assert (has_donor == (groups != 0)).all()
    assert (groups[donors] != groups)[has_donor].all()
    assert (strata[donors] == strata)[has_donor].all()


def test_within_a_label_only_groups_that_share_its_value_are_shuffled(contest, telling):
    rows, header = contest(telling, within="Topic")
    assert header["within"] == "topic"
    assert set(rows[rows["map"] == "shuffled"]["topic"]) == {"a", "b"}
    assert set(rows[rows["map"] == "both"]["topic"]) == {"a", "b", "rare"}


def test_one_fold_tests_only_the_test_split(contest, telling):
    rows, _ = contest(telling, folds=1)
    assert set(rows["example"]) == set(telling.frame(split="test")["example"])
    assert rows["fold"].isna().all()


def test_every_reader_keeps_to_the_same_limited_examples(contest, telling):
    rows, _ = contest(telling, limit=70)
    assert set(rows.groupby("map").size()) == {rows["example"].nunique()} == {70}


@pytest.mark.parametrize(
    ("shape", "reason"), [({"groups": 1}, "too few groups"), ({"prompts": 20}, "in two groups")]
)
def test_a_small_or_leaking_store_has_its_verdict_withheld(psc, embed, encoder, shape, reason):
    store = write_store(Path("store"), embed, **shape)
    ran = psc("contest", store, "-o", "c.parquet", "--against", "none", "--encoder", encoder)
    assert "The verdict is withheld" in ran.err
    psc("eval", "c.parquet")
    findings = query("results.duckdb", "FROM findings WHERE question LIKE 'beyond%'")
    assert list(findings["verdict"]) == ["withheld"] * 2
    assert findings["reason"].str.contains(reason).all()


def test_a_table_is_kept_unless_it_is_damaged_and_other_settings_are_refused(psc, telling, encoder):
    words = "contest", telling, "-o", "c.parquet", "--against", "none", "--encoder", encoder
    ran = psc(*words)
    assert ran.out == "c.parquet\n"
    assert "psc eval c.parquet" in ran.err
    table = Path("c.parquet")
    content, stamp = table.read_bytes(), table.stat().st_mtime_ns
    psc(*words)
    assert "folds was 5, now 4" in psc(*words, "--folds", 4, fails=True).err
    assert table.stat().st_mtime_ns == stamp
    table.write_bytes(content[: len(content) // 2])
    psc(*words)
    assert table.read_bytes() == content


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("-o", "c.csv"), "must end in .parquet"),
        (("-o", "mine.parquet"), "psc did not write it"),
        (("-o", "c.parquet", "--within", "topik"), "Did you mean 'topic'"),
        (("-o", "c.parquet", "--against", "./absent"), "absent"),
    ],
)
def test_bad_settings_are_refused_and_nothing_is_written(psc, telling, encoder, flags, message):
    pq.write_table(pa.table({"mine": [1]}), "mine.parquet")
    assert message in psc("contest", telling, "--encoder", encoder, *flags, fails=True).err
    assert [path.name for path in Path().glob("[!.]*")] == ["mine.parquet"]


def test_a_captured_store_meets_both_opponents(contest, store, tmp_path):
    shutil.copytree(store.path, tmp_path / "store")
    rows, header = contest(tmp_path / "store", against=None, hide="system")
    readers = {"activations", "text", "both", "text+untrained", "text+peer", "previous", "shuffled"}
    assert set(rows["map"]) == readers
    assert (header["withheld"], header["hide"]) == ({}, "system")
