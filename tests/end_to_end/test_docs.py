"""The manual's examples are run."""

import re
import shutil
from pathlib import Path
from types import ModuleType

import pytest

from psc_cli import run_study
from psc_core import decode, plugins
from psc_eval import query
from support.sql_views import view_rows
from support.tables import rows_of

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def db(tmp_path_factory, llama, corpus):
    study = tmp_path_factory.mktemp("docs") / "study.toml"
    lines = "base = 'quick'", "fit.autoencoder = 'hashed'", "sampling.max_new_tokens = 2"
    study.write_text("\n".join([*lines, "eval.scorers = ['bleu']"]))
    return run_study(study, study.parent, model=llama, corpus=corpus) / "results.duckdb"


@pytest.mark.parametrize("sql", blocks("docs/sql.md", "sql"))
def test_each_worked_query_finds_rows(db, sql):
    assert len(query(db, sql))


def test_every_view_is_documented_as_it_is(db):
    assert (ROOT / "docs/sql.md").read_text().endswith("\n".join(view_rows(db)) + "\n")


def test_the_example_study_is_valid(psc, llama):
    Path("study.toml").write_text(blocks("docs/studies.md", "toml")[0])
    assert (
        "-O fluency.model=openai-community/gpt2"
        in psc("run", "study.toml", "-m", llama, "--dry-run").out
    )


def test_the_example_plugin_reads_the_next_token(store, tmp_path):
    module = ModuleType("first_word")
    exec(blocks("docs/plugins.md", "python")[0], vars(module))
    plugins().add("docs", module)
    decode(store, "first-word", tmp_path / "lens.jsonl")
    decode(
        store,
        "regenerated",
        tmp_path / "next.jsonl",
        options={"max_new_tokens": 1, "temperature": 0},
    )
    lens, expected = (
        [(row["text"] or "").strip() for row in rows_of(tmp_path / name)]
        for name in ("lens.jsonl", "next.jsonl")
    )
    assert lens == expected


def test_the_packages_examples_run(tmp_path, monkeypatch, llama, corpus, store):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(store.path, "activations")
    shutil.copy(corpus, "corpus.jsonl")
    Path("prompts.jsonl").write_text('{"prompt": "the tide"}')
    monkeypatch.setattr("psc_maps.fitting.default_autoencoder", lambda: "hashed")
    for package in ("core", "capture", "maps", "eval"):
        [example] = blocks(f"packages/psc-{package}/README.md", "python")
        exec(example.replace("HuggingFaceTB/SmolLM2-135M-Instruct", llama), {})
    assert "cheat-5" in Path("report.html").read_text()
