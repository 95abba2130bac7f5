"""A study holds the contest by itself, and hands the settings of a verdict to its stages."""

import re
from pathlib import Path

import pytest

from psc_cli.study.file import folder_of, load_runs
from psc_cli.study.layout import Layout
from psc_core import Store, internal, kit, plugins
from psc_eval import query
from support.tables import rows_of, write_jsonl

pytestmark = pytest.mark.usefixtures("few_seeds")


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """Returns the steps of a study, without running any."""
    monkeypatch.chdir(tmp_path)
    Path("project").mkdir()

    def steps_of(text):
        Path("project/s.toml").write_text(f"model = 'org/m'\ncorpus = 'c.jsonl'\n{text}")
        runs = load_runs("project/s.toml", {})
        return Layout(runs, Path("out"), folder_of("project/s.toml")).steps()

    return steps_of


def flags_of(steps, stage):
    return [step.settings.flags() for step in steps if step.name == stage]


def test_each_stage_gets_the_keys_that_it_has_unless_its_table_says_otherwise(plan):
    steps = plan("""folds = 4
        against = "org/peer"
        within = "topic"
        hide = "system"
        horizon = 32
        capture.group = "topic"
        maps = { a = {}, b = { folds = 2 } }
        contest.within = "form"
        stages.forecast = { target = "matches:x", folds = 3 }""")
    shared = {"against": "org/peer", "hide": "system"}
    [contest], [forecast] = flags_of(steps, "contest"), flags_of(steps, "forecast")
    assert contest.items() >= (shared | {"folds": 4, "within": "form"}).items()
    assert forecast.items() >= (shared | {"folds": 3, "within": "topic", "horizon": 32}).items()
    assert [flags["folds"] for flags in flags_of(steps, "map fit")] == [4, 2]
    assert flags_of(steps, "capture")[0]["group"] == "topic"


@pytest.mark.parametrize("key", ["against", "contest.against", "runs.a.against"])
def test_a_peer_is_a_path_only_if_it_is_beside_the_study(plan, key):
    for folder in ("project/local", "project/none"):
        Path(folder).mkdir()
    expected = {"local": str(Path("project/local").absolute()), "none": "none", "gpt2": "gpt2"}
    for given, located in expected.items():
        [contest] = flags_of(plan(f"maps.m = {{}}\n{key} = '{given}'"), "contest")
        assert contest["against"] == located


def test_runs_share_a_contest_unless_they_differ_in_its_settings(plan):
    steps = plan("""decoders.continuation = {}
        [runs]
        cold = {}
        hot = { sampling.temperature = 5 }
        blind = { hide = "system" }""")
    tables = [Path("out/cold/contest.parquet"), Path("out/blind/contest.parquet")]
    assert [flags["output"] for flags in flags_of(steps, "contest")] == tables
    scored = [step.settings.files[-1] for step in steps if step.name == "eval"]
    assert scored == [tables[0], *tables]
    assert len(flags_of(steps, "capture")) == 1


@pytest.mark.parametrize(
    ("text", "is_held"),
    [
        ("maps.m = {}", True),
        ("decoders.continuation = {}", True),
        ("decoders.map.options.checkpoint = 'm.safetensors'", True),
        ("contest = true", True),
        ("contest = false\nmaps.m = {}", False),
        ("decoders = { blank = {}, previous = {}, cheat.each.k = [1] }", False),
        ("stages.forecast.target = 'last'", False),
    ],
)
def test_a_study_that_reads_the_activations_holds_the_contest(plan, text, is_held):
    assert bool(flags_of(plan(text), "contest")) == is_held


def test_a_study_does_without_the_contest_where_psc_maps_is_not_installed(plan, monkeypatch):
    others = [entry for entry in plugins().registrations if entry.plugin != "psc-maps"]
    monkeypatch.setattr(plugins(), "registrations", others)
    steps = plan("decoders.continuation = {}")
    assert [step.name for step in steps] == ["capture", "decode", "eval", "report"]


def test_a_series_is_a_decoder_for_each_value(plan):
    series = plan("decoders.cheat = { each.k = [1, 4], options.top_k = 3 }")
    assert series == plan("""[decoders]
        cheat-1 = { decoder = "cheat", options = { top_k = 3, k = 1 } }
        cheat-4 = { decoder = "cheat", options = { top_k = 3, k = 4 } }""")


