"""A method's role, description and controls come from its record, or else from its columns."""

import json
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from psc_core import decode, internal, kit, read_predictions
from psc_eval import Results, evaluate, query, write_report
from psc_maps.forecasts.steering.roles import describe_pushes

RELEASES = Path(__file__).parents[1] / "releases"


def write_recorded(path, scores, methods, **columns):
    """Write guesses of about the given score for each decoder, under a header with `methods`."""
    rows = pa.Table.from_pylist(
        [
            {"example": str(n), "decoder": name, "text": str(score + n % 3), "reference": "r"}
            | columns
            for name, score in scores.items()
            for n in range(20)
        ]
    )
    header = kit.Provenance(format="predictions", settings={}, methods=methods)
    kit.write_table(path, [rows], rows.schema, header)
    return path


def test_a_control_is_paired_by_its_record_whatever_its_name(db, tmp_path):
    pushed = internal.Method.reading(["activations"], "mine", "pushes the {noun}")
    pushed.recipe = "a recipe"
    methods = {"first": pushed, "second": pushed.randomised("the usual name")}
    file = write_recorded(tmp_path / "p.parquet", {"first": 5, "second": 1}, methods, x=1.0)
    evaluate(file, db, scorers=["stated"])
    controls = query(db, "SELECT method, control, role FROM controls")
    assert controls.to_numpy().tolist() == [["first", "second", "random"]]
    words = repr(Results(db))
    assert "`first` pushes the passage." in words
    assert "`second` is first, with the activations moved as far in a random direction" in words
    assert "`first` is clearly better, compared with `second`" in words


def test_a_record_overrules_a_name_that_looks_like_a_cheat(db, tmp_path):
    methods = {"cheat-5": internal.Method.reading(["context"], None, "is no cheat")}
    file = write_recorded(tmp_path / "p.parquet", {"cheat-5": 1, "cheat-9": 2}, methods)
    evaluate(file, db, scorers=["stated"])
    assert query(db, "FROM decoders WHERE k > 0")["decoder"].tolist() == ["cheat-9"]


