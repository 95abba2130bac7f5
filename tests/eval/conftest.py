import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from psc_core import Score, Scorer, hookimpl, plugins
from psc_eval import evaluate, query
from support.tables import write_jsonl

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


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


@pytest.fixture(scope="module")
def browser():
    names = os.environ.get("PSC_TEST_BROWSER"), *map(shutil.which, ("chromium", "google-chrome"))
    if not (path := next(filter(None, names), None)):
        pytest.skip("no chromium on PATH, and PSC_TEST_BROWSER is not set")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def opened(browser):
    """Opens a report offline. It may fetch nothing, and raise nothing."""
    page, fetched, errors = browser.new_page(offline=True), [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))

    def open_report(path):
        page.goto(Path(path).resolve().as_uri())
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 100)")
        return page

    yield open_report
    assert page.title().startswith("psc ")
    assert not errors
    assert len({url.partition("#")[0] for url in fetched if not url.startswith("data:")}) == 1
    page.close()
