"""The README's ways to install, each into a fresh environment outside the checkout."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from psc_core import Store
from psc_eval import query
from psc_maps import load_map
from support.manual import ROOT, blocks
from support.tables import write_jsonl

pytestmark = pytest.mark.slow
STUDY = """
base = "quick"
corpus = '{corpus}'
model = '{model}'
decode.limit = 4
sampling.max_new_tokens = 4
eval.scorers = ["rouge"]
maps.map = {{}}
decoders = {{ continuation = {{}}, map = {{ map = "map" }}, blank = {{}} }}
"""


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of the working tree, with wheels, and the lock's versions to keep to."""
    folder = tmp_path_factory.mktemp("source") / "psc"
    ignore = shutil.ignore_patterns(".*", "__pycache__", "runs", "dist")
    shutil.copytree(ROOT, folder, ignore=ignore)
    for line in (
        "git init -q",
        "git add .",
        "git -c user.name=psc -c user.email=psc@localhost commit -qm psc",
        "uv build -q --all-packages",
        "uv export -q --frozen --no-hashes --no-emit-workspace -o locked.txt",
    ):
        subprocess.run(line.split(), cwd=folder, check=True)
    return folder


@pytest.fixture
def shell(tmp_path, clone):
    """Runs a line as a user would, in a new and activated environment. It must succeed."""
    # Always at one path, so that Python compiles the libraries only once for all these tests.
    programs = clone.parent / "environment" / "bin"
    subprocess.run(
        ["uv", "venv", "-q", "--clear", "-p", sys.executable, programs.parent], check=True
    )
    inherited = [one for one in os.get_exec_path() if one != str(Path(sys.executable).parent)]
    variables = os.environ | {
        "PATH": os.pathsep.join([str(programs), *inherited]),
        "VIRTUAL_ENV": str(programs.parent),
        "UV_TOOL_DIR": str(tmp_path / "tools"),
        "UV_TOOL_BIN_DIR": str(programs),
        "PYTHONPYCACHEPREFIX": str(clone.parent / "compiled"),
        "PIP_COMPILE": "0",
        "UV_PYTHON": str(programs / "python"),
        "UV_CONSTRAINT": str(clone / "locked.txt"),
    }

    def run(line, cwd=tmp_path, fails=False):
        ran = subprocess.run(
            line, shell=True, cwd=cwd, env=variables, capture_output=True, text=True
        )
        assert bool(ran.returncode) == fails, ran.stderr
        return ran.stderr if fails else ran.stdout

    return run


def readme_line(start):
    [line] = [
        line
        for block in blocks("README.md", "sh")
        for line in block.splitlines()
        if line.startswith(start)
    ]
    return line


def absent(shell, *modules):
    check = f"import importlib.util as u; print([m for m in {modules} if u.find_spec(m)])"
    return shell(f"python -c {shlex.quote(check)}") == "[]\n"


def run_example(shell, package, **replacements):
    [example] = blocks(f"packages/psc-{package}/README.md", "python")
    for old, new in replacements.items():
        example = example.replace(old, new)
    return shell(f"python -c {shlex.quote(example)}")


def decoders_of_a_small_study(shell, folder, model, corpus):
    (folder / "small.toml").write_text(STUDY.format(model=model, corpus=corpus))
    shell("psc run small.toml -o study")
    return set(query(folder / "study/results.duckdb", "FROM summary")["decoder"])


def test_wheels_run_a_study_and_take_a_plugin(shell, clone, tmp_path, llama, corpus):
    shell(readme_line("uv pip install --find-links"), cwd=clone)
    found = decoders_of_a_small_study(shell, tmp_path, llama, corpus)
    assert found == {"continuation", "map", "blank"}
    shell(f"uv pip install {clone}/examples/logit-lens pytest")
    shell(f"pytest -c /dev/null -p no:cacheprovider {clone}/examples/logit-lens/tests")
    assert "(psc-logit-lens)" in shell("psc plugins")
    shell("psc decode study/activations -d logit-lens -o lens.parquet")
    shell("psc eval lens.parquet -s rouge && psc report")
    assert "logit-lens" in (tmp_path / "report.html").read_text()


def test_a_tool_from_git_runs_a_study(shell, clone, tmp_path, llama, corpus):
    shell(f"URL={clone.as_uri()}; " + readme_line('uv tool install "'))
    found = decoders_of_a_small_study(shell, tmp_path, llama, corpus)
    assert found == {"continuation", "map", "blank"}
    error = shell("psc decode study/activations -d previous -o p.parquet --ray auto", fails=True)
    assert f"psc-capture[ray] @ git+{clone.as_uri()}@" in error


def test_core_alone_checks_a_plugin(shell, clone):
    shell(f"uv pip install {clone}/packages/psc-core {clone}/examples/logit-lens pytest")
    assert absent(shell, "psc_capture", "psc_cli", "torch")
    assert "1 passed" in shell(f"pytest -c /dev/null -p no:cacheprovider {clone}/examples")


def test_capture_alone(shell, clone, tmp_path, llama, corpus, store):
    shell(readme_line("uv pip install ./packages/psc-capture"), cwd=clone)
    assert absent(shell, "psc_maps", "psc_eval", "psc_cli")
    shutil.copy(corpus, tmp_path / "corpus.jsonl")
    write_jsonl(tmp_path / "prompts.jsonl", [{"prompt": "the tide"}])
    run_example(shell, "capture", **{"HuggingFaceTB/SmolLM2-135M-Instruct": llama})
    assert Store(tmp_path / "store").rows(["example"]) == store.rows(["example"])
    shell(readme_line("uv pip install './packages/psc-cli[capture]'"), cwd=clone)
    shell("psc decode store -d continuation -O max_new_tokens=4 -o p.parquet")
    shell(shell("psc eval p.parquet", fails=True).splitlines()[-1])  # The line that installs it.
    assert "continuation" in shell("psc eval p.parquet -s length")


def test_maps_alone(shell, clone, tmp_path, store):
    shell(f"uv pip install {clone}/packages/psc-maps")
    assert absent(shell, "psc_capture", "psc_eval", "psc_cli", "nnsight")
    shutil.copytree(store.path, tmp_path / "activations")
    run_example(shell, "maps", **{"inputs=": "autoencoder='nearest-paragraph', inputs="})
    assert load_map(tmp_path / "map.safetensors").header.model == store.model
    shell(f"uv pip install '{clone}/packages/psc-cli[maps]'")
    assert "validation_loss" in shell("psc map info map.safetensors")


def test_eval_alone_by_pip_and_without_torch(shell, clone, tmp_path):
    shell("uv pip install pip")
    shell(readme_line("pip install"), cwd=clone)
    assert absent(shell, "psc_capture", "psc_maps", "torch")
    row = {"example": 1, "decoder": "d", "text": "a tide", "reference": "a tide"}
    write_jsonl(tmp_path / "p.jsonl", [row])
    assert "rougeL" in run_example(shell, "eval", **{"cheat-5.parquet": "p.jsonl"})
    shell("psc eval p.jsonl --db other.duckdb && psc report --db other.duckdb")
    assert query(tmp_path / "other.duckdb", "FROM summary WHERE metric = 'rougeL'")["mean"][0] == 1
    assert "psc-eval[models]" in shell("psc eval p.jsonl -s cosine", fails=True).splitlines()[-1]
