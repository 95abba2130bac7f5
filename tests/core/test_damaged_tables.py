"""A command that finds its own output damaged makes it again, and destroys nothing."""

from pathlib import Path

import pytest

from psc_core import PscError, Workers, decode, read_predictions
from psc_maps import fit_map

DAMAGE = {
    "cut": lambda content: content[: len(content) // 2],
    "cut at a line's end": lambda content: content[: content.rfind(b"\n", 0, -1) + 1],
    "emptied": lambda content: b"",
    "zeroed": lambda content: bytes(len(content)),
    "zeroed at the end": lambda content: content[:-40] + bytes(40),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["p.jsonl", "p.jsonl.gz", "p.parquet", "p.jsonl.provenance"])
def test_a_damaged_table_is_written_again(planted, tmp_path, name, damage):
    table, file = tmp_path / name.removesuffix(".provenance"), tmp_path / name
    decode(planted, "echo", table)
    expected = list(read_predictions(table))
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    remains = table.read_bytes()
    assert decode(planted, "echo", table)
    assert list(read_predictions(table)) == expected
    if remains.strip(b"\0"):
        assert Path(f"{table}.damaged").read_bytes() == remains


def test_a_damaged_part_is_written_again(planted, tmp_path):
    table = tmp_path / "p.jsonl"
    decode(planted, "echo", table, workers=Workers(shard=(0, 2), part_size=4))
    (tmp_path / "p.jsonl.parts/000000.parquet").write_bytes(bytes(100))
    decode(planted, "echo", table, workers=Workers(part_size=4))
    assert len(list(read_predictions(table))) == len(planted.rows(split="test"))


def test_a_table_that_was_only_edited_is_not_written_again(planted, tmp_path):
    table = tmp_path / "p.jsonl"
    decode(planted, "echo", table)
    edited = table.read_text().replace('"echo"', '"mine"').rstrip()
    table.write_text(edited)
    decode(planted, "echo", table)
    assert table.read_text() == edited


@pytest.mark.parametrize("name", ["notes.jsonl", "notes.parquet"])
def test_a_file_of_somebody_else_is_not_replaced(planted, tmp_path, name):
    (tmp_path / name).write_text("my notes")
    with pytest.raises(PscError, match=name):
        decode(planted, "echo", tmp_path / name)
    assert (tmp_path / name).read_text() == "my notes"


@pytest.mark.parametrize("damage", ["cut", "emptied", "zeroed"])
def test_a_damaged_map_is_fitted_again(planted, tmp_path, damage):
    file = tmp_path / "m.safetensors"
    loss = fit_map(planted, file, autoencoder="hashed").header.validation_loss
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert fit_map(planted, file, autoencoder="hashed").header.validation_loss == loss
