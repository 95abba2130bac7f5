"""`psc serve` starts, refuses and ends."""

import json
import signal
import socket
import subprocess
import sys
import tomllib
from importlib.resources import files

import pytest

from psc_core import Explorer, plugins, read_corpus
from psc_eval.settings import QUICK_MODEL
from psc_eval.workbench import listener
from support.workbench import Client, running


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(Explorer, "warm_up", lambda self: pytest.fail("The model was loaded."))


def test_with_no_arguments_it_opens_on_the_quick_studys_model(tiny_hub):
    quick = tomllib.loads(files("psc_cli.study").joinpath("presets/quick.toml").read_text())
    assert quick["model"] == QUICK_MODEL
    with running() as workbench:
        offer = workbench.read("offer")
        example = offer["examples"][0]
        answer = workbench.command("branches", messages=example["messages"], max_new_tokens=4)
        assert workbench.result(answer)["text"]
    assert (offer["unit"], offer["transcripts"]) == ("sentence", 0)
    assert [decoder["name"] for decoder in offer["decoders"]] == ["continuation"]
    assert all(example["outcome"] for example in offer["examples"])


def test_bad_arguments_are_refused_before_the_model_loads(
    psc, no_weights, tiny_study, gpt2, tmp_path
):
    (tmp_path / "file").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} is in use" in psc("serve", "--port", port, fails=True).err
    for words, reason in [
        (["missing"], "missing does not exist"),
        (["."], "holds no store"),
        ([tiny_study / "forecast", "-m", gpt2], "mean nothing to another"),
        ([tiny_study, "--unit", "line"], "is of the unit tokens:5"),
        ([tiny_study, "-d", "contin"], "Did you mean 'continuation'"),
        ([tiny_study, "-O", "cheat.k=1"], "add -d cheat"),
        ([tiny_study, "-o", "file/below"], "cannot be saved"),
        ([tiny_study, "--resume", "."], "has no exploration.json"),
    ]:
        assert reason in psc("serve", "--port", 0, *words, fails=True).err


def test_the_usual_port_gives_way_to_the_next_free_one(monkeypatch):
    with listener.claim_port(0) as taken:
        usual = taken.getsockname()[1]
        monkeypatch.setattr(listener, "USUAL_PORT", usual)
        with listener.claim_port(None) as claimed:
            assert usual < claimed.getsockname()[1] < usual + 20


def test_a_missing_package_is_named_with_the_line_that_installs_it(psc, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "uvicorn", None)
        assert "psc serve needs psc-eval[serve]" in psc("serve", fails=True).err
    others = [entry for entry in plugins().registrations if entry.plugin != "psc-capture"]
    monkeypatch.setattr(plugins(), "registrations", others)
    assert "psc serve needs psc-capture" in psc("serve", fails=True).err


@pytest.mark.slow
def test_a_signal_ends_it_in_the_middle_of_a_job_and_the_work_is_saved(llama, tmp_path):
    """A closed terminal's signal takes the way of Ctrl-C."""
    command = [sys.executable, "-m", "psc_cli", "serve", "-m", llama, "--port", "0"]

    def as_in_a_terminal():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, preexec_fn=as_in_a_terminal, **pipes) as process:
        try:
            address = process.stdout.readline().strip()
            with Client(address) as workbench:
                branch = workbench.result(workbench.ask("Go", decoders=[], max_new_tokens=900))
                workbench.read("transcripts")  # It takes a thread of anyio's, beside nnsight.
                path = f"branches/{branch['id']}/rollouts"
                workbench.command(path, unit=0, count=256, outcome={"id": 0})
                workbench.wait_until(lambda state: state["jobs"][-1]["done"] > 0)
                process.send_signal(signal.SIGHUP)
                out, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 0, err
    [folder] = tmp_path.glob("runs/workbench/*")
    assert f"--resume {folder.relative_to(tmp_path)}" in err
    assert "Traceback" not in err
    assert address.split("/")[-2] not in out + err
    assert len(list(read_corpus(folder / "corpus.jsonl"))) == 1
    [saved] = json.loads((folder / "exploration.json").read_text())["branches"]
    assert 0 < len(saved["units"][0]["rollouts"][0]["samples"]) < 256
