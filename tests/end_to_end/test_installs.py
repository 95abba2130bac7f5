"""The README's ways to install, into an environment outside the checkout.

torch is installed once. The tests that need it start from an environment that has nothing else.
"""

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
GUESS = {"example": 1, "decoder": "d", "text": "a tide", "reference": "a tide"}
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


class Shell:
    """Runs lines as a user would, in an activated environment that starts empty."""

    def __init__(self, environment, clone, cwd):
        subprocess.run(["uv", "venv", "-q", "-p", sys.executable, environment], check=True)
        programs = environment / "bin"
        our_programs = str(Path(sys.executable).parent)
        inherited = [folder for folder in os.get_exec_path() if folder != our_programs]
        self.cwd = cwd
        self.variables = os.environ | {
            "PATH": os.pathsep.join([str(programs), *inherited]),
            "VIRTUAL_ENV": str(environment),
            "UV_TOOL_DIR": str(environment / "tools"),
            "UV_TOOL_BIN_DIR": str(programs),
            "UV_PYTHON": str(programs / "python"),
            "UV_CONSTRAINT": str(clone / "locked.txt"),
            "PIP_COMPILE": "0",
            "PYTHONPATH": "",
            # Each library is compiled once, although it is removed and installed again.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(clone.parent / "compiled"),
        }

    def __call__(self, line, cwd=None, fails=False):
        """Return what the line prints. It must succeed unless `fails`."""
        process = subprocess.run(
            line,
            shell=True,
            cwd=cwd or self.cwd,
            env=self.variables,
            capture_output=True,
            text=True,
        )
        assert bool(process.returncode) == fails, process.stderr
        return process.stderr if fails else process.stdout


@pytest.fixture
def shell(tmp_path_factory, tmp_path, clone):
    return Shell(tmp_path_factory.mktemp("install") / "environment", clone, tmp_path)


@pytest.fixture(scope="module")
def shared_shell(clone):
    return Shell(clone.parent / "with-torch", clone, clone.parent)


@pytest.fixture
def torch_shell(shared_shell, tmp_path):
    shared_shell.cwd = tmp_path
    shared_shell("uv pip install --exact torch")
    return shared_shell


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


def test_wheels_run_a_study_and_take_a_plugin(torch_shell, clone, tmp_path, llama, corpus):
    torch_shell(readme_line("uv pip install --find-links"), cwd=clone)
    (tmp_path / "small.toml").write_text(STUDY.format(model=llama, corpus=corpus))
    torch_shell("psc run small.toml -o study")
    summary = query(tmp_path / "study/results.duckdb", "FROM summary")
    assert set(summary["decoder"]) == {"continuation", "map", "blank"}
    torch_shell(f"uv pip install {clone}/examples/logit-lens pytest")
    torch_shell(f"pytest -c /dev/null -p no:cacheprovider {clone}/examples/logit-lens/tests")
    assert "(psc-logit-lens)" in torch_shell("psc plugins")
    torch_shell("psc decode study/activations -d logit-lens -o lens.parquet")
    torch_shell("psc eval lens.parquet -s rouge && psc report")
    assert "logit-lens" in (tmp_path / "report.html").read_text()


def test_a_tool_from_git_scores_guesses_and_says_how_to_get_the_rest(shell, clone, tmp_path):
    line = f"URL={clone.as_uri()}; " + readme_line('uv tool install "')
    plan = shell(line.replace("uv tool install", "uv pip install --dry-run") + " 2>&1")
    for package in ("core", "capture", "maps", "eval", "cli"):
        assert f"psc-{package} @ git+{clone.as_uri()}" in plan
    shell(line.replace("[all]", "[eval]"))
    write_jsonl(tmp_path / "p.jsonl", [GUESS])
    assert "length" in shell("psc eval p.jsonl -s length")
    error = shell("psc eval p.jsonl -s cosine", fails=True)
    assert f"psc-eval[models] @ git+{clone.as_uri()}@" in error


def test_core_alone_checks_a_plugin(shell, clone):
    shell(f"uv pip install {clone}/packages/psc-core {clone}/examples/logit-lens pytest")
    assert absent(shell, "psc_capture", "psc_cli", "torch")
    assert "1 passed" in shell(f"pytest -c /dev/null -p no:cacheprovider {clone}/examples")


def test_capture_alone_writes_a_store_and_says_how_to_get_eval(
    torch_shell, clone, tmp_path, llama, corpus, store
):
    torch_shell(readme_line("uv pip install ./packages/psc-capture"), cwd=clone)
    assert absent(torch_shell, "psc_maps", "psc_eval", "psc_cli")
    shutil.copy(corpus, tmp_path / "corpus.jsonl")
    write_jsonl(tmp_path / "prompts.jsonl", [{"prompt": "the tide"}])
    run_example(torch_shell, "capture", **{"HuggingFaceTB/SmolLM2-135M-Instruct": llama})
    assert Store(tmp_path / "store").rows(["example"]) == store.rows(["example"])
    torch_shell(readme_line("uv pip install './packages/psc-cli[capture]'"), cwd=clone)
    torch_shell("psc decode store -d continuation -O max_new_tokens=4 -o p.parquet")
    torch_shell(
        torch_shell("psc eval p.parquet", fails=True).splitlines()[-1]
    )  # The line that installs it.
    assert "continuation" in torch_shell("psc eval p.parquet -s length")


def test_maps_alone_fits_a_map(torch_shell, clone, tmp_path, store):
    torch_shell(f"uv pip install {clone}/packages/psc-maps")
    assert absent(torch_shell, "psc_capture", "psc_eval", "psc_cli", "nnsight")
    shutil.copytree(store.path, tmp_path / "activations")
    run_example(torch_shell, "maps", **{"inputs=": "autoencoder='nearest-paragraph', inputs="})
    assert load_map(tmp_path / "map.safetensors").header.model == store.model
    torch_shell(f"uv pip install '{clone}/packages/psc-cli[maps]'")
    assert "validation_loss" in torch_shell("psc map info map.safetensors")


def test_eval_alone_installs_by_pip_and_scores_without_torch(shell, clone, tmp_path):
    shell("uv pip install pip")
    shell(readme_line("pip install"), cwd=clone)
    assert absent(shell, "psc_capture", "psc_maps", "torch")
    write_jsonl(tmp_path / "p.jsonl", [GUESS])
    assert "rougeL" in run_example(shell, "eval", **{"cheat-5.parquet": "p.jsonl"})
    shell("psc eval p.jsonl --db other.duckdb && psc report --db other.duckdb")
    assert query(tmp_path / "other.duckdb", "FROM summary WHERE metric = 'rougeL'")["mean"][0] == 1
    assert "psc-eval[models]" in shell("psc eval p.jsonl -s cosine", fails=True).splitlines()[-1]
    assert "psc-eval[serve]" in shell("psc serve", fails=True).splitlines()[-1]
