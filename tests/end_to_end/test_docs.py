"""The manual's examples are run."""

import re
import runpy
import shlex
import shutil
from glob import glob
from pathlib import Path

import pytest

from psc_cli import run_study
from psc_core.stages.commands import find_command
from psc_eval import query
from support.manual import ROOT, blocks
from support.tables import write_jsonl

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/*.md"))]


def commands(page):
    """The words after `psc` in each command line of a page."""
    lines = re.sub(r"\\\n|\n(?= )", "", "".join(blocks(page, "sh"))).splitlines()
    found = (re.match(r"(?:uv run .*?)?psc (.*)", line) for line in lines)
    return [shlex.split(match[1], comments=True) for match in found if match]


@pytest.fixture(scope="module")
def db(tmp_path_factory, llama, corpus):
    study = tmp_path_factory.mktemp("docs") / "study.toml"
    lines = "base = 'quick'", "fit.autoencoder = 'hashed'", "sampling.max_new_tokens = 2"
    study.write_text("\n".join([*lines, "eval.scorers = ['bleu']"]))
    return run_study(study, study.parent, model=llama, corpus=corpus) / "results.duckdb"


@pytest.mark.parametrize("sql", blocks("docs/sql.md", "sql"))
def test_each_worked_query_finds_rows(db, sql):
    assert len(query(db, sql))


def test_the_generated_pages_are_current():
    for page, text in runpy.run_path(ROOT / "docs/write_reference.py")["pages"]().items():
        assert page.read_text() == text, "Run docs/write_reference.py"


@pytest.mark.parametrize("page", PAGES)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    for name, *words in commands(page):
        command = find_command(name)
        if hasattr(command, "commands"):
            command = find_command(f"{name} {words.pop(0)}")
        assert command.make_context(name, words).command is command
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


def test_the_example_study_is_valid(psc, llama):
    Path("study.toml").write_text(blocks("docs/studies.md", "toml")[0])
    plan = psc("run", "study.toml", "-m", llama, "--dry-run").out
    assert "-O fluency.model=openai-community/gpt2" in plan


def test_the_packages_examples_run(tmp_path, monkeypatch, llama, corpus, store):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(store.path, "activations")
    shutil.copy(corpus, "corpus.jsonl")
    write_jsonl(Path("prompts.jsonl"), [{"prompt": "the tide"}])
    monkeypatch.setattr("psc_maps.autoencoders.default_autoencoder", lambda: "hashed")
    for package in ("core", "capture", "maps", "eval"):
        [example] = blocks(f"packages/psc-{package}/README.md", "python")
        exec(example.replace(MODEL, llama), {})
    assert "cheat-5" in Path("report.html").read_text()


def test_the_tutorial_shows_the_example_study():
    assert blocks("docs/tutorial.md", "toml") == [(ROOT / "examples/chats.toml").read_text()]


def test_the_python_page_runs(db, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/python.md", "python")[0].replace("runs/quick", str(db.parent)), {})
    assert "\\toprule" in capsys.readouterr().out


def test_the_monitor_runs(llama, capsys):
    [example] = blocks("docs/probes.md", "python")
    exec(example.replace(f'"{MODEL}"', f"{llama!r}, max_new_tokens=4, scorer='bleu'"), {})
    assert "Next:" in capsys.readouterr().out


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
    [monitor] = blocks("docs/forecasts.md", "python")
    exec(monitor.replace(MODEL, llama), names := {})
    assert names["monitor"].readings[0]
