"""Every path of a study starts from its file, and a folder may have any name."""

import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from psc_cli.study.file import folder_of, load_runs
from psc_cli.study.layout import Layout
from psc_core import PscError, Score, Scorer, Stage, hookimpl, plugins
from psc_eval import query
from support.tables import rows_of, write_jsonl

pytestmark = pytest.mark.usefixtures("few_seeds")


class Listed(Scorer):
    def __init__(self, rules: Path = Path(), words: str = "", topic: str = ""):
        pass

    def score(self, texts, references):
        return [Score({"listed": 1})] * len(texts)


@dataclass(frozen=True)
class Graded(Stage[None]):
    key: str = ""
    sheet: Path | None = None
    needs: str = ""

    def check_labels(self, labels):
        rows = list(labels)
        if self.needs:
            raise PscError(f"It has {[row[self.needs] for row in rows]}.")

    def execute(self):
        pass


class Plugin:
    @hookimpl
    def register_scorers(self, register):
        register("listed", "For tests.", Listed)

    @hookimpl
    def register_stages(self, register):
        register("graded", "For tests.", Graded)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(plugins(), "registrations", list(plugins().registrations))
    plugins().add("path tests", Plugin())


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """Plans project/s.toml from the folder above it, and spells that folder as HOME."""
    monkeypatch.chdir(tmp_path)
    for folder in ("project/local", "project/context", "project/org/adapter", "elsewhere"):
        Path(folder).mkdir(parents=True)
    Path("project/words.txt").touch()

    def plan(text):
        Path("project/s.toml").write_text(f"model = 'org/m'\ncorpus = 'c.jsonl'\n{text}")
        runs = load_runs("project/s.toml", {})
        steps = Layout(runs, Path("out"), folder_of("project/s.toml")).steps()
        return "\n".join(map(str, steps)).replace(str(Path("project").absolute()), "HOME") + " "

    return plan


SCORED = "decoders.blank = {}\neval.scorers = ['listed', 'cosine', 'rubric']\neval.options = "


@pytest.mark.parametrize(
    ("text", "spelt"),
    [
        ("stages.forecast = { target = 'ok', labels = 'l.csv' }", "--labels HOME/l.csv"),
        ("stages.forecast = { target = 'ok', against = 'local' }", "--against HOME/local"),
        (
            "stages.forecast = { target = 'ok', options.context.encoder = 'local' }",
            "context.encoder=HOME/local",
        ),
        ("stages.h = { stage = 'probe horizon', targets = 't.csv' }", "--targets HOME/t.csv"),
        ("stages.graded = { key = 'words.txt' }", "--key HOME/words.txt"),
        ("stages.graded = { sheet = 'new.csv' }", "--sheet HOME/new.csv"),
        ("fit.options.encoder = 'local'\nmaps.m = {}", "encoder=HOME/local"),
        ("maps.m.options = ['writer=./missing']", "writer=HOME/missing"),
        ("trained.oracle.options.encoder = 'local'", "encoder=HOME/local"),
        ("decoders.map.options.checkpoint = 'a/m.safetensors'", "checkpoint=HOME/a/m.safetensors"),
        ("decoders.oracle.options.checkpoint = 'org/adapter'", "checkpoint=HOME/org/adapter"),
        ("decoders.blank.model = 'local'", "-m HOME/local"),
        ("runs.a.model = 'local'", "-m project/local"),
        ("runs.a.stages.forecast = { target = 'ok', labels = 'l.csv' }", "--labels HOME/l.csv"),
        (SCORED + "{ cosine.model = 'local' }", "cosine.model=HOME/local"),
        (SCORED + "{ 'listed.rules' = 'rules' }", "listed.rules=HOME/rules"),
        (SCORED + "{ listed.words = 'words.txt' }", "listed.words=HOME/words.txt"),
        # What is no path stays as it is.
        ("sampling.top_p = 0.9\ndecoders.oracle = {}", "top_p=0.9"),
        (SCORED + "{ listed.topic = 'context' }", "listed.topic=context"),
        (SCORED + "{ rubric.model = 'local' }", "rubric.model=local"),
        (SCORED + "{ cosine.model = 'org/encoder' }", "cosine.model=org/encoder"),
        ("trained.oracle.options.inputs = 'context'", "inputs=context"),
        ("decoders.oracle.options.checkpoint = 'org/published'", "checkpoint=org/published"),
        ("decoders.map.options.checkpoint = 'hf://a/b/m.safetensors'", "checkpoint=hf://a/b/m"),
        ("capture.system = 'words.txt'", "--system words.txt"),
    ],
)
def test_paths_start_from_the_studys_file(commands, text, spelt):
    assert spelt in commands(f"{text}\nstages.last.stage = 'graded'")


def test_a_model_that_is_only_in_the_working_folder_is_refused(commands):
    with pytest.raises(PscError, match=r"Write '\.\./elsewhere'"):
        commands("maps.m.options.encoder = 'elsewhere'")


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
@pytest.mark.parametrize(
    ("source", "labels"),
    [
        ("prompts = 'p.jsonl'\ngenerate.limit = 2", r"[0, 1]"),
        ("corpus = 'c.jsonl'", r"[0, 1, 2]"),
        ("prompts = 'built-in-arithmetic'\ngenerate.limit = 1", "["),
    ],
)
def test_a_stage_can_refuse_the_labels_before_anything_is_loaded(psc, source, labels, flags):
    rows = [{"prompt": f"Count to {n}.", "answer": n} for n in range(3)]
    write_jsonl(Path("p.jsonl"), rows)
    write_jsonl(Path("c.jsonl"), [row | {"completion": "No."} for row in rows])
    Path("s.toml").write_text(f"model = './absent'\n{source}\nstages.graded.needs = 'answer'")
    assert f"It has {labels}" in psc("run", "s.toml", *flags, fails=True).err
    assert not Path("runs").exists()


def test_a_study_runs_in_folders_with_any_characters(psc, llama, corpus):
    name = '~why? [a]* it\'s "x"=1 %20 #2'
    Path(name).mkdir()
    os.symlink(llama, Path(name, "m?[1]"))
    write_jsonl(Path(name, "c*.jsonl"), rows_of(corpus))
    study = """model = 'm?[1]'
    corpus = 'c*.jsonl'
    capture.held_out = 0.2
    maps.m.autoencoder = 'hashed'
    contest.limit = 40
    eval.scorers = ['length']
    stages.forecast = { target = 'remaining', no_context = true }
    decoders.map.map = 'm'
    """
    Path(name, "s.toml").write_text(study)
    printed = psc("run", f"{name}/s.toml", "-o", f"{name}/{name}").out
    assert "Can the outcome `remaining` be forecast?" in printed
    assert set(query(Path(name, name, "results.duckdb"), "FROM summary")["decoder"]) == {"map"}
    assert os.listdir() == [name]
