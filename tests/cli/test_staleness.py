"""An old result is never kept, or shown, as if it were current."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from psc_capture.model.files import ModelFiles
from psc_core import Decoder, Score, Scorer, hookimpl, plugins
from psc_core.model.loading import unload_model
from psc_eval import query
from support import tiny
from support.tables import rows_of, write_jsonl


class Recites(Decoder):
    def __init__(self, subject, checkpoint: str):
        self.text = "".join(file.read_text() for file in Path().glob(f"{checkpoint}/**/*.txt"))

    def decode(self, batch):
        return [self.text] * len(batch)


class Scaled(Scorer):
    def __init__(self, factor: str):
        self.factor = Path(factor).read_text()

    def score(self, texts, references):
        if self.factor == "stop":
            raise KeyboardInterrupt
        return [Score({"scaled": len(text) * float(self.factor)}) for text in texts]


class Plugin:
    @hookimpl
    def register_decoders(self, register):
        register("recites", "For tests.", Recites)

    @hookimpl
    def register_scorers(self, register):
        register("scaled", "For tests.", Scaled)


plugins().add("staleness tests", Plugin())


def test_a_checkpoint_counts_by_its_content_even_if_it_is_a_folder_named_by_a_string(psc, planted):
    Path("w").mkdir()
    words = "decode", planted.path, "-d", "recites", "-O", "checkpoint=w", "-o", "p.jsonl"
    for text, fails in (("one", False), ("one", False), ("two", True)):
        Path("w/a.txt").write_text(text)
        assert ("files checkpoint was" in psc(*words, fails=fails).err) == fails


def guesses(name, text):
    row = {"example": "1", "decoder": name, "text": text, "reference": "r"}
    return write_jsonl(Path(f"{name}.jsonl"), [row])


def test_a_scorers_changed_file_changes_every_score_of_the_run(psc):
    Path("f").write_text("1")
    psc("eval", guesses("a", "x"), guesses("b", "xx"), "-s", "scaled", "-O", "factor=f")
    Path("f").write_text("3")
    psc("eval", "a.jsonl", "-s", "scaled", "-O", "factor=f")
    assert list(query("results.duckdb", "FROM summary ORDER BY decoder")["mean"]) == [3, 6]


def test_an_interrupted_evaluation_leaves_no_old_summary(psc):
    words = "-s", "scaled", "-O", "factor=f", "--replace"
    Path("f").write_text("1")
    psc("eval", guesses("a", "x"), *words)
    Path("f").write_text("stop")
    psc("eval", guesses("a", "xxx"), *words, fails=True)
    assert query("results.duckdb", "FROM summary").empty
    assert "has not finished" in psc("sql", "FROM summary").err
    psc("report")
    assert "has not finished" in Path("report.html").read_text()
    Path("f").write_text("1")
    psc("eval", "a.jsonl", *words)
    assert list(query("results.duckdb", "FROM summary")["mean"]) == [3]


def test_a_resume_in_which_auto_means_another_precision_is_refused(psc, store, monkeypatch):
    words = (
        "decode",
        store.path,
        "-d",
        "blank",
        "-O",
        "max_new_tokens=2",
        "-o",
        "p.jsonl",
        "--part-size",
        4,
    )
    psc(*words, "--shard", "0/2")
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(ModelFiles, "dtype", "bfloat16")
        unload_model()
        assert "dtype was float32, now bfloat16" in psc(*words, fails=True).err
    unload_model()
    psc(*words, "--dtype", "float32")
    assert len(rows_of("p.jsonl")) == len(store.rows(split="test"))


def test_one_changed_weight_or_a_changed_template_is_another_model(psc, corpus):
    folder = Path(tiny.save_model(Path("m"), intermediate_size=8192))
    words = "capture", corpus, "-m", folder, "-o", "s"
    psc(*words)
    template = (folder / "chat_template.jinja").read_text()
    (folder / "chat_template.jinja").write_text(template.replace("brief", "short"))
    assert "model_files was" in psc(*words, fails=True).err
    weights = load_file(folder / "model.safetensors")
    weights["model.layers.1.mlp.up_proj.weight"][77, 3] = 0
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    assert "mean nothing" in psc("decode", "s", "-d", "blank", "-o", "p.jsonl", fails=True).err


@pytest.mark.parametrize("inputs", ["activations", "both"])
def test_deleted_losses_are_written_again(psc, planted, inputs):
    words = (
        "map",
        "fit",
        planted.path,
        "-o",
        "m.safetensors",
        "--autoencoder",
        "hashed",
        "--inputs",
        inputs,
    )
    psc(*words)
    before, stamp = rows_of("m.losses.parquet"), Path("m.safetensors").stat().st_mtime_ns
    Path("m.losses.parquet").unlink()
    psc(*words)
    assert [pytest.approx(row, abs=1e-5) for row in before] == rows_of("m.losses.parquet")
    assert Path("m.safetensors").stat().st_mtime_ns == stamp


STUDY = """
model = '{model}'
corpus = 'c.jsonl'
maps.ridge = {{ autoencoder = "hashed", penalty = {penalty} }}
decoders = {{ previous = {{}}, mapped = {{ decoder = "map", map = "ridge" }} }}
eval.scorers = ["length"]
contest = false
"""


def test_a_dry_run_says_what_is_current_and_redo_remakes_only_the_dependents(psc, llama, corpus):
    def status(*more):
        return re.findall(r"  # (.*)", psc("run", "s.toml", "-o", "out", "--dry-run", *more).out)

    def stamps():
        return {file.name: file.stat().st_mtime_ns for file in Path("out").glob("*/*.*")}

    shutil.copy(corpus, "c.jsonl")
    Path("s.toml").write_text(STUDY.format(model=llama, penalty=1))
    assert status() == ["to do: it has not been run"] * 6
    psc("run", "s.toml", "-o", "out")
    assert status() == ["current"] * 6
    Path("s.toml").write_text(STUDY.format(model=llama, penalty=500))
    found, before = status(), stamps()
    assert [one == "current" for one in found] == [True, True, False, False, False, False]
    assert "penalty was 1.0, now 500.0" in found[2]
    assert "depends on out/maps/ridge.safetensors" in found[3]
    assert "--redo" in psc("run", "s.toml", "-o", "out", fails=True).err
    assert status("--redo", "ridge").count("to do: --redo") == 4
    assert stamps() == before
    psc("run", "s.toml", "-o", "out", "--redo", "ridge")
    changed = {name for name, stamp in stamps().items() if stamp != before[name]}
    assert changed == {"ridge.safetensors", "ridge.losses.parquet", "mapped.parquet"}
    assert status() == ["current"] * 6

    write_jsonl(Path("c.jsonl"), rows_of(corpus)[:-1])
    assert "corpus was" in status()[0]
    assert (
        "Did you mean 'capture'"
        in psc("run", "s.toml", "-o", "out", "--redo", "captur", fails=True).err
    )
    psc("run", "s.toml", "-o", "out", "--redo", "capture")
    assert status() == ["current"] * 6
    assert len(rows_of("c.jsonl")) == 39


def test_a_finished_study_loads_no_model_until_something_changes(psc, corpus):
    folder = Path(tiny.save_model(Path("m")))
    shutil.copy(corpus, "c.jsonl")
    Path("s.toml").write_text(
        "model = 'm'\ncorpus = 'c.jsonl'\ndecode.limit = 2\nsampling.max_new_tokens = 2\n"
        "eval.scorers = ['bleu']\ndecoders.blank = {}"
    )

    def short_cut(*flags, fails=False):
        return "Nothing has changed" in psc("run", "s.toml", *flags, fails=fails).err

    printed = psc("run", "s.toml").out
    script = "import sys, psc_cli; psc_cli.run_study('s.toml'); assert 'torch' not in sys.modules"
    again = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (again.returncode, again.stdout.split()) == (0, printed.split()), again.stderr
    for change in (
        Path("runs/s/report.html").unlink,
        Path("runs/s/activations/000000.safetensors").unlink,
        lambda: Path("runs/s/finished.json").write_text("[1"),
        lambda: Path("s.toml").write_text(Path("s.toml").read_text().replace("bleu", "rouge")),
    ):
        change()
        assert [short_cut(), short_cut()] == [False, True]
    assert not short_cut("--redo", "report")
    for file in (Path("c.jsonl"), folder / "chat_template.jinja"):
        assert short_cut()
        text = file.read_text()
        file.write_text(text.replace("tide", "tied").replace("brief", "short"))
        assert not short_cut(fails=True)
        file.write_text(text)
        assert not short_cut()
