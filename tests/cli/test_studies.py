import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from markupsafe import escape

from psc_cli.study.built_in_prompts import built_in_prompts
from psc_cli.study.file import load_runs, presets
from psc_eval import query
from support import tiny
from support.tables import rows_of

pytestmark = pytest.mark.usefixtures("few_seeds")
SMALL = """
base = "quick"
model = '{model}'
corpus = '{corpus}'
[fit]
autoencoder = "hashed"
[decode]
limit = 8
[sampling]
max_new_tokens = 4
[eval]
scorers = ["bleu", "length"]
"""


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("[!.]*") if path.is_file()}


def test_a_study_runs_whole_and_a_second_run_redoes_only_what_is_missing(psc, llama, corpus):
    Path("small.toml").write_text(SMALL.format(model=llama, corpus=corpus))
    first = psc("run", "small.toml").out
    folder = Path("runs/small")
    decoders = set(query(folder / "results.duckdb", "FROM summary")["decoder"])
    assert decoders == set(load_runs("quick", {})[""].decoders)
    assert first.startswith("Do the activations tell more than the text?")
    assert first.endswith("The report is runs/small/report.html\n")
    assert len(first.splitlines()) < 40
    page = (folder / "report.html").read_text()
    assert all(f"<code>{name}</code>" in page for name in decoders)
    for line in psc("run", "small.toml", "--dry-run").out.splitlines()[:-1]:
        assert escape(line.split("  # ")[0].split("B  ", 1)[1]) in page
    before = stamps(folder)
    (folder / "predictions/blank.parquet").unlink()
    assert psc("run", "small.toml").out == first
    changed = {path.name for path, stamp in stamps(folder).items() if stamp != before[path]}
    assert changed == {"blank.parquet", "results.duckdb", "report.html"}


RUNS = """
model = '{model}'
corpus = '{corpus}'
sampling.max_new_tokens = 4
eval.scorers = ["bleu"]
decoders = {{ continuation = {{}}, previous = {{}} }}
[runs]
cold = {{}}
hot = {{ sampling.temperature = 5 }}
other = {{ model = '{other}' }}
"""


def test_runs_with_the_same_store_share_it_and_all_runs_are_compared(psc, llama, corpus):
    other = tiny.save_model(Path("wide").resolve(), intermediate_size=96)
    Path("s.toml").write_text(RUNS.format(model=llama, corpus=corpus, other=other))
    assert "Did you mean 'hot'" in psc("run", "s.toml", "--only", "hott", fails=True).err
    psc("run", "s.toml", "--only", "hot")
    assert list(query("runs/s/results.duckdb", "FROM runs")["run"]) == ["hot"]
    ran = psc("run", "s.toml")
    assert "How do the runs differ?" in ran.out
    assert "other: Store its activations" in ran.err
    assert {path.parent.name for path in Path("runs/s").glob("*/activations")} == {"cold", "other"}
    sizes = dict(query("runs/s/results.duckdb", "SELECT run, parameters FROM runs").values)
    assert sizes["other"] == sum(one.numel() for one in tiny.plain(other)[0].parameters())
    sql = "SELECT other_run, difference FROM run_comparisons WHERE (run, decoder) = (?, 'previous')"
    assert dict(query("runs/s/results.duckdb", sql, ["hot"]).values) == {"cold": 0, "other": 0}
    assert "Nothing has changed" in psc("run", "s.toml").err
    psc("run", "s.toml", "--only", "hot", "--redo", "capture")
    assert set(query("runs/s/results.duckdb", "FROM runs")["run"]) == {"hot", "other"}
    Path("s.toml").write_text(Path("s.toml").read_text().replace("hot =", "# hot ="))
    assert "Taking out of the run 'hot'" in psc("run", "s.toml", "--only", "other").err
    assert set(query("runs/s/results.duckdb", "FROM runs")["run"]) == {"other"}