@pytest.mark.parametrize(
    ("text", "split"),
    [
        ("", "auto"),
        ("folds = 1", "test"),
        ("fit.kind = 'mlp'", "test"),
        ("fit.soft_prompt = 1", "test"),
        ("decode.split = 'validation'", "validation"),
        ("decoders = { blank = {}, previous.split = 'test' }", "test"),
        ("trained.oracle = {}\ndecoders = { blank = {}, oracle.trained = 'oracle' }", "test"),
        ("decoders = { blank = {}, map.options.checkpoint = 'm.safetensors' }", "test"),
        ("decoders = { blank = {}, auto-decoded = {} }", "test"),
        ("decoders = { blank = {}, echo = {} }", "test"),
    ],
)
def test_all_examples_are_decoded_only_if_no_decoder_may_have_learnt_from_them(plan, text, split):
    steps = plan(f"base = 'quick'\n{text}")
    assert {step.settings.split for step in steps if step.name == "decode"} == {split}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("folds = 0", "folds"),
        ("horizon = 'far'", "horizon"),
        (
            "prompts = 'built-in-arithmetic'\nstages.forecast = { target = 'answer', horizon = 9 }",
            "--horizon cannot take effect",
        ),
        ("hide = 'prompt'", "'system' or 'reasoning'"),
        ("within = 'topik'", "Unknown label"),
        ("against = './absent'", "absent"),
        ("against = 'MODEL'", "is the studied model"),
        ("contest = 'off'", "true or false"),
        ("contest.fold = 3", "Did you mean 'folds'"),
        ("contest.encoder = './absent'", "absent"),
        ("decoders.cheat.each.k = 3", "must list the values"),
        ("decoders = { cheat.each.k = [1], cheat-1 = {} }", "two decoders called cheat-1"),
    ],
)
def test_a_bad_value_is_refused_before_anything_is_generated(psc, llama, text, message):
    Path("s.toml").write_text(f"base = 'quick'\n{text}".replace("MODEL", str(llama)))
    assert message in psc("run", "s.toml", "-m", llama, fails=True).err
    assert not Path("runs").exists()


def test_a_horizon_goes_only_to_the_forecasts_that_look_ahead(plan):
    steps = plan("""horizon = 32
        stages.a = { stage = "forecast", target = "last" }
        stages.b = { stage = "forecast", target = "refused" }
        stages.c = { stage = "forecast", target = "correct:answer" }""")
    assert [flags.get("horizon") for flags in flags_of(steps, "forecast")] == [32, None, None]


def test_a_key_that_no_stage_has_is_pointed_out(psc, llama):
    Path("s.toml").write_text("base = 'quick'\nhorizon = 9\nfolds = 3")
    notes = psc("run", "s.toml", "-m", llama, "--dry-run").err
    assert re.findall(r"`(\w+)` has no effect", notes) == ["horizon"]


STUDY = """model = '{model}'
corpus = 'c.jsonl'
against = "none"
capture = {{ held_out = 0.2, group = "pair" }}
sampling.max_new_tokens = 2
eval.scorers = ["bleu"]
maps.map = {{ autoencoder = "nearest-paragraph", options.encoder = '{encoder}' }}
decoders = {{ map.map = "map", continuation = {{}} }}
"""


@pytest.fixture
def run(psc, llama, encoder, corpus):
    rows = [row | {"pair": number // 2} for number, row in enumerate(rows_of(corpus))]
    write_jsonl(Path("c.jsonl"), rows)

    def run_with(text, *flags):
        Path("s.toml").write_text(STUDY.format(model=llama, encoder=encoder) + text)
        return psc("run", "s.toml", "-o", "out", *flags)

    return run_with


def stamps():
    files = [*Path("out").glob("*.parquet"), *Path("out").glob("*/*.*")]
    return {file.name: file.stat().st_mtime_ns for file in files}


def changed_since(before):
    return {name for name, stamp in stamps().items() if stamp != before.get(name)}


def test_a_finished_study_gains_the_contest_alone_and_can_redo_or_drop_it(run, encoder):
    def readers():
        return set(query("out/results.duckdb", "FROM contest")["reader"])

    run("contest = false\ndecode.limit = 6")
    assert Store("out/activations").frame()["group"].nunique() == 20
    assert not readers()
    before = stamps()
    with_contest = f"contest.encoder = '{encoder}'\ndecode = {{ limit = 6, split = 'auto' }}"
    assert "Hold the activations against the text" in run(with_contest).err
    assert changed_since(before) == {"contest.parquet"}
    assert readers() >= {"both", "text", "text+untrained"}
    assert "Nothing has changed" in run(with_contest).err

    before = stamps()
    with_contest += "\ncontest.folds = 4"
    assert "folds was 5, now 4" in run(with_contest, "--dry-run").out
    run(with_contest, "--redo", "contest")
    assert changed_since(before) == {"contest.parquet"}
    run("contest = false\ndecode.limit = 6")
    assert not readers()


def test_the_models_weights_are_loaded_once(run, llama, encoder, monkeypatch):
    loaded = []

    def recording(model_class, name, **options):
        loaded.append(name)
        return kit.pretrained(model_class, name, **options)

    internal.unload_model()
    monkeypatch.setattr("psc_capture.model.weights.pretrained", recording)
    run(f"decode.limit = 2\ncontest.encoder = '{encoder}'")
    assert loaded.count(str(llama)) == 1
