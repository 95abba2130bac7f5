"""A finished study mends its damaged outputs, and drops what is taken out of it."""

import re
import shutil
from pathlib import Path

import pytest

from psc_cli import run_study
from psc_cli.runner.history import History
from psc_cli.runner.step import Step
from psc_eval import evaluate, query
from support.tables import rows_of, write_jsonl

pytestmark = pytest.mark.usefixtures("few_seeds")
STUDY = """model = '{model}'
corpus = '{corpus}'
capture.held_out = 0.2
contest.encoder = '{encoder}'
eval.scorers = ['length', 'bleu']
maps.ridge.autoencoder = 'hashed'
maps.spare = {{ autoencoder = 'hashed', parts = 'mlp' }}
decoders.mapped = {{ decoder = 'map', map = 'ridge' }}
decoders.dropped.decoder = 'previous'
stages.forecast = {{ target = 'remaining', no_context = true, steer = 2, max_new_tokens = 2 }}
"""
DB = "out/results.duckdb"
DAMAGE = {
    "cut": lambda content: content[: len(content) // 2],
    "emptied": lambda content: b"",
    "zeroed": lambda content: bytes(len(content)),
}


@pytest.fixture(scope="module")
def original(tmp_path_factory, llama, encoder, corpus):
    folder = tmp_path_factory.mktemp("finished")
    (folder / "s.toml").write_text(STUDY.format(model=llama, encoder=encoder, corpus=corpus))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run_study("s.toml", "out")
    return folder


@pytest.fixture
def run(psc, original):
    shutil.copytree(original, ".", dirs_exist_ok=True)
    return lambda *flags: psc("run", "s.toml", "-o", "out", *flags)


def pending(run):
    return re.findall(r"# to do: (.*)", run("--dry-run").out)


def results():
    means = query(DB, "SELECT decoder, metric, mean FROM summary ORDER BY ALL")
    forecasts = query("out/forecast/results.duckdb", "FROM forecasts ORDER BY ALL")
    return means.round(4).to_csv(), forecasts.round(4).to_csv()


def edit(old, new=""):
    text, count = re.subn(old, new, Path("s.toml").read_text())
    assert count
    Path("s.toml").write_text(text)


def test_a_dry_run_finds_any_damaged_output(run):
    assert pending(run) == []
    caches = {"embeddings", "opponents"}
    files = [path for path in Path("out").rglob("*.*") if caches.isdisjoint(path.parts)]
    outputs = [path for path in files if path.name not in ("finished.json", "psc-commands.txt")]
    assert len(outputs) > 15
    for number, path in enumerate(sorted(outputs)):
        content = path.read_bytes()
        path.write_bytes(list(DAMAGE.values())[number % 3](content))
        assert pending(run), path
        path.write_bytes(content)
        for page in Path("out").rglob("report.html"):
            page.touch()
    assert pending(run) == []


@pytest.mark.parametrize(
    ("damage", "patterns"),
    [
        ("cut", ["**/*.parquet", "**/*.duckdb", "**/*.html", "activations/*.safetensors"]),
        ("zeroed", ["**/*.*"]),
    ],
)
def test_damaged_outputs_are_made_again(run, damage, patterns):
    expected = results()
    for path in {path for pattern in patterns for path in Path("out").glob(pattern)}:
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    run()
    assert results() == expected
    assert pending(run) == []


def test_what_is_taken_out_leaves_the_results_and_what_was_added_by_hand_stays(run):
    rows = [row | {"decoder": "mine"} for row in rows_of("out/predictions/dropped.parquet")]
    evaluate(write_jsonl(Path("mine.jsonl"), rows), DB, scorers=["repetition"])
    for line in ("decoders.dropped.*", "maps.spare.*", ", 'bleu'", ", steer = 2.*= 2"):
        edit(line)
    assert "it still holds dropped, spare.losses, bleu" in pending(run)
    printed = run().out
    views = query(DB, "SELECT view_name FROM duckdb_views() WHERE NOT internal")["view_name"]
    texts = [query(DB, f"FROM {view}").to_csv() for view in views]
    page = re.sub(r"data:[^\"]+", "", Path("out/report.html").read_text())
    for text in (printed, page, *texts):
        assert not re.search(r"\b(dropped|spare|bleu)\b", text)
    assert set(query(DB, "FROM summary")["decoder"]) == {"mapped", "mine"}
    assert query("out/forecast/results.duckdb", "FROM steering").empty
    assert pending(run) == []


def test_a_study_that_has_lost_all_its_decoders_keeps_no_report_of_them(run):
    edit("\n(decoders|maps|contest).*")
    assert "mapped" not in run().out
    assert query(DB, "FROM runs").empty
    assert not Path("out/report.html").exists()


def test_a_deleted_map_takes_its_guesses_with_it(run):
    edit("\nstages.*")
    Path("out/maps/ridge.safetensors").unlink()
    ran = run()
    assert "the fit behind out/predictions/mapped.parquet is gone" in ran.err
    assert "remaining" not in ran.out


def test_only_the_run_that_has_lost_its_steering_starts_its_forecast_again(tmp_path):
    def forecasts(**steer_by_run):
        return [
            Step.of("forecast", store="s", target="last", output=tmp_path / run / "f", steer=steer)
            for run, steer in steer_by_run.items()
        ]

    History(tmp_path).update(forecasts(a=2, b=0, c=2), [])
    leftovers = History(tmp_path).leftovers(forecasts(a=2, b=0, c=0), supersedes=True)
    assert [leftover.output for leftover in leftovers] == [tmp_path / "c" / "f"]
