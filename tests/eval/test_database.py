import csv
import io
import json
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack

import duckdb
import pytest

from psc_core import PscError, decode
from psc_core.internal import RESULT_COLUMNS
from psc_eval import evaluate, query
from psc_eval.database import connection as database
from psc_eval.scorers.surface import Length
from support.tables import write_jsonl

HOSTILE = "=cmd()|\x1b[2J[/bold] :smile: <script>document.title='run'</script>"


@pytest.fixture(scope="module")
def copied_databases():
    """Here, each database is created as a user's is."""


@pytest.fixture
def seen(monkeypatch):
    """The guesses that the length scorer has been asked about."""
    texts, real = [], Length.score
    monkeypatch.setattr(
        Length,
        "score",
        lambda self, new, references: texts.extend(new) or real(self, new, references),
    )
    return texts


def test_scores_are_cached_by_content_across_decoders_and_runs(scored, seen):
    scored([{"text": "a"}, {"text": "bb"}], "length")
    sql = scored(
        [{"text": "bb", "decoder": "e"}, {"text": "ccc", "decoder": "e"}], "length", run="second"
    )
    assert sorted(seen) == ["a", "bb", "ccc"]
    assert sql(
        "SELECT run, mean FROM summary WHERE metric = 'length' ORDER BY run"
    ).values.tolist() == [["default", 1.5], ["second", 2.5]]


def test_a_changed_guess_is_refused_without_replace(scored):
    scored([{"text": "1"}])
    assert len(scored([{"text": "1"}])("FROM scores")) == 1
    with pytest.raises(PscError, match="already holds another guess"):
        scored([{"text": "2"}])
    assert list(scored([{"text": "2"}], replace=True)("FROM summary")["mean"]) == [2]


def test_rows_that_contradict_each_other_are_refused(scored):
    with pytest.raises(PscError, match="Number them in a column `sample`"):
        scored([{"example": 1, "text": "1"}, {"example": 1, "text": "2"}])
    with pytest.raises(PscError, match="has two references"):
        scored(
            [
                {"example": 1, "text": "1"},
                {"example": 1, "text": "1", "decoder": "e", "reference": "x"},
            ]
        )


def test_each_store_needs_a_run_and_a_run_knows_its_model(db, tmp_path, planted, store, llama):
    decode(planted, "previous", tmp_path / "a.parquet")
    decode(store, "previous", tmp_path / "b.jsonl")
    evaluate(tmp_path / "a.parquet", db, scorers=["length"])
    with pytest.raises(PscError, match="another store"):
        evaluate(tmp_path / "b.jsonl", db, scorers=["length"])
    evaluate(tmp_path / "b.jsonl", db, scorers=["length"], run="tiny")
    assert list(query(db, "FROM runs ORDER BY run")["model"]) == ["planted", llama]
    assert set(query(db, "SELECT packages ->> 'psc-eval' AS v FROM settings")["v"]) == {"0.1.0+src"}


