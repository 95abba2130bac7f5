"""`--remote`, against NDIF's own server on loopback, with an ordinary key."""

import shutil
import socket
from pathlib import Path

import httpx
import nnsight
import numpy as np
import pytest
import tenacity
import transformers

from psc_core import PscError, Request, Sampling, Store, Transplant, block_sites, load_model
from psc_core.model.loading import unload_model
from support import ndif_server, tiny
from support.shrunk import save_shrunk
from support.tables import rows_of

pytestmark = [
    pytest.mark.skipif(not shutil.which("redis-server"), reason="NDIF's server needs redis-server"),
    pytest.mark.skipif(transformers.__version__ < "5", reason="NDIF needs transformers 5"),
]
SHAPED = Sampling(
    max_new_tokens=9, temperature=1, top_k=0, top_p=0.8, min_p=0.1, repetition_penalty=1.5
)


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with ndif_server.running(tmp_path_factory.mktemp("ndif")) as found:
        yield found


@pytest.fixture(autouse=True)
def host(address, monkeypatch):
    """Points nnsight at the server, and returns a way to script its faults."""
    monkeypatch.setattr(nnsight.CONFIG.API, "HOST", address)
    monkeypatch.setattr(nnsight.CONFIG.API, "APIKEY", ndif_server.KEY)
    monkeypatch.setattr("psc_capture.backends.ndif._WAIT", tenacity.wait_none())
    unload_model()
    yield lambda *faults: httpx.post(f"{address}/script", json=faults)
    httpx.post(f"{address}/script", json=[])


@pytest.fixture
def remote(llama):
    model = load_model(llama, remote=True, remote_timeout=200)
    assert model.info.dtype == "float32"  # That has run the self-check on the host.
    return model


def require_same_results(folder, where=True):
    def results(model):
        stream = model.streams([[5, 6, 7, 8], [9]], [[1, 3], [0]])
        moved = Transplant(model.streams([[5, 6, 7]], [[-1]], block_sites(model.info.layers))[0])
        requests = [Request(model.carrier(), 1, [moved]), Request([5, 6, 7, 8, 9], 2, bias={40: 3})]
        return (
            stream,
            model.unembed(stream[:, -1]),
            model.loss([Request([5, 6, 7], 0, [Transplant(moved.stream, 0)], {}, 1)]),
            model.generate(requests, Sampling(max_new_tokens=9, temperature=1)),
            model.generate(requests, SHAPED),
        )

    here, there = results(load_model(str(folder))), results(load_model(str(folder), remote=where))
    for ours, theirs in zip(here[:3], there, strict=False):
        np.testing.assert_allclose(theirs, ours, atol=1e-4)
    assert there[3:] == here[3:]


@pytest.mark.parametrize("where", ["local", True])
def test_a_remote_model_gives_what_a_local_one_does(llama, where):
    require_same_results(llama, where)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["gemma2", "granite", "qwen3_next", "gpt2"])
def test_a_remote_model_with_a_cap_or_factors_or_a_state_gives_local_results(
    tmp_path, architecture
):
    save_shrunk(tmp_path, architecture)
    require_same_results(tmp_path)


def test_a_remote_adapter_gives_local_activations(llama, tmp_path):
    require_same_results(tiny.save_adapter(tmp_path, llama))


def test_a_token_beyond_the_vocabulary_is_not_sent_to_the_host(remote):
    with pytest.raises(PscError, match="token id 9000 is beyond the vocabulary"):
        remote.streams([[5, 9000]], [[1]])


def test_a_remote_gradient_is_refused_with_the_reason(remote):
    soft = Transplant(np.ones((1, 32), np.float32), 0, ["embed"])
    with pytest.raises(PscError, match="passes no gradients"):
        remote.loss_gradient([Request([5, 6, 7], transplants=[soft], written=1)])


def test_a_remote_model_loads_no_weights_and_downloads_only_the_rows_asked_for(remote, address):
    assert {weights.device.type for weights in remote.runtime.module.parameters()} == {"meta"}
    streams = remote.streams([list(range(5, 205))], [[-1]])
    assert httpx.get(f"{address}/sizes").json()[-1] < streams.nbytes + 2000


def test_remote_capture_and_decode_give_local_results(psc, llama, corpus, store):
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


def test_a_remote_probe_gives_local_predictions(psc, llama):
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


@pytest.mark.parametrize(
    "faults",
    [
        (503, 429, "drop"),
        (413,),
        ("torch.OutOfMemoryError: CUDA out of memory.",),
        ("Your job exceeded the execution timeout of 60s.",),
        ("Replica was evicted while processing your request.",),
    ],
)
def test_a_request_succeeds_after_a_passing_fault(remote, host, faults):
    expected = remote.streams([[5], [6]], [[0], [0]])
    host(*faults)
    np.testing.assert_allclose(remote.streams([[5], [6]], [[0], [0]]), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ((500,) * 4, "failed: Failed to send request: status 500"),
        (("drop",) * 4, "request to .* failed"),
        (
            ("Error provisioning model. Please try again later.",),
            "lists the models that are deployed",
        ),
    ],
)
def test_lasting_faults_are_explained(remote, host, faults, message):
    host(*faults)
    with pytest.raises(PscError, match=message):
        remote.streams([[5]], [[0]])


@pytest.mark.parametrize("key", [None, "abc", ndif_server.KEY.replace("1", "2")])
def test_a_refused_key_is_explained(llama, monkeypatch, key):
    monkeypatch.setattr(nnsight.CONFIG.API, "APIKEY", key)
    with pytest.raises(PscError, match=r"API key.*\nSet NDIF_API_KEY"):
        load_model(llama, remote=True).streams([[5]], [[0]])


def test_a_rerun_requests_only_the_missing_parts(psc, llama, corpus, host, address):
    words = "capture", corpus, "-m", llama, "-o", "store", "--remote", "--part-size", 10
    host(None, None, None, "Error starting model.")  # The self-check, and two parts of four.
    psc(*words, fails=True)
    before = len(httpx.get(f"{address}/sizes").json())
    psc(*words)
    assert len(httpx.get(f"{address}/sizes").json()) == before + 2
    assert len(list(Path("store").glob("*.parquet"))) == 4


def test_a_request_that_stays_queued_times_out(llama, host):
    host("queue")
    with pytest.raises(PscError, match=r"gave no result within 1 s \(queued: .* position 7"):
        load_model(llama, remote=True, remote_timeout=1).streams([[5]], [[0]])


def test_the_error_for_an_unreachable_host_gives_its_address(llama, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setattr(
            nnsight.CONFIG.API, "HOST", f"http://127.0.0.1:{unused.getsockname()[1]}"
        )
        with pytest.raises(PscError, match=r"request to http://127\.0\.0\.1:\d+ failed: .*refused"):
            load_model(llama, remote=True).streams([[5]], [[0]])
