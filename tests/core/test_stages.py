"""A stage is written once, and is then a command, a Python function and a step of a study."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import pytest

import psc_capture
from psc_cli import run_study
from psc_core import PscError, Stage, Store, decode, hookimpl, internal, kit, plugins
from psc_core.internal import write_text
from psc_core.kit import Count, Input, Location, Provenance, StoreModel, as_function
from psc_eval.settings import Evaluate
from psc_maps.fit import pipeline

STUDY = "model = '{}'\ncorpus = '{}'\neval.scorers = ['length']\ndecoders.previous = {{}}\n"


@dataclass(frozen=True)
class Tally(Stage[bool]):
    """Count the examples of a store."""

    store: Input
    output: Location
    _: KW_ONLY
    times: Count = 1
    """What each example counts for."""
    model: StoreModel = None

    def execute(self):
        dtype = getattr(self.model, "dtype", "auto")
        write_text(Path(self.output), f"{self.times * len(Store(self.store).rows())} {dtype}")
        return True

    @staticmethod
    @hookimpl
    def register_stages(register):
        register("tally", "For tests.", Tally)


plugins().add("tallies", Tally)
tally = as_function(Tally, "tally")


def test_a_plugins_stage_is_a_command_a_function_and_a_step(psc, store, llama, corpus):
    assert psc("tally", store.path, "-o", "command", "--times", 2).out == "command\n"
    tally(store, "function", times=2)
    lines = "model_options.dtype = 'float32'\nstages.twice = { stage = 'tally', times = 2 }"
    Path("s.toml").write_text(STUDY.format(llama, corpus) + lines)
    run_study("s.toml", "study")
    written = [Path(name).read_text() for name in ("command", "function", "study/twice")]
    assert written == ["238 auto", "238 auto", "238 float32"]
    assert "What each example counts for." in psc("tally", "--help").out
    assert "What each example counts for." in tally.__doc__


def test_a_bad_argument_in_python_raises_psc_error(store, corpus, llama, tmp_path):
    with pytest.raises(PscError, match="limit: 'few' is not a valid integer"):
        decode(store, "previous", tmp_path / "p.jsonl", limit="few")
    with pytest.raises(PscError, match="Did you mean 'within'"):
        decode(store, "previous", tmp_path / "p.jsonl", shuffle="withn")
    with pytest.raises(PscError, match=r"held_out: 0\.7 is not less than 0\.5"):
        psc_capture.capture(corpus, llama, tmp_path, held_out=0.7)


def test_a_studys_model_options_reach_the_soft_prompt(psc, llama, corpus, monkeypatch):
    specs, real = [], pipeline.train_prompt
    monkeypatch.setattr(
        pipeline, "train_prompt", lambda *given: specs.append(given[1].spec) or real(*given)
    )
    lines = [
        "model_options = { batch_size = 3, plain = true, part_size = 20 }",
        "maps.soft = { soft_prompt = 1, autoencoder = 'hashed', batch_size = 64 }",
    ]
    Path("s.toml").write_text(STUDY.format(llama, corpus) + "\n".join(lines))
    psc("run", "s.toml")
    assert [(spec.batch_size, spec.plain) for spec in specs] == [(3, True)]
    assert not list(Path().rglob("*.lock"))


def test_an_output_that_lacks_a_new_setting_has_its_default():
    earlier = Provenance(format="tally", settings={})
    earlier.require_same(Provenance.of(Tally("a", "b"), {}, format="tally"), Path("b"))
    with pytest.raises(PscError, match="times was 1, now 2"):
        earlier.require_same(Provenance.of(Tally("a", "b", times=2), {}, format="tally"), Path("b"))


def test_predictions_that_lack_a_decoders_new_option_have_its_default(planted, tmp_path):
    decode(planted, "echo", output := tmp_path / "p.jsonl")
    record = tmp_path / "p.jsonl.provenance"
    earlier = Provenance.model_validate_json(record.read_text())
    del earlier.settings["decoder"]["peek"], earlier.settings["samples"]
    record.write_text(earlier.model_dump_json())
    assert decode(planted, "echo", output)
    with pytest.raises(PscError, match="decoder peek was , now seeds"):
        decode(planted, "echo", output, options={"peek": "seeds"})


def test_only_a_flag_that_may_be_repeated_has_a_plural_key():
    files = {"files": ["p.parquet"]}
    assert Evaluate.from_flags(files, {"scorers": ["bleu"]}).scorers == ("bleu",)
    assert Evaluate.from_flags(files, {"scorer": "bleu"}).scorers == ("bleu",)
    with pytest.raises(PscError, match=r"Unknown setting 'runs'\. Did you mean 'run'"):
        Evaluate.from_flags(files, {"runs": "a"})


@dataclass(frozen=True)
class Stamp(kit.Settings):
    """Write a word."""

    output: Location
    word: str = "old"


class StampPlan(kit.Plan[Stamp, bool]):
    title = "Stamp {count} file{s}"
    aliases = ("stamps",)

    def outputs(self):
        return [Path(self.settings.output)]

    def run(self):
        write_text(Path(self.settings.output), self.settings.word)
        return True

    def work_left(self):
        is_current = Path(self.settings.output).read_text() == self.settings.word
        return "" if is_current else "it has another word"

    def estimate_bytes(self, size):
        return 7 * size.layers


class CopyPlan(kit.Plan[Stamp, None]):
    def __init__(self, stage):
        super().__init__(stage.settings)

    def outputs(self):
        return [Path(f"{self.settings.output}.copy")]

    def run(self):
        write_text(self.outputs()[0], Path(self.settings.output).read_text())

    def work_left(self):
        return ""


class Stamping:
    @hookimpl
    def register_stages(self, register):
        register("stamp", "For tests.", Stamp, plan=StampPlan)

    @hookimpl
    def register_follow_ups(self, register):
        register("stamp", "For tests.", CopyPlan)


plugins().add("stamps", Stamping())


def test_a_study_takes_a_stages_title_size_aliases_and_status_from_its_plan(psc, llama, corpus):
    def write_study(word):
        study = f"model = '{llama}'\ncorpus = '{corpus}'\nstages.stamp.word = '{word}'"
        Path("s.toml").write_text(study)

    def dry_run(*flags):
        return psc("run", "s.toml", "--dry-run", *flags).out.splitlines()[1].strip()

    write_study("one")
    assert "Stamp 1 file" in psc("run", "s.toml").err
    assert dry_run() == "21 bytes  psc stamp -o runs/s/stamp --word one  # current"
    assert dry_run("--redo", "stamps").endswith("to do: --redo")
    write_study("two")
    assert dry_run().endswith("to do: it has another word")


def test_a_follow_up_runs_after_its_stage_and_counts_in_its_status(psc):
    assert psc("stamp", "-o", "s", "--word", "new").out == "s\n"
    assert Path("s.copy").read_text() == "new"
    plan = internal.plan_stage("stamp", Stamp("s", "new"))
    assert plan.status() == ""
    Path("s.copy").unlink()
    assert plan.status() == "it has not been run"


def test_a_forecast_is_written_without_psc_eval_and_says_what_its_report_needs(
    psc, planted, monkeypatch
):
    others = [entry for entry in plugins().registrations if entry.plugin != "psc-eval"]
    monkeypatch.setattr(plugins(), "registrations", others)
    ran = psc("forecast", planted.path, "--target", "kind", "--no-context", "-o", "f")
    assert "A forecast's report needs psc-eval" in ran.err
    assert Path("f/forecast.safetensors").exists()
    assert not Path("f/results.duckdb").exists()
