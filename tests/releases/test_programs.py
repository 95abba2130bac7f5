"""The programs of each release's manual, and of today's, run as written, on tiny models."""

import json
import re
import runpy
import shutil
import sys
from pathlib import Path
from types import ModuleType

import pytest

from psc_cli import run_study
from psc_cli.main import psc as command_group
from psc_core import Store, check_decoder, plugins, read_predictions
from psc_eval import query
from support import tiny
from support.chats import prepare_notebook, write_chats
from support.manual import ROOT, blocks, commands, pages
from support.tables import write_jsonl

pytestmark = pytest.mark.usefixtures("few_seeds")
RELEASES = sorted(Path(__file__).parent.glob("[0-9]*/programs"))
MANUALS = {folder.parent.name: folder for folder in RELEASES} | {"today": ROOT}


def source_in(manual, pattern):
    """The text of the files that match, or of a page only its code."""
    texts = []
    for file in sorted(manual.glob(pattern)):
        text = file.read_text()
        texts += re.findall(r"(?s)```(?:sh|python|toml|sql)\n.*?```", text) or [text]
    return "".join(texts)


def each_version_of(*patterns, containing=""):
    """Run a test on each manual that has these files, unless an earlier one has the same code."""
    first_manual_with = {}
    for name, manual in MANUALS.items():
        source = "".join(source_in(manual, pattern) for pattern in patterns)
        if source and containing in source:
            first_manual_with.setdefault(source, name)
    names = list(first_manual_with.values())
    assert names, patterns
    return pytest.mark.parametrize("manual", [MANUALS[name] for name in names], ids=names)


every_manual = pytest.mark.parametrize("manual", MANUALS.values(), ids=MANUALS)


@pytest.fixture(autouse=True)
def workspace(tiny_hub, monkeypatch):
    """What a program registers or sets lasts only for its test."""
    monkeypatch.setattr(plugins(), "registrations", list(plugins().registrations))
    monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")


@pytest.fixture(scope="module")
def study(tmp_path_factory, llama, corpus):
    """The folder of the preset `quick`."""
    file = tmp_path_factory.mktemp("quick") / "study.toml"
    lines = "base = 'quick'", "fit.autoencoder = 'hashed'", "sampling.max_new_tokens = 2"
    file.write_text("\n".join([*lines, "eval.scorers = ['bleu']"]))
    return run_study(file, file.parent, model=llama, corpus=corpus)


def run_plugin(manual, hallmark):
    """Run the example of docs/plugins.md that has this text, and register its hooks."""
    [source] = [block for block in blocks("docs/plugins.md", "python", manual) if hallmark in block]
    module = ModuleType(__name__)
    exec(source, vars(module))
    plugins().add("example", module)
    return module


def run_commands(psc, lines):
    assert lines
    return [psc(*words).out for words in lines]


@every_manual
def test_every_command_line_parses(manual):
    for page in pages(manual):
        for words in commands(page, manual):
            command = command_group
            context = command.make_context("psc", list(words))
            while hasattr(command, "commands"):
                name, command, words = command.resolve_command(context, words)
                context = command.make_context(name, list(words), parent=context)
            assert context.command is command


@each_version_of("docs/sql.md")
def test_each_worked_query_finds_rows(manual, study):
    queries = blocks("docs/sql.md", "sql", manual)
    assert len(queries) >= 9
    for sql in queries:
        assert len(query(study / "results.duckdb", sql)), sql


@every_manual
def test_each_view_has_the_columns_that_are_documented(manual, study):
    page = (manual / "docs/sql.md").read_text()
    documented = re.findall(r"(?m)^\| `(\w+)` \|.*\| ([\w, ]+) \|$", page)
    assert len(documented) >= 18
    sql = "SELECT table_name, column_name FROM duckdb_columns()"
    offered = set(query(study / "results.duckdb", sql).itertuples(index=False, name=None))
    for view, columns in documented:
        assert {(view, column) for column in ["run", *columns.split(", ")]} <= offered


@each_version_of("docs/studies.md")
def test_the_example_study_is_valid(manual, psc, llama):
    Path("study.toml").write_text(blocks("docs/studies.md", "toml", manual)[0])
    plan = psc("run", "study.toml", "-m", llama, "--dry-run").out
    assert re.search(r"-O fluency.model=\S*openai-community/gpt2", plan)


@each_version_of("packages/*/README.md")
def test_the_packages_examples_lead_to_a_report(manual, corpus, store):
    shutil.copytree(store.path, "activations")
    shutil.copy(corpus, "corpus.jsonl")
    write_jsonl(Path("prompts.jsonl"), [{"prompt": "the tide"}])
    for package in ("core", "capture", "maps", "eval"):
        [example] = blocks(f"packages/psc-{package}/README.md", "python", manual)
        exec(example, {})
    assert "cheat-5" in Path("report.html").read_text()


