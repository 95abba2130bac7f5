"""A monitor follows a model from the hub only if it has the weights of the forecast's commit."""

import shutil

import pytest
import torch
import transformers
from huggingface_hub import constants
from transformers import AutoModelForCausalLM, AutoTokenizer

import psc_capture
import psc_maps
from psc_core import ModelSpec, PscError
from support import tiny

NAME = "someone/tiny"
LATEST, OLDER = "a" * 40, "b" * 40

pytestmark = pytest.mark.skipif(
    transformers.__version__.startswith("4."),
    reason="transformers 4 records a model's commit, and cannot be put offline once imported",
)


@pytest.fixture
def snapshots(tmp_path, monkeypatch, llama):
    """An offline cache of the hub, with two commits of one model."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "hub" / "models--someone--tiny"
    shutil.copytree(llama, repository / "snapshots" / LATEST)
    tiny.save_model(repository / "snapshots" / OLDER, seed=1)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(LATEST)
    return repository / "snapshots"


def test_a_monitor_tells_the_commits_of_a_model_apart(snapshots, corpus, tmp_path):
    psc_capture.capture(corpus, NAME, tmp_path / "store", held_out=0.2)
    forecast = psc_maps.forecast(tmp_path / "store", "remaining", tmp_path / "f", no_context=True)
    tokenizer = AutoTokenizer.from_pretrained(NAME)

    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        model = AutoModelForCausalLM.from_pretrained(NAME, dtype=dtype)
        assert psc_capture.Monitor(forecast, model, tokenizer).readings == []
    older = AutoModelForCausalLM.from_pretrained(NAME, revision=OLDER)
    with pytest.raises(PscError, match="mean nothing to another"):
        psc_capture.Monitor(forecast, older, tokenizer)

    model.config._commit_hash = None
    (snapshots / LATEST / "model.safetensors").unlink()
    with pytest.raises(PscError, match="Cannot tell whether"):
        psc_capture.Monitor(forecast, model, tokenizer)
    named = ModelSpec(name=NAME, revision=LATEST, dtype="float32")
    assert psc_capture.Monitor(forecast, model, tokenizer, name=named).readings == []
