"""A stage is written once, and has three doors."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import pytest

import psc_capture
from psc_cli import run_study
from psc_core import PscError, Stage, Store, decode, hookimpl, plugins
from psc_core.kit import Count, Input, Location, Provenance, StoreModel, as_function, write_text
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
