"""Each package in an environment of its own, with psc-cli and without its siblings."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from psc_core import Store
from psc_eval import query
from psc_maps import load_map
from support.tables import write_jsonl

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


@pytest.fixture
def alone(tmp_path):
    """Installs one extra of psc-cli, checks what is absent, and returns a way to run `psc`."""

    def install(extra, *absent):
        programs = tmp_path / "environment" / "bin"
        sync = [
            "uv",
            "sync",
            "-q",
            "--locked",
            "--no-editable",
            "--no-default-groups",
            "--python",
            sys.executable,
        ]
        sync += ["--package", "psc-cli", "--extra", extra, "--project", ROOT]
        sync += [f"--reinstall-package=psc-{name}" for name in ("core", "cli", extra)]
        subprocess.run(
            sync, env=os.environ | {"UV_PROJECT_ENVIRONMENT": str(programs.parent)}, check=True
        )
        check = f"import importlib.util as u; assert not any(map(u.find_spec, {absent}))"
        subprocess.run([programs / "python", "-c", check], check=True)
        return lambda *words: subprocess.run(
            [programs / "psc", *words], cwd=tmp_path, capture_output=True, text=True
        )

    return install


def test_capture_alone(alone, tmp_path, llama, corpus, store):
    psc = alone("capture", "psc_maps", "psc_eval")
    assert psc("capture", corpus, "-m", llama, "-o", "store").returncode == 0
    assert Store(tmp_path / "store").rows(["example"]) == store.rows(["example"])
    assert "uv pip install './packages/psc-eval'" in psc("eval", "x").stderr


def test_maps_alone(alone, tmp_path, planted):
    psc = alone("maps", "psc_capture", "psc_eval", "nnsight")
    assert (
        psc(
            "map",
            "fit",
            planted.path,
            "-o",
            "map.safetensors",
            "--autoencoder",
            "nearest-paragraph",
        ).returncode
        == 0
    )
    assert load_map(tmp_path / "map.safetensors").header.model == planted.model


def test_eval_alone_and_without_torch(alone, tmp_path):
    psc = alone("eval", "psc_capture", "psc_maps", "torch")
    write_jsonl(
        tmp_path / "p.jsonl",
        [{"example": 1, "decoder": "d", "text": "a tide", "reference": "a tide"}],
    )
    assert [psc(*words).returncode for words in (("eval", "p.jsonl"), ("report",))] == [0, 0]
    assert list(
        query(tmp_path / "results.duckdb", "FROM summary WHERE metric = 'rougeL'")["mean"]
    ) == [1]
    assert "psc-eval[models]" in psc("eval", "p.jsonl", "-s", "cosine").stderr