def test_a_table_without_its_header_gets_the_roles_that_the_decode_loop_recorded(
    db, store, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for shuffle in (None, "across"):
        name = f"recorded-{shuffle}.parquet"
        decode(store, "continuation", name, shuffle=shuffle, options={"max_new_tokens": 2})
        assert internal.read_provenance(Path(name)).methods
        with Path("bare.jsonl").open("a") as bare:
            bare.writelines(row.model_dump_json() + "\n" for row in read_predictions(name))
    evaluate(list(Path().glob("recorded-*.parquet")), db, scorers=["length"], run="recorded")
    evaluate("bare.jsonl", db, scorers=["length"], run="bare")
    for view in ("methods", "controls"):
        sql = f"SELECT * EXCLUDE (run) FROM {view} WHERE run = ? ORDER BY ALL"
        recorded = query(db, sql, ["recorded"])
        assert len(recorded) > 0
        assert recorded.equals(query(db, sql, ["bare"]))


@pytest.mark.parametrize("release", ["1", "2"])
def test_a_database_of_an_earlier_release_gets_its_roles(db, release):
    shutil.copy(RELEASES / release / "results.duckdb", db)
    roles = dict(query(db, "SELECT name, role FROM methods WHERE kind = 'decoder'").to_numpy())
    assert roles.keys() == set(query(db, "FROM predictions")["decoder"])
    assert (roles["map"], roles["cheat-1"]) == ("activations", "cheat")


def test_the_viewer_of_a_forecast_shows_a_label_called_total(db, tmp_path):
    shared = {"target": "size", "prompt": "p", "reference": "r", "paragraph": 0, "total": 77}
    rows = pa.Table.from_pylist(
        [
            shared
            | {"reader": reader, "reads": reads, "truth": n, "forecast": n % 5}
            | dict.fromkeys(("example", "document", "group"), str(n))
            for reader, reads in (
                ("activations", "activations"),
                ("both", "activations+context"),
                ("words", "context"),
            )
            for n in range(12)
        ],
        pa.schema([*internal.FORECASTS_SCHEMA, ("total", pa.int64())]),
    )
    settings = {"classes": [], "model": {"name": "m"}, "hold_out": [], "remarks": []}
    header = kit.Provenance(format="forecasts", settings=settings)
    kit.write_table(tmp_path / "forecasts.parquet", [rows], rows.schema, header)
    evaluate(tmp_path / "forecasts.parquet", db)
    write_report(db, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    viewer = json.loads(re.search(r'application/json"[^>]*>(.*?)</script>', page, re.DOTALL)[1])
    assert viewer["documents"][0]["pieces"][-1]["labels"]["total"] == "77"
    assert viewer["total"] == 12
    assert "12 boundaries of 12 groups" in page


def write_forecasts(path, forecasts):
    """Write forecasts of the numbers from 0 up. The readers that are not built in read the text."""
    reads = {"activations": "activations", "both": "activations+context"}
    rows = pa.Table.from_pylist(
        [
            {"target": "size", "reader": reader, "reads": reads.get(reader, "context")}
            | {"truth": n, "forecast": value}
            | dict.fromkeys(("example", "document", "group"), f"{n:03}")
            for reader, values in forecasts.items()
            for n, value in enumerate(values)
        ],
        internal.FORECASTS_SCHEMA,
    )
    settings = {"classes": [], "model": {"name": "m"}, "hold_out": [], "remarks": []}
    kit.write_table(
        path, [rows], rows.schema, kit.Provenance(format="forecasts", settings=settings)
    )
    return path


def write_steering(path, effects, methods):
    rows = pa.Table.from_pylist(
        [
            {"target": "size", "outcome": "size", "direction": direction, "finished": True}
            | {"example": str(n), "group": str(n), "value": float(n + effect)}
            for direction, effect in effects.items()
            for n in range(20)
        ]
    )
    header = kit.Provenance(format="steering", settings={}, methods=methods)
    kit.write_table(path, [rows], rows.schema, header)
    return path


def test_pushes_are_paired_by_their_records_whatever_their_names(db, tmp_path):
    names = {"none": "a", "up": "b", "down": "c", "random-1 up": "down", "random-1 down": "up"}
    names |= {"random-2 up": "d", "random-2 down": "none"}
    methods = {names[name]: method for name, method in describe_pushes(2).items()}
    for method in methods.values():
        if method.controls and method.controls.name:
            method.controls.name = names[method.controls.name]
    effects = {"a": 0, "b": 20, "c": -20, "down": 1, "up": 0, "d": 0, "none": 7}
    readers = dict.fromkeys(("activations", "both", "words"), range(20))
    forecasts = write_forecasts(tmp_path / "f.parquet", readers)
    evaluate([forecasts, write_steering(tmp_path / "s.parquet", effects, methods)], db)
    words = repr(Results(db))
    assert "this direction? Yes." in words
    assert "changes `size` by +40.00" in words
    assert "For 2 random directions of that size, the typical change is 5.00" in words
    assert "There, 3 linear readers" in words
    drawn = Results(db).figure("size-steering").data
    assert [row["difference"] for row in drawn] == pytest.approx([40, -7, 1])


def test_a_steering_table_without_records_gets_those_that_steering_writes(db, tmp_path):
    methods = describe_pushes(2)
    for run, recorded in (("recorded", methods), ("bare", {})):
        file = write_steering(tmp_path / f"{run}.parquet", dict.fromkeys(methods, 0), recorded)
        evaluate(file, db, run=run)
    for view, count in (("methods", 7), ("controls", 6), ("steering", 10)):
        sql = f"SELECT * EXCLUDE (run) FROM {view} WHERE run = ? ORDER BY ALL"
        assert len(query(db, sql, ["recorded"])) == count
        assert query(db, sql, ["recorded"]).equals(query(db, sql, ["bare"]))


def test_a_map_is_warned_of_only_for_a_recipe_unlike_its_recorded_control(db, tmp_path):
    for family, is_warned in (("map", True), ("unrelated", False)):
        maps = {"first": ("activations", "map", "ridge"), "second": ("context", family, "linear")}
        for name, (reads, family_of_map, kind) in maps.items():
            rows = pa.Table.from_pylist([{"map": name, "example": "e", "split": "s", "loss": 1.0}])
            header = kit.Provenance(
                format="losses",
                settings={"reads": reads, "kind": kind, "context_vectors": 4},
                methods={name: internal.Method.reading([reads], family_of_map, "is a map")},
            )
            kit.write_table(tmp_path / f"{name}.parquet", [rows], rows.schema, header)
            evaluate(tmp_path / f"{name}.parquet", db, run=family)
        assert ("different recipes" in repr(Results(db, family))) == is_warned
