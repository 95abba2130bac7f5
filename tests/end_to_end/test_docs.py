"""The manual is current, and its commands run in order. tests/releases runs its programs."""

import re
import runpy
import shutil
from glob import glob
from pathlib import Path

import pytest

from psc_eval import query
from support.manual import ROOT, blocks, commands, pages

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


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


@pytest.mark.slow
def test_the_manuals_commands_run_in_order(psc, monkeypatch, llama, store):
    """On the tiny model, whose own corpus is too small for a map. The fixture's store stands in."""
    monkeypatch.setattr("psc_maps.autoencoders.default_autoencoder", lambda: "hashed")
    Path("prompts.csv").write_text("prompt\n" + "".join(f"tide {n}\n" for n in range(20)))
    few = ["--keep-all", "--limit", "2", "--samples", "1", "-s", "bleu", "--form", "named"]
    for page in (
        "commands",
        "evaluation",
        "maps",
        "sql",
        "method",
        "report",
        "probes",
        "forecasts",
    ):
        for words in commands(f"docs/{page}.md"):
            words = [llama if word == MODEL else word for word in words]
            words = [one for word in words for one in (sorted(glob(word)) or [word])]
            psc(*words, *few * (words[0] == "probe" and words[1] != "horizon"))
            if words[0] == "capture":
                shutil.rmtree("STORE")
                shutil.copytree(store.path, "STORE")
    assert {"continuation", "cheat-5"} <= set(query("results.duckdb", "FROM summary")["decoder"])
    assert len(glob("probes/*/report.html")) == 5
