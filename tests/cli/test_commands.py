import subprocess
import sys

import pytest

from support.tables import write_jsonl


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("generate absent.jsonl -m {model} -o c.jsonl", "absent.jsonl does not exist"),
        (
            "generate p.jsonl --column ask -m {model} -o c.jsonl",
            "needs the column 'ask', but has: prompt",
        ),
        ("generate p.jsonl -m {model} -o c.csv", "must end in .jsonl"),
        ("generate p.jsonl -m /no/such/model -o c.jsonl", "Could not load /no/such/model"),
        ("generate p.jsonl -m . -o c.jsonl", "Could not load ."),
        ("generate p.jsonl -m {model} -o c.jsonl --shard 3/2", "There is no shard 3/2"),
        ("generate p.jsonl -m {model} -o c.jsonl --device abacus", "abacus"),
        ("generate p.jsonl -o c.jsonl", "Missing option '-m'"),
        ("capture p.jsonl -m {model} -o store", "needs the columns 'prompt', 'completion'"),
        ("capture {corpus} -m {model} -o store --layers 2-9", "has layers 0-2"),
        ("decode absent -d blank -o o.jsonl", "absent does not exist"),
        ("decode {store} -d continuaton -o o.jsonl", "Did you mean 'continuation'"),
        ("decode {store} -d cheat -O k=many -o o.jsonl", "k=many"),
        ("decode {store} -d map -o o.jsonl", "-O checkpoint="),
        ("decode {store} -d blank --samples 99999 -o o.jsonl", "from 1 to 10,000"),
        ("map fit {store} -o m.safetensors --autoencoder sonnar", "Did you mean 'sonar'"),
        ("map info p.jsonl", "not a map"),
        ("eval p.jsonl", "needs the columns 'example', 'decoder', 'text', 'reference'"),
        ("sql SELECT", "results.duckdb does not exist"),
        ("sql SELECT --db p.jsonl", "p.jsonl"),
        ("run quik", "Did you mean 'quick'"),
        ("run post", "needs your text"),
        ("capturr", "Did you mean 'capture'"),
    ],
)
def test_a_mistaken_command_gets_an_error_of_two_lines_at_most(
    psc, tmp_path, llama, corpus, store, command, message
):
    write_jsonl(tmp_path / "p.jsonl", [{"prompt": "tide"}])
    result = psc(*command.format(model=llama, corpus=corpus, store=store.path).split(), fails=True)
    assert message in result.err
    assert result.err.startswith("Error: ")
    assert len(result.err.splitlines()) <= 2
    assert not result.out


def test_plugins_lists_every_kind(psc):
    shown = psc("plugins").out
    assert all(
        f"\n  {name} " in shown for name in ("capture", "cheat", "sonar", "rubric", "nnsight")
    )


@pytest.mark.parametrize(
    "words", ["--help", "plugins", "capture --help", "eval --help", "probe layers --help"]
)
def test_help_imports_nothing_heavy(words):
    command = [sys.executable, "-X", "importtime", "-m", "psc_cli", *words.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "numpy", "duckdb", "pydantic"}


def test_a_flag_of_psc_does_not_turn_on_nnsights_debug_mode():
    imports = "import psc_capture.backends.nnsight_model, nnsight"
    check = f"{imports}; assert not nnsight.CONFIG.APP.DEBUG"
    assert subprocess.run([sys.executable, "-c", check, "-v"]).returncode == 0


FIT_MAP = "map fit STORE -o m.safetensors"
FIT_ORACLE = "fit STORE -d oracle -o o.safetensors -O"


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        (f"{FIT_ORACLE} rank=1000000", "1024"),
        (f"{FIT_ORACLE} vectors=1000000", "64"),
        (f"{FIT_ORACLE} epochs=1000000", "10000"),
        (f"{FIT_MAP} --hidden 1000000", "65536"),
        (f"{FIT_MAP} --autoencoder keyword-writer -O beams=1000000", "64"),
        (f"{FIT_MAP} --limit {10**30}", "1000000000"),
        ("probe horizon STORE -o h --ahead 1000000", "100"),
    ],
)
def test_a_size_beyond_its_limit_is_refused_before_the_store_is_opened(psc, command, limit):
    assert psc(*command.split(), fails=True).err.rstrip().endswith(f" {limit}.")