@each_version_of("docs/probes.md")
def test_the_example_of_peek_guesses_ahead(manual, capsys):
    [example] = blocks("docs/probes.md", "python", manual)
    exec(example.replace(f'"{tiny.SMOLLM2}"', f'"{tiny.SMOLLM2}", max_new_tokens=4'), {})
    assert "Next:" in capsys.readouterr().out


@each_version_of("docs/plugins.md", "examples/logit-lens/**/*.py")
def test_the_logit_lens_passes_its_test_and_reaches_the_report(manual, psc, store, monkeypatch):
    package = manual / "examples/logit-lens"
    monkeypatch.syspath_prepend(package / "src")
    for name in ("logit_lens", "logit_lens.lens"):
        sys.modules.pop(name, None)
    plugins().add("psc-logit-lens", __import__("logit_lens"))
    runpy.run_path(package / "tests/test_lens.py")["test_the_lens_keeps_the_contract"]()
    Path("STORE").symlink_to(store.path)
    lines = [words for words in commands("docs/plugins.md", manual) if "neighbour" not in words]
    run_commands(psc, lines)
    assert "logit-lens" in Path("report.html").read_text()


@each_version_of("docs/plugins.md", containing="(TrainedDecoder)")
def test_the_example_of_a_trained_decoder_answers_with_training_units(manual, psc, store):
    run_plugin(manual, "(TrainedDecoder)")
    check_decoder("neighbour")
    Path("STORE").symlink_to(store.path)
    lines = [words for words in commands("docs/plugins.md", manual) if "neighbour" in words]
    run_commands(psc, lines)
    guesses = {prediction.text for prediction in read_predictions("neighbour.parquet")}
    assert guesses
    assert guesses <= set(store.frame(split="train")["reference"])


@each_version_of("docs/plugins.md", containing="(Unit)")
def test_the_example_of_a_unit_cuts_clauses(manual, psc, llama):
    run_plugin(manual, "(Unit)")
    row = {"prompt": "Write", "completion": "the tide, the gull; the rope."}
    psc("capture", write_jsonl(Path("c.jsonl"), [row]), "-m", llama, "-o", "s", "--unit", "clause")
    references = [text.strip(" ,") for text in Store("s").frame()["reference"]]
    assert references == ["the tide", "the gull;", "the rope."]


@each_version_of("docs/plugins.md", containing="(Reader)")
def test_the_example_of_a_reader_is_fitted(manual, psc, store):
    run_plugin(manual, "(Reader)")
    psc("forecast", store, "--target", "remaining", "--reader", "hedges", "-o", "forecast")
    assert "hedges" in set(query("forecast/results.duckdb", "FROM forecasts")["reader"])


@each_version_of("docs/plugins.md", containing="class Longest")
def test_the_example_of_a_stage_is_a_command_and_a_function(manual, psc, store):
    module = run_plugin(manual, "class Longest")
    longest = max(store.frame()["reference"], key=len)
    assert psc("longest", store, "--count", 1).out.strip() == longest
    assert module.longest(store.path, count=1) == [longest]


@pytest.mark.figures
@each_version_of("docs/python.md", containing="Results(")
def test_the_python_page_saves_a_figure_and_prints_a_table(manual, study, capsys):
    Path("runs").mkdir()
    Path("runs/quick").symlink_to(study)
    exec(blocks("docs/python.md", "python", manual)[0], {})
    assert "\\toprule" in capsys.readouterr().out
    assert Path("scores.pdf").read_bytes().startswith(b"%PDF")


@each_version_of("docs/forecasts.md", "docs/monitors.md")
def test_the_example_of_a_monitor_prints_its_readings(manual, psc, store, capsys):
    psc("forecast", store, "--target", "remaining", "-o", "forecasts/remaining")
    page = "docs/monitors.md" if (manual / "docs/monitors.md").exists() else "docs/forecasts.md"
    [example] = blocks(page, "python", manual)
    exec(example, {})
    assert "to go" in capsys.readouterr().out


@each_version_of("docs/tutorial.md", "examples/chats.toml")
def test_the_tutorial_goes_from_chats_to_a_paper(manual, psc, llama):
    Path("examples").mkdir()
    tiny.link_models(Path("examples"), {tiny.SMOLLM2: llama})  # A study's paths start at its file.
    shutil.copy(manual / "examples/chats.toml", "examples")
    write_chats(Path("examples/chats.jsonl"))
    finding, by_form, forecast, _ = run_commands(psc, commands("docs/tutorial.md", manual))
    assert "Can the next sentence be read" in finding
    assert "essay" in by_form
    assert "form" in forecast
    assert list(Path("figures").glob("*.pdf"))
    assert list(Path("tables").glob("*.tex"))


@pytest.mark.figures
@each_version_of("examples/transcripts.ipynb")
def test_the_notebook_goes_from_chats_to_a_figure(manual, tmp_path):
    prepare_notebook(tmp_path)
    notebook = json.loads((manual / "examples/transcripts.ipynb").read_text())
    names = {}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert "tell more than the text" in names["results"]._repr_html_()
    assert Path("runs/notebook/scores.pdf").read_bytes().startswith(b"%PDF")
