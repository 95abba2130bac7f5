"""Every stage on a device that is not the CPU."""

from pathlib import Path

import numpy as np
import pytest
import torch
from accelerate.hooks import AlignDevicesHook, add_hook_to_module

from psc_capture.backends.batches import Batcher
from psc_capture.engine.runner import Runner
from psc_core import Request, Sampling, Transplant, kit, load_model
from psc_eval import query
from psc_maps import Training, fit_map
from support import second_device as device
from support.tables import rows_of

pytestmark = pytest.mark.usefixtures("few_seeds")
STUDY = """
base = "quick"
capture.held_out = 0.2
decode.limit = 3
sampling = { max_new_tokens = 3, temperature = 0 }
eval.scorers = ["cosine", "fluency"]
eval.options = { cosine.model = "sentence-transformers/all-MiniLM-L6-v2", fluency.model = "MODEL" }

[maps]
map = {}
both = { inputs = "both", layers = "2" }
adam = { kind = "mlp", hidden = 7, epochs = 1, dropout = 0 }

[decoders]
continuation = {}
regenerated = {}
map = { map = "map" }
both = { decoder = "map", map = "both" }
"""


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    def pretrained(kind, name, device_map, **options):
        """transformers loads straight onto only the types of device that it knows."""
        return kit.pretrained(kind, name, **options).to(device_map)

    monkeypatch.setattr("psc_capture.model.weights.pretrained", pretrained)
    device.products.clear()
    yield
    device.limits["rows"] = None


def test_a_study_runs_every_model_on_its_device_and_gives_the_same(psc, llama, corpus):
    Path("s.toml").write_text(STUDY.replace("MODEL", llama))
    for name in ("cpu", device.NAME):
        psc("run", "s.toml", "-m", llama, "--corpus", corpus, "-o", name, "--device", name)
    here, there = (
        query(f"{name}/results.duckdb", "FROM summary ORDER BY ALL")
        for name in ("cpu", device.NAME)
    )
    assert list(there["mean"]) == pytest.approx(list(here["mean"]), rel=1e-3)
    # The widths of the studied model's MLP, of MiniLM's, and of the map's hidden layer.
    assert {48, 1536, 7} <= device.products.keys()
    for words in (
        ("eval", "cpu/predictions/map.parquet", "-s", "fluency", "-O", f"model={llama}"),
        (
            "decode",
            "cpu/activations",
            "-d",
            "map",
            "-O",
            "checkpoint=cpu/maps/both.safetensors",
            "-o",
            "p.jsonl",
        ),
        (
            "generate",
            corpus,
            "-m",
            llama,
            "-o",
            "c.jsonl",
            "--max-new-tokens",
            2,
            "--plain",
            "--limit",
            2,
        ),
        ("peek", "a", "-m", llama, "-s", "none", "--max-new-tokens", 2, "-O", "max_new_tokens=2"),
    ):
        device.products.clear()
        psc(*words, "--device", device.NAME)
        assert device.products, words


def test_a_step_waits_for_the_device_once_and_copies_no_row_by_itself(llama, monkeypatch):
    def counted(slots, rows):
        model = load_model(llama, device=device.NAME, batch_size=slots)
        moved = [Transplant(model.streams([[5, 6, 7]], [[-1]])[0, ::2])]
        requests = [Request([5] * 20 + [6 + n], n, moved, {1: 3.0}) for n in range(rows)]
        model.generate(requests[:1], Sampling(max_new_tokens=1))  # That runs the self-check.
        device.traffic.clear()
        steps.clear()
        sampling = Sampling(
            max_new_tokens=8, temperature=1, top_p=0.99, min_p=0.001, repetition_penalty=1.1
        )
        written = model.generate(requests, sampling)
        assert len({len(generation.tokens) for generation in written}) > 2
        return device.traffic.copy()

    steps, step = [], Runner.retire  # It follows every prefill and every decode.
    monkeypatch.setattr(Runner, "retire", lambda *given: steps.append(1) or step(*given))
    assert counted(slots=8, rows=40)["waits"] == len(steps) > 8
    assert counted(slots=256, rows=256)["copies"] < 256


