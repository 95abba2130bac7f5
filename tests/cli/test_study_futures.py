"""A study's stages read the rollouts that another of its stages draws."""

import re
from pathlib import Path

import pytest

from psc_cli.study.built_in_prompts import built_in_prompts
from psc_eval import query

STUDY = """
model = '{model}'
corpus = '{corpus}'
contest = false
decoders.previous = {{ split = "all" }}
eval = {{ scorers = ["bleu"], futures = "units" }}

[stages]
forecast = {{ futures = "rollouts", no_context = true, no_weights = true, against = "none" }}
rollouts = {{ stage = "resample", outcome = "matches:e.*e", samples = 2, max_new_tokens = 4 }}
units = {{ stage = "resample", outcome = "next", samples = 2, max_new_tokens = 4 }}
"""


@pytest.fixture
def study(psc, llama, corpus):
    path = Path("elsewhere/s.toml")
    path.parent.mkdir()
    path.write_text(STUDY.format(model=llama, corpus=corpus))
    return path


def test_rollouts_are_drawn_before_the_stages_that_name_them(psc, study):
    plan = psc("run", study, "--dry-run").out
    stages = re.findall(r"psc (\w+)", plan)
    assert stages == ["capture", "resample", "resample", "decode", "eval", "forecast", "report"]
    assert re.search(r"psc eval .*--futures runs/s/units", plan)
    assert re.search(r"psc forecast .*--futures runs/s/rollouts", plan)


def test_futures_that_name_no_stage_are_a_path_from_the_studys_file(psc, study):
    study.write_text(study.read_text().replace('futures = "units"', 'futures = "mine"'))
    assert re.search(r"--futures \S*elsewhere/mine", psc("run", study, "--dry-run").out)


def test_futures_cannot_name_a_stage_that_draws_no_rollouts(psc, study):
    study.write_text(study.read_text().replace('futures = "units"', 'futures = "forecast"'))
    assert "must name a stage `resample`" in psc("run", study, fails=True).err


def test_a_study_takes_more_rollouts_later_and_keeps_those_that_it_has(psc, llama, corpus):
    study = f"model = '{llama}'\ncorpus = '{corpus}'\n[stages.resample]\n"
    study += "outcome = 'matches:e'\nlimit = 2\nmax_new_tokens = 4\n"
    drawn = []
    for samples in (2, 3):
        Path("s.toml").write_text(f"{study}samples = {samples}")
        psc("run", "s.toml")
        sql = "SELECT example, sample, text FROM rollouts ORDER BY sample, example"
        drawn.append(query("runs/s/resample/results.duckdb", sql).values.tolist())
    assert len(drawn[1]) == 1.5 * len(drawn[0])
    assert drawn[1][: len(drawn[0])] == drawn[0]


@pytest.mark.parametrize(
    ("template", "solve"),
    [
        ("changes", lambda start, found, lost, given: start + found - lost - given),
        ("boxes", lambda boxes, each, given, found: boxes * each - given + found),
        ("together", lambda start, more: start + start + more),
        ("chain", lambda start, fewer: start + start - fewer),
        ("shopping", lambda money, count, price, bag: money - count * price - bag),
    ],
)
def test_a_word_problems_answer_follows_from_the_numbers_in_its_text(template, solve):
    problems = built_in_prompts("built-in-word-problems")
    of_template = [problem for problem in problems if problem["template"] == template]
    assert len(of_template) > 250
    for problem in of_template:
        numbers = re.findall(r"\d+", problem["messages"][-1]["content"])
        assert problem["answer"] == solve(*map(int, numbers)) >= 0