def test_a_database_locked_during_scoring_loses_no_score(scored, db, seen, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT", 0.2)
    monkeypatch.setattr(Length, "batch_size", 1)
    hold = f"import duckdb; held = duckdb.connect({str(db)!r}); print(flush=True); input()"
    rows, counting = [{"text": "a" * n} for n in (1, 2, 3)], Length.score
    with ExitStack() as notebook:

        def score(self, *batch):
            if not seen:
                process = subprocess.Popen(
                    [sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE
                )
                notebook.callback(process.communicate, b"\n")
                process.stdout.readline()
            return counting(self, *batch)

        monkeypatch.setattr(Length, "score", score)
        with pytest.raises(PscError, match=r"locked by .*PID \d+"):
            scored(rows, "length")
    assert list(scored(rows, "length")("FROM summary WHERE metric = 'length'")["n"]) == [3]
    assert len(seen) == 3


def test_an_older_database_is_migrated_and_a_newer_one_is_refused(
    scored, db, tmp_path, monkeypatch
):
    scored([{"text": "1"}])
    with monkeypatch.context() as later:
        later.setattr(database, "SQL", shutil.copytree(database.SQL, tmp_path / "sql"))
        (database.SQL / "999.sql").write_text(
            "ALTER TABLE _predictions ADD COLUMN extra INTEGER DEFAULT 7"
        )
        assert query(db, "SELECT extra, mean FROM _predictions, summary").values.tolist() == [
            [7, 1]
        ]
    with pytest.raises(PscError, match="Upgrade psc"):
        query(db, "FROM summary")


def test_sql_cannot_change_the_results(scored):
    with pytest.raises(PscError, match="read-only"):
        scored([{"text": "1"}])("DELETE FROM _predictions")


@pytest.mark.parametrize("sql", ["SELECT checksum FROM scores", "SELECT 'corrupt'::INT"])
def test_a_wrong_query_is_not_taken_for_damage(scored, sql):
    with pytest.raises(PscError, match=r"^(Binder|Conversion) Error"):
        scored([{"text": "1"}])(sql)


def test_a_duckdb_file_without_results_is_refused(db):
    duckdb.connect(db).close()
    with pytest.raises(PscError, match="holds no results of psc"):
        query(db, "FROM summary")


def test_model_output_stays_text_in_the_terminal_and_in_exports(psc, tmp_path):
    row = {"example": "1", "decoder": HOSTILE, "text": HOSTILE, "reference": "r"}
    printed = psc("eval", write_jsonl(tmp_path / "p.jsonl", [row]), "-s", "length").out
    sql = "sql", "SELECT text, -1 AS number FROM predictions", "--format"
    for shown in (printed, psc(*sql, "table").out):
        assert HOSTILE.replace("\x1b", "\\x1b") in shown
    assert list(csv.reader(io.StringIO(psc(*sql, "csv").out)))[1] == [
        "'" + HOSTILE.replace("\x1b", "\\x1b"),
        "-1",
    ]
    assert json.loads(psc(*sql, "json").out) == [{"text": HOSTILE, "number": -1}]


def test_two_losses_for_one_map_and_example_are_refused(db, tmp_path):
    (tmp_path / "l.csv").write_text("map,example,split,loss\nm,1,test,0.5\nm,1,test,0.7\n")
    with pytest.raises(PscError, match="two different losses"):
        evaluate(tmp_path / "l.csv", db)


def test_a_large_result_shows_its_first_rows_and_its_count(psc, scored, db):
    scored([{"text": "1"}])
    shown = psc("sql", "FROM range(300000)", "--db", db).out
    assert len(shown.splitlines()) < 210
    assert "The first 200 of 300,000 rows" in shown


def test_a_class_has_one_spelling_in_the_views(scored):
    labels = [("yes", "1"), ("Yes ", "true"), ("yes", "NA"), ("Maybe", "0.0"), ("NA", "0")]
    sql = scored([{"text": "1", "said": said, "ok": ok} for said, ok in labels])
    counts = sql("SELECT said, count(*) FROM predictions GROUP BY 1 ORDER BY 1")
    assert counts.to_numpy().tolist() == [["Maybe", 1], ["NA", 1], ["yes", 3]]
    counts = sql("SELECT ok, count(*) FROM predictions WHERE ok IS NOT NULL GROUP BY 1 ORDER BY 1")
    assert counts.to_numpy().tolist() == [["false", 2], ["true", 2]]


def test_no_label_can_take_the_name_of_a_views_column(scored):
    sql = scored([{"text": "1", "value": "mine", "level": 3}])
    for view in ("predictions", "scores", "example_scores", "map_losses"):
        assert set(sql(f"FROM {view}").columns) - RESULT_COLUMNS == {"label_value", "level"}


@pytest.mark.parametrize("opened", [database.reading, database.writing])
def test_ctrl_c_during_a_query_is_a_keyboard_interrupt(scored, db, opened):
    def query_until_interrupted():
        with opened(db) as connection:
            threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
            connection.execute("SELECT sum(hash(i)) FROM range(100000000000) t(i)").fetchall()

    ask = scored([{"text": "1"}])
    # A shell starts a background job with the signal ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for _ in range(5):  # DuckDB itself sees the signal only if this thread has the task.
            with pytest.raises(KeyboardInterrupt):
                query_until_interrupted()
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert len(ask("FROM scores")) == 1
