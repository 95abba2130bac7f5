"""A model's precision, vocabulary and revision, and the flags that could not take effect."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
from nnsight.intervention.backends.remote import RemoteBackend, RemoteError

from psc_capture.backends.ndif import NotDeployedError
from psc_core import PscError, Request, Sampling, internal, kit, load_model
from support import tiny
from support.tables import write_jsonl

SERVER = "--api-base http://127.0.0.1:9/v1"


@pytest.mark.parametrize(
    ("saved", "whole", "text", "expected"),
    [
        (torch.float32, {}, {"dtype": "bfloat16"}, "bfloat16"),
        (torch.float32, {}, {"torch_dtype": "bfloat16"}, "bfloat16"),
        (torch.float32, {"torch_dtype": "bfloat16"}, {}, "bfloat16"),
        (torch.float32, {"dtype": "bfloat16"}, {"dtype": "float32"}, "bfloat16"),
        (torch.bfloat16, {}, {}, "bfloat16"),
        (torch.float32, {}, {}, "float32"),
        (torch.float32, {"dtype": "float64"}, {}, "float32"),
    ],
)
def test_auto_finds_the_models_own_precision(tmp_path, monkeypatch, saved, whole, text, expected):
    tiny.plain(tiny.save_model(tmp_path / "m", "gemma3"))[0].to(saved).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    for part in (config, config["text_config"]):
        part.pop("dtype", None)
    config["text_config"] |= text
    (tmp_path / "config.json").write_text(json.dumps(config | whole))
    monkeypatch.setattr("psc_capture.model.files.has_bfloat16", lambda *given: True)
    assert load_model(str(tmp_path)).info.dtype == expected


def test_python_may_spell_a_precision_as_torch_does(llama):
    assert load_model(llama, dtype=torch.bfloat16).info.dtype == "bfloat16"
    assert load_model(llama, dtype="half").info.dtype == "float16"
    with pytest.raises(PscError, match="Unknown dtype 'bf16'"):
        load_model(llama, dtype="bf16").info  # noqa: B018


@pytest.mark.parametrize("token", [-1, 9000])
def test_a_token_beyond_the_vocabulary_is_an_error_on_every_path(llama, token):
    model = load_model(llama)
    for use in (
        lambda: model.streams([[5, token]], [[1]]),
        lambda: model.generate([Request([token, 5])], Sampling()),
        lambda: model.generate([Request([5], bias={token: 1})], Sampling()),
        lambda: model.loss([Request([5, token], written=1)]),
    ):
        with pytest.raises(PscError, match=f"^The token id {token} is beyond the vocabulary.*$"):
            use()


def test_a_prompt_with_a_token_that_the_model_lacks_is_refused_before_any_is_answered(psc):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny.save_model("m"))
    tokenizer.add_tokens(["<harbour>"])
    tokenizer.save_pretrained("m")
    write_jsonl(Path("p.jsonl"), [{"prompt": "tide"}, {"prompt": "A <harbour>"}])
    said = psc("generate", "p.jsonl", "-m", "m", "-o", "c.jsonl", "--part-size", 1, fails=True).err
    assert "The token '<harbour>'" in said
    assert not list(Path().glob("c.jsonl*"))


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        ("capture", "--device cpu --max-memory cpu=1GB", "--max-memory cannot take effect"),
        ("capture", "--max-memory cpu=lots", "Cannot read --max-memory"),
        ("capture", "--max-memory 99=1GB", "--max-memory names '99'"),
        ("capture", "--max-memory cpu=1GB,cpu=2GB", "twice"),
        ("capture", "--remote --max-memory cpu=1GB", "--max-memory cannot take effect"),
        ("capture", "--remote --device cpu", "--device cannot take effect"),
        ("capture", "--remote --plain", "--plain cannot take effect"),
        ("capture", "--remote-timeout 5", "--remote-timeout cannot take effect"),
        ("capture", "--revision v2", "--revision cannot take effect"),
        ("capture", "--ray-gpus 2", "--ray-gpus cannot take effect"),
        ("generate", "--concurrency 4", "--concurrency cannot take effect"),
        ("generate", "--temperature 0 --top-p 0.5", "--top-p cannot take effect"),
        ("generate", "--generation-config --top-k 5", "--top-k cannot take effect"),
        ("generate", f"{SERVER} --dtype bfloat16", "--dtype cannot take effect"),
        ("generate", f"{SERVER} --revision v2 --remote", "--revision and --remote cannot"),
        ("prompts", f"{SERVER} --batch-size 2 --column prompt", "--batch-size cannot take effect"),
    ],
)
def test_a_flag_that_cannot_take_effect_is_refused(psc, llama, corpus, command, flags, message):
    said = psc(command, corpus, "-m", llama, "-o", "out.jsonl", *flags.split(), fails=True).err
    assert message in said


@pytest.mark.skipif(transformers.__version__ < "5", reason="NDIF needs transformers 5")
@pytest.mark.parametrize("revision", [None, "main"])
def test_ndif_is_asked_for_the_commit_that_is_recorded(monkeypatch, revision):
    asked = []

    def request(backend, *given):
        asked.append(json.loads(backend.model_key.partition(":")[2])["revision"])
        raise RemoteError("Could not deploy this model.")

    monkeypatch.setattr(RemoteBackend, "request", request)
    monkeypatch.setattr("nnsight.modeling.huggingface._ID_CACHE", {tiny.SMOLLM2: tiny.SMOLLM2})
    internal.unload_model()
    with pytest.raises(PscError, match="could not start the model"):
        load_model(tiny.SMOLLM2, remote=True, revision=revision).streams([[5]], [[0]])
    commit = kit.revision_of(tiny.SMOLLM2)
    assert asked == ([commit] if revision else [commit, None])


@pytest.mark.skipif(transformers.__version__ < "5", reason="NDIF needs transformers 5")
def test_a_revision_that_the_host_chose_is_not_recorded_as_a_commit(monkeypatch):
    faults = [NotDeployedError("No room.")]

    def structure(*given):
        if faults:
            raise faults.pop()
        return SimpleNamespace(dtype="bfloat16")

    monkeypatch.setattr("psc_capture.backends.runtime.Structure", structure)
    internal.unload_model()
    there = load_model(tiny.SMOLLM2, remote=True).info
    assert there.revision.startswith("unpinned-")
    with pytest.raises(PscError, match="mean nothing"):
        there.require_same(load_model(tiny.SMOLLM2).info, "The store", "--model")