def test_a_terminal_shows_the_checklist_and_no_output_of_libraries(tmp_path, llama, corpus):
    study = f"model = '{llama}'\ncorpus = '{corpus}'\neval.scorers = ['bleu']\n"
    (tmp_path / "s.toml").write_text(study + "decoders = { blank = {}, previous = {} }")
    ours, theirs = pty.openpty()
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("HF_HUB_D", "TRANSFORMERS"))}
    command = [sys.executable, "-m", "psc_cli", "run", "s.toml"]
    screen = {"stdout": theirs, "stderr": theirs, "env": plain | {"TERM": "xterm"}}
    with subprocess.Popen(command, cwd=tmp_path, **screen) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # That is how a terminal ends.
            while more := os.read(ours, 4096):
                shown += more
    text = re.sub(r"\x1b\[[\d;?]*\w", "", shown.decode())
    assert process.returncode == 0, text
    assert text.index("\u00b7 Write the report") < text.index("\u2713 Store its activations")
    assert "\u2713 Guess what follows, with 2 decoders" in text
    assert not re.search("Loading weights|it/s|Warning|psc decode", text)
    assert text.rstrip().endswith("runs/s/report.html")


def test_a_study_starts_from_prompts_beside_its_file(psc, llama):
    Path("mine").mkdir()
    Path("mine/p.txt").write_text("the tide\nthe fog\n")
    study = (
        f"model = '{llama}'\nprompts = 'p.txt'\ngenerate.max_new_tokens = 9\ndecoders.blank = {{}}"
    )
    Path("mine/s.toml").write_text("\ufeff" + study, encoding="utf-8")
    # A random model never ends a paragraph, so there the study has to stop.
    assert "no whole paragraph" in psc("run", "mine/s.toml", "-o", "out", fails=True).err
    assert [row["prompt"] for row in rows_of("out/corpus.jsonl")] == ["the tide", "the fog"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("modle = 'x'", "Did you mean 'model'"),
        ("generate.limt = 3", "Did you mean 'limit'"),
        ("generate.limit = 'few'", "'few' is not a valid integer"),
        ("sampling.temprature = 1", "Did you mean 'temperature'"),
        ("decoders.map = { map = 'mpa' }", "Did you mean 'map'"),
        ("decoders.'../x' = {}", "names a file"),
        ("eval.scorers = ['cosin']", "Did you mean 'cosine'"),
        ("fit.autoencoder = 'nearest'", "Unknown autoencoder"),
        ("seed = ", "is not TOML"),
        ("runs.a.generate.limt = 3", "Did you mean 'limit'"),
        ("runs.a.seed = 'x'", "in the run a: seed"),
        ("runs.a.model = 'x'", "has its own model"),
        ("runs.'a/b' = {}", "names a file"),
    ],
)
def test_a_mistake_in_a_study_is_found_before_anything_runs(psc, llama, text, message):
    Path("s.toml").write_text(f"base = 'quick'\n{text}")
    assert message in psc("run", "s.toml", "-m", llama, fails=True).err
    assert not Path("runs/s/corpus.jsonl").exists()


@pytest.mark.parametrize("preset", presets())
def test_every_preset_has_the_controls_and_a_dry_run_that_writes_nothing(psc, llama, preset):
    _, plan, notes = psc("run", preset, "--dry-run", *["-m", llama] * (preset != "scale"))
    assert re.search(r"The opponents .* take about [\d.]+ [kMG]B", notes)
    controls = "-d previous", "--shuffle across", "psc contest"
    controls += ("--peer",) if preset == "long" else ("--inputs context", "--inputs both")
    controls += ("--shuffle within",) * (preset != "scale")
    # A forecast brings its own.
    for control in controls if "psc decode" in plan else ["psc forecast"]:
        assert control in plan
    assert re.search(r"[\d.]+ [kMG]B  psc capture", plan)
    assert not list(Path().iterdir())


def test_the_help_names_every_preset(psc):
    words = re.findall(r"\w+", psc("run", "--help").out)
    assert set(presets()) <= set(words)


def test_a_dry_run_gives_the_stores_size(psc, llama, corpus, store):
    size = re.search(
        r"([\d.]+) kB  psc capture", psc("run", "--dry-run", "-m", llama, "--corpus", corpus).out
    )[1]
    assert 1 < 1000 * float(size) / sum(file.stat().st_size for file in store.path.glob("0*")) < 1.5


def test_the_built_in_prompts_are_distinct_and_enough_for_the_laptop_preset():
    prompts = built_in_prompts()
    assert (
        len({row["prompt"] for row in prompts})
        == len({row["id"] for row in prompts})
        == len(prompts)
    )
    assert len(prompts) >= load_runs("laptop", {})[""].generate["limit"] >= 1500
