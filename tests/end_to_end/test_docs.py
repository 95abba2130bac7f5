"""The manual is current, and its commands run in order. tests/releases runs its programs."""

import re
import runpy
import shutil
from glob import glob
from pathlib import Path

import pytest

from psc_core import read_corpus
from psc_eval import query
from support.manual import ROOT, blocks, commands, pages
from support.tables import rows_of

pytestmark = pytest.mark.usefixtures("few_seeds")
PAGES_IN_ORDER = [
    "commands",
    "evaluation",
    "maps",
    "sql",
    "method",
    "report",
    "probes",
    "forecasts",
    "futures",
]
SMALL_PROBE = ["--keep-all", "--limit", "2", "--samples", "1", "-s", "bleu", "--form", "named"]


def test_the_generated_pages_are_current():
    for page, text in runpy.run_path(ROOT / "docs/write_reference.py")["pages"]().items():
        assert page.read_text() == text, "Run docs/write_reference.py"


@pytest.mark.parametrize("page", pages())
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text())
    for file, anchor in links:
        target = (ROOT / page).parent / (file or Path(page).name)
        assert target.exists()
        if anchor:
            headings = re.sub("[`.]", "", target.read_text())
            assert re.search(rf"(?mi)^#+ {anchor.replace('-', '.')}$", headings), anchor


def test_the_tutorial_builds_the_example_plugin():
    example = ROOT / "examples/logit-lens"
    files = {file.read_text() for file in [example / "pyproject.toml", *example.rglob("*.py")]}
    assert files <= {*blocks("docs/plugins.md", "toml"), *blocks("docs/plugins.md", "python")}


def test_the_tutorial_shows_the_example_study():
    assert blocks("docs/tutorial.md", "toml") == [(ROOT / "examples/chats.toml").read_text()]


def test_the_tutorials_chats_have_the_label_that_it_asks_about():
    documents = list(read_corpus(ROOT / "examples/chats.jsonl"))
    assert len(documents) == 100
    assert "essay" in {row["form"] for row in rows_of(ROOT / "examples/chats.jsonl")}


def expand_globs(words):
    expanded = []
    for word in words:
        expanded += sorted(glob(word)) or [word]
    return expanded


@pytest.mark.slow
@pytest.mark.figures
def test_the_manuals_commands_run_in_order(psc, tiny_hub, store):
    """The tiny model's own corpus is too small for a map, so the fixture's store stands in."""
    Path("prompts.csv").write_text("prompt\n" + "".join(f"tide {n}\n" for n in range(20)))
    for page in PAGES_IN_ORDER:
        for words in commands(f"docs/{page}.md"):
            if words[0] == "probe" and words[1] != "horizon":
                words += SMALL_PROBE
            psc(*expand_globs(words))
            if words[0] == "capture":
                shutil.rmtree("STORE")
                shutil.copytree(store.path, "STORE")
    assert {"continuation", "cheat-5"} <= set(query("results.duckdb", "FROM summary")["decoder"])
    assert len(glob("probes/*/report.html")) == 5
