"""Any file, cut short or with a byte changed, gives the right result or an error that names it."""

import gzip
import json
import random
import shutil

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from psc_core import PscError, Store, Workers, decode, read_corpus, read_predictions
from psc_eval import evaluate, query
from psc_maps import Inputs, fit_map
from support.synthetic import planted_store
from support.tables import rows_of, write_jsonl

TRIALS = 24
BOTH = Inputs(reads="both")


def damaged_copies(content, seed):
    draw = random.Random(seed)
    used = [place for place, byte in enumerate(content) if byte]
    for trial in range(TRIALS):
        place = draw.choice(used)
        flipped = (
            content[:place]
            + bytes([content[place] ^ draw.randrange(1, 256)])
            + content[place + 1 :]
        )
        yield content[:place] if trial % 3 == 0 else flipped


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    store = planted_store(folder / "store", documents=40)
    fit_map(store, folder / "map.safetensors", autoencoder="hashed", inputs=BOTH)
    for name in ("p.parquet", "p.jsonl"):
        decode(store, "echo", folder / name)
    decode(store, "echo", folder / "half.parquet", workers=Workers(shard=(0, 2), part_size=2))
    evaluate(folder / "p.parquet", folder / "results.duckdb", scorers=["length"])
    return folder


def decoded(decoder="echo", **settings):
    decode("store", decoder, "new.jsonl", split="all", **settings)
    return rows_of("new.jsonl")


def mapped():
    return decoded("map", options={"checkpoint": "map.safetensors"})


def fitted(name="new"):
    fit_map("store", f"{name}.safetensors", autoencoder="hashed", inputs=BOTH)
    return [round(row["loss"], 4) for row in rows_of(f"{name}.losses.parquet")]


def finished():
    decode("store", "echo", "half.parquet", workers=Workers(part_size=2))
    return rows_of("half.parquet")


def scored(file):
    evaluate(file, "results.duckdb", scorers=["length"], run="new")
    return summary()


def summary():
    return query(
        "results.duckdb", "FROM summary JOIN scores USING (run, metric) ORDER BY ALL"
    ).to_csv()


# Text has no checksum, so there a changed byte may only be another value.
OURS = {
    "store/manifest.json": (decoded, "text"),
    "store/000001.parquet": (mapped, "checked"),
    "store/documents/000001.parquet": (mapped, "checked"),
    "store/000001.safetensors": (decoded, "checked"),
    "store/embeddings/*/targets/000001.safetensors": (fitted, "rebuilt"),
    "store/embeddings/*/context-4/000001.safetensors": (fitted, "rebuilt"),
    "map.safetensors": (mapped, "text"),
    "map.losses.parquet": (lambda: fitted("map"), "rebuilt"),
    "p.parquet": (lambda: list(read_predictions("p.parquet")), "text"),
    "p.jsonl.provenance": (lambda: scored("p.jsonl"), "text"),
    "half.parquet.parts/000000.parquet": (finished, "checked"),
    "half.parquet.parts/provenance.json": (finished, "text"),
    "results.duckdb": (summary, "checked"),
}


@pytest.mark.parametrize("pattern", OURS)
def test_a_damaged_file_of_ours_is_rebuilt_harmless_or_named(made, tmp_path, monkeypatch, pattern):
    use, kind = OURS[pattern]
    [original] = made.glob(pattern)
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "whole"))
    expected = use()
    for trial, content in enumerate(damaged_copies(original.read_bytes(), pattern)):
        monkeypatch.chdir(shutil.copytree(made, tmp_path / str(trial)))
        original.relative_to(made).write_bytes(content)
        try:
            outcome = use()
        except PscError as error:
            outcome = error
        if isinstance(outcome, PscError):
            assert kind != "rebuilt", outcome
            assert original.name in str(outcome) or (kind == "text" and trial % 3), outcome
        else:
            assert outcome == expected or (kind == "text" and trial % 3), trial


@pytest.mark.parametrize(
    "name", ["c.jsonl", "c.json", "c.jsonl.gz", "c.csv", "c.tsv", "c.csv.gz", "c.parquet"]
)
def test_a_damaged_file_of_the_users_is_read_or_named(tmp_path, name):
    said = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    rows = [{"id": str(n), "messages": said, "level": n} for n in range(5)]
    path = write_jsonl(tmp_path / name, rows)
    if name == "c.json":
        path.write_text(json.dumps(rows))
    elif "sv" in name:
        cell, gap = json.dumps(said).replace('"', '""'), "\t" if "tsv" in name else ","
        path.write_text(f"id{gap}messages\n" + "".join(f'{n}{gap}"{cell}"\n' for n in range(5)))
    elif name == "c.parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    content = (
        gzip.compress(path.read_bytes(), mtime=0) if name.endswith(".gz") else path.read_bytes()
    )
    path.write_bytes(content)
    assert len(list(read_corpus(path))) == 5
    errors = []
    for seed in range(10):
        for broken in damaged_copies(content, seed):
            path.write_bytes(broken)
            try:
                list(read_corpus(path))
            except PscError as error:
                errors.append(str(error))
    assert len(errors) > 3 * TRIALS
    assert all(name in error for error in errors)


@pytest.mark.parametrize("size", [0, 4096, 8192])
def test_the_stub_of_a_database_is_replaced(made, tmp_path, size):
    db = tmp_path / "results.duckdb"
    duckdb.connect(db).close()
    db.write_bytes(db.read_bytes()[:size])
    evaluate(made / "p.parquet", db, scorers=["length"])
    assert len(query(db, "FROM scores")) == 2 * len(Store(made / "store").rows(split="test"))
