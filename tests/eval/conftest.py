from pathlib import Path

import pytest

from psc_core import Score, Scorer, hookimpl, plugins
from psc_eval import evaluate, query
from support.tables import write_jsonl


class Stated(Scorer):
    """The guess is its own score, so a test can lay out any table of scores."""

    def score(self, texts, references):
        return [
            Score(dict(zip(("one", "other"), map(float, text.split()), strict=False)))
            for text in texts
        ]


class Plugin:
    @hookimpl
    def register_scorers(self, register):
        register("stated", "For tests.", Stated)


plugins().add("eval tests", Plugin())


@pytest.fixture
def db(tmp_path):
    return tmp_path / "results.duckdb"


@pytest.fixture
def scored(tmp_path, db):
    """Evaluates rows, with defaults filled in, and returns a way to query the results."""

    def run(rows, *scorers, **settings):
        usual = {"decoder": "d", "reference": "The tide went out."}
        filled = [usual | {"example": str(n)} | row for n, row in enumerate(rows)]
        file = write_jsonl(tmp_path / "predictions.jsonl", filled)
        evaluate(file, db, scorers=scorers or ["stated"], **settings)
        return lambda sql: query(db, sql)

    return run


@pytest.fixture
def opened(tab, request):
    """Opens a report, which may fetch nothing."""
    reports, fetched = set(), []
    tab.on("request", lambda request: fetched.append(request.url))

    def open_report(path, fragment=""):
        address = Path(path).resolve().as_uri()
        reports.add(address)
        tab.goto(address + fragment)
        if request.node.get_closest_marker("figures"):
            assert tab.evaluate("[...document.images].every((image) => image.naturalWidth > 100)")
        return tab

    yield open_report
    assert {url.partition("#")[0] for url in fetched if not url.startswith("data:")} <= reports