@pytest.mark.parametrize("plain", [False, True])
def test_a_model_spread_over_two_devices_gives_the_same(llama, monkeypatch, plain):
    def results(model):
        stream = model.streams([[5, 6, 7]], [[-1]])
        requests = [
            Request([9, 9], transplants=[Transplant(stream[0, ::2])]),
            Request([5, 6, 7], 1),
        ]
        return stream, model.generate(requests, Sampling(max_new_tokens=9, temperature=1))

    def spread(kind, name, device_map, **options):
        """With the hooks that accelerate puts on a model that it has spread over GPUs."""
        model = kit.pretrained(kind, name, **options)
        inner = model.model
        for parts, place in (
            ((inner.embed_tokens, inner.rotary_emb, inner.layers[0]), device.NAME),
            ((*inner.layers[1:], inner.norm), "cpu"),
        ):
            for part in parts:
                hook = AlignDevicesHook(
                    place, place_submodules=True, skip_keys=model._skip_keys_device_placement
                )
                add_hook_to_module(part.to(place), hook)
        return add_hook_to_module(model, AlignDevicesHook(io_same_device=True))

    stream, written = results(load_model(llama))
    monkeypatch.setattr("psc_capture.model.weights.pretrained", spread)
    other, theirs = results(load_model(llama, device=device.NAME, plain=plain))
    np.testing.assert_allclose(other, stream, atol=1e-5)
    assert theirs == written
    assert device.products


def test_a_transplant_in_float64_reaches_a_device_that_has_none(llama):
    model = load_model(llama, device=device.NAME)
    stream = model.streams([[5, 6, 7]], [[-1]])[0, ::2]
    narrow, wide = model.generate(
        [Request([9], transplants=[Transplant(values)]) for values in (stream, np.double(stream))],
        Sampling(max_new_tokens=3),
    )
    assert narrow == wide
    np.testing.assert_allclose(model.unembed(np.double(stream)), model.unembed(stream))


@pytest.mark.parametrize(
    "message",
    [
        "Invalid buffer size: 19.38 GiB",
        "MPS backend out of memory (MPS allocated: 17.2 GB, other allocations: 1 GB)",
        "Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    ],
)
def test_each_way_of_running_out_of_memory_halves_the_batch(message):
    def work(rows):
        if len(rows) > 2:
            raise RuntimeError(message)
        return [len(rows)] * len(rows)

    assert kit.in_halves(work, range(8)) == [2] * 8
    assert [sizes for _, sizes in Batcher(8).run(work, range(8), [1] * 8, 8)] == [[2, 2]] * 4


def test_a_fit_that_runs_out_of_memory_goes_on_and_ends_the_same(planted, tmp_path, capsys):
    def losses(name, training):
        fit_map(
            planted,
            tmp_path / f"{name}.safetensors",
            autoencoder="hashed",
            training=training,
            device=device.NAME,
        )
        return [row["loss"] for row in rows_of(tmp_path / f"{name}.losses.parquet")]

    for training in (
        Training(kind="linear", epochs=2, batch_size=64, learning_rate=0.01),
        Training(),
    ):
        device.limits["rows"] = None
        expected = losses(f"{training.kind}-whole", training)
        device.limits["rows"] = 20 if training.kind == "linear" else 8
        assert losses(f"{training.kind}-halved", training) == pytest.approx(expected, abs=1e-4)
        assert "ut of memory" in capsys.readouterr().err


def test_a_scorer_that_runs_out_of_memory_goes_on(psc, llama):
    Path("p.csv").write_text(
        "example,decoder,text,reference\n" + "".join(f"{n},d,tide {n},r\n" for n in range(16))
    )
    words = "eval", "p.csv", "-s", "fluency", "-O", f"model={llama}"
    psc(*words, "--db", "cpu.duckdb")
    device.limits["rows"] = 20
    assert "Going on with half" in psc(*words, "--device", device.NAME).err
    expected = query("cpu.duckdb", "FROM summary")["mean"].item()
    assert query("results.duckdb", "FROM summary")["mean"].item() == pytest.approx(
        expected, rel=1e-4
    )


@pytest.mark.parametrize(("cuda", "mps", "chosen"), [(1, 1, "cuda"), (0, 1, "mps"), (0, 0, "cpu")])
def test_the_default_is_cuda_then_mps_then_the_cpu(monkeypatch, cuda, mps, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(torch, "empty", lambda size, device: type("Made", (), {"device": device}))
    assert kit.find_device(torch) == chosen
