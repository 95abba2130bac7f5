"""`--remote`, through nnsight's serialiser, and over HTTP and a websocket on loopback."""

import socket
import subprocess
import sys
from pathlib import Path

import httpx
import nnsight
import numpy as np
import pytest

from psc_core import PscError, Request, Sampling, Store, Transplant, load_model
from psc_core.registry.models import unload_model
from support.tables import rows_of


@pytest.fixture(scope="module")
def address(llama):
    script = Path(__file__).parents[1] / "support" / "ndif_host.py"
    with subprocess.Popen([sys.executable, script, llama], stdout=subprocess.PIPE) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


@pytest.fixture(autouse=True)
def host(address, monkeypatch):
    """Points nnsight at the loopback host, and returns a way to script its faults."""
    monkeypatch.setattr(nnsight.CONFIG.API, "HOST", address)
    monkeypatch.setattr(nnsight.CONFIG.API, "APIKEY", None)
    monkeypatch.setattr("psc_capture.model.ndif._PAUSES", (0, 0, 0))
    unload_model()
    yield lambda *faults: httpx.post(f"{address}/script", json=faults)
    httpx.post(f"{address}/script", json=[])


@pytest.fixture
def remote(llama):
    model = load_model(llama, remote=True, remote_timeout=30)
    assert model.info.dtype == "float32"  # That has run the self-check on the host.
    return model


@pytest.mark.parametrize("where", ["local", True])
def test_a_remote_model_gives_what_a_local_one_does(llama, where):
    def results(model):
        stream = model.streams([[5, 6, 7, 8], [9]], [[1, 3], [0]])
        requests = [
            Request(model.carrier(), 1, [Transplant(stream[0, ::2])]),
            Request([5, 6, 7, 8, 9], 2),
        ]
        return (
            stream,
            model.unembed(stream[:, -1]),
            model.generate(requests, Sampling(max_new_tokens=9)),
            model.loss_gradient([Request([5, 6, 7], 0, [Transplant(stream[0, ::2], 0)], {}, 1)])[1],
        )

    here, there = results(load_model(llama)), results(load_model(llama, remote=where))
    np.testing.assert_allclose(there[0], here[0], atol=1e-5)
    np.testing.assert_allclose(there[1], here[1], atol=1e-4)
    assert there[2] == here[2]
    np.testing.assert_allclose(there[3], here[3], atol=1e-4)


def test_no_weights_are_here_and_only_boundary_rows_come_back(remote, address):
    assert {weights.device.type for weights in remote._envoy._module.parameters()} == {"meta"}
    streams = remote.streams([list(range(5, 205))], [[-1]])
    assert httpx.get(f"{address}/sizes").json()[-1] < streams.nbytes + 2000


def test_capture_and_decode_take_the_flag(psc, llama, corpus, store):
    psc("capture", corpus, "-m", llama, "-o", "store", "--held-out", 0.2, "--remote")
    np.testing.assert_allclose(
        Store("store").read([0, 0], [0, 9]), store.read([0, 0], [0, 9]), atol=1e-4
    )
    for name in ("continuation", "cheat", "regenerated"):
        psc(
            "decode",
            "store",
            "-d",
            name,
            "-O",
            "max_new_tokens=4",
            "-o",
            f"{name}.jsonl",
            "--remote",
        )
        psc("decode", "store", "-d", name, "-O", "max_new_tokens=4", "-o", f"{name}-here.jsonl")
        assert rows_of(f"{name}.jsonl") == rows_of(f"{name}-here.jsonl")


def test_a_probe_takes_the_flag(psc, llama):
    words = (
        "probe",
        "steer",
        "-m",
        llama,
        "-s",
        "length",
        "--keep-all",
        "--limit",
        1,
        "--form",
        "named",
    )
    psc(*words, "--samples", 1, "-o", "there", "--remote")
    psc(*words, "--samples", 1, "-o", "here")
    assert rows_of("there/predictions/steered.parquet") == rows_of(
        "here/predictions/steered.parquet"
    )


@pytest.mark.parametrize("faults", [(503, 429, "drop"), ("memory",)])
def test_passing_faults_are_ridden_out(remote, host, faults):
    expected = remote.streams([[5], [6]], [[0], [0]])
    host(*faults)
    np.testing.assert_allclose(remote.streams([[5], [6]], [[0], [0]]), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ((500,) * 4, "failed: Failed to send request: status 500"),
        ((401,), "Set NDIF_API_KEY"),
        (("shape",), r"returned \(7, 32\) where a tensor of shape \(1, 7, 32\)"),
    ],
)
def test_lasting_faults_are_explained(remote, host, faults, message):
    host(*faults)
    with pytest.raises(PscError, match=message):
        remote.streams([[5]], [[0]])


def test_a_silent_host_meets_the_deadline(llama, host):
    host("silence")
    with pytest.raises(PscError, match="gave no result within 1 s"):
        load_model(llama, remote=True, remote_timeout=1).streams([[5]], [[0]])


def test_an_absent_host_is_named(llama, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setattr(
            nnsight.CONFIG.API, "HOST", f"http://127.0.0.1:{unused.getsockname()[1]}"
        )
        with pytest.raises(PscError, match=r"request to http://127\.0\.0\.1:\d+ failed: .*refused"):
            load_model(llama, remote=True).streams([[5]], [[0]])
