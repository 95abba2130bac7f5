"""A forecast of futures, from made-up tables to the views, the words and the figures."""

import numpy as np
import pytest

from psc_eval import Results, evaluate, query, write_report
from psc_eval.database.connection import writing
from psc_eval.findings.run_results import RunResults
from psc_eval.report.chapters.forecast import ForecastChapter
from support.forecast_tables import readers
from support.simulated_futures import Simulated, two_classes, wandering


@pytest.fixture
def generator():
    return np.random.default_rng(0)


@pytest.fixture
def simulated(generator):
    return Simulated.draw(generator, wandering(generator, 80, 8), first=6, more=10)


def hedged(chances, trust):
    return two_classes(0.5 + trust * (chances - 0.5))


def said(db):
    return " ".join(repr(Results(db)).split())


@pytest.mark.figures
def test_the_report_says_what_a_forecast_of_futures_knows_is_worth_and_buys(
    tmp_path, db, generator, simulated
):
    chances = simulated.chances
    outputs = readers(hedged(chances, 0.6), hedged(chances[::-1], 0.1))
    outputs |= {"forced": two_classes(chances), "entropy": hedged(chances, 0)}
    evaluate(simulated.write(tmp_path, outputs, simulated.forced(generator)), db)

    findings = query(db, "FROM findings")
    assert set(zip(findings["verdict"], findings["metric"], strict=True)) == {
        ("yes", "brier_skill")
    }
    assert findings["detectable"].notna().all()
    [best] = query(db, "FROM forecast_ceiling WHERE part IS NULL AND metric = 'brier'")["value"]
    assert best == pytest.approx(np.mean(chances * (1 - chances)), abs=0.01)
    worth = query(db, "FROM forecast_worth").set_index("reader")
    expected = best / np.mean(np.square(0.4 * (chances - 0.5)))
    assert worth["ci_low"]["activations"] < expected < worth["ci_high"]["activations"]
    rules = set(query(db, "FROM forecast_stopping")["rule"])
    assert {"activations", "text", "entropy", "confidence", "budget", "never"} <= rules
    assert "forced" not in rules  # It has seen the gold answers.

    headline, _, rest = said(db).partition("1. Can")
    assert "Forcing an answer forecasts it clearly better than the activations do" in headline
    assert "entropy" not in headline
    assert "before the model committed? Yes." in rest
    assert "scored against the first 6" in rest
    assert "saves 30% of the tokens, with the forcing counted" in rest
    assert Results(db).figure("correct:gold-stopping").data
    write_report(db, tmp_path / "report.html")
    assert "Worth in rollouts" in (tmp_path / "report.html").read_text()


def test_knowing_early_only_what_the_text_tells_is_no_plain_yes(tmp_path, db, generator, simulated):
    forecast = hedged(simulated.chances, 0.6)
    outputs = readers(forecast, forecast)
    evaluate(simulated.write(tmp_path, outputs, simulated.forced(generator)), db)
    assert "before the model committed? Yes, but not clearly more than other readers" in said(db)


def test_the_terminal_gives_only_the_openings_of_the_rollouts_warnings(tmp_path, db, generator):
    simulated = Simulated.draw(generator, np.full((12, 2), 0.5))
    evaluate(simulated.write(tmp_path, {"activations": two_classes(np.full(24, 0.5))}), db)
    with writing(db) as connection:
        connection.execute(
            "INSERT INTO _warnings VALUES ('default', 'Many were cut off. Resample.')"
        )
    chapter = ForecastChapter(RunResults(db, "default"), "correct:gold")
    assert chapter.warnings == ["Many were cut off. Resample."]
    assert chapter.printed_warnings == ["Many were cut off. The report says more."]


def test_a_forecast_of_the_position_alone_does_not_know_before_the_commitment(
    tmp_path, db, generator
):
    chances = wandering(generator, 80, 8)
    own_answer = np.where(chances[:, -1:] > 0.5, chances, 1 - chances)
    simulated = Simulated.draw(generator, own_answer)
    by_position = two_classes(np.tile(own_answer.mean(0), 80))
    forced = simulated.forced(generator).assign(actual="true")
    forced.loc[forced["document"] == "d00000", "actual"] = "unfinished"
    outputs = readers(by_position, by_position)
    settings = {"target": "answer", "open_answers": True, "class_outcomes": None}
    evaluate(simulated.write(tmp_path, outputs, forced, **settings), db)

    assert list(query(db, "FROM findings")["verdict"]) == ["yes", "not_shown", "not_shown"]
    assert "before the model committed? Not shown." in said(db)
    stopping = query(db, "FROM forecast_stopping WHERE rule = 'never'")
    assert stopping[["metric", "n", "accuracy"]].values.tolist() == [["agreement", 79, 1.0]]


def test_a_topic_that_explains_the_futures_is_named_and_can_be_held_fixed(tmp_path, db, generator):
    is_easy = (np.arange(60) % 2).repeat(3)
    chances = (0.2 + 0.6 * is_easy).reshape(60, 3)
    simulated = Simulated.draw(generator, chances, topic=np.where(is_easy, "easy", "hard"))
    forecast = two_classes(chances.ravel() + 0.01 * generator.normal(size=180))
    evaluate(simulated.write(tmp_path, {"activations": forecast}), db)
    assert "For verdicts within it, add --within topic." in said(db)

    evaluate(simulated.write(tmp_path, {"activations": forecast}, within="topic"), db, replace=True)
    readable = query(db, "FROM findings WHERE question = 'readable'").iloc[0]
    assert (readable["verdict"], readable["metric"]) == ("not_shown", "correlation within topic")


@pytest.mark.figures
@pytest.mark.parametrize(
    ("chances", "rollouts", "words"),
    [
        (np.full((12, 3), 0.5), 1, "that takes two rollouts at a boundary"),
        (np.eye(2)[np.arange(12) % 2, :1].repeat(3, 1), 4, "a single one is already exact"),
        (np.ones((12, 3)), 4, "All rollouts end alike"),
        (np.full((1, 1), 0.5), 4, "Use more prompts"),
    ],
)
def test_rollouts_that_cannot_give_a_number_get_words_instead(
    tmp_path, db, generator, chances, rollouts, words
):
    simulated = Simulated.draw(generator, chances, first=rollouts)
    forecast = two_classes(generator.random(chances.size))
    outputs = {"activations": forecast, "entropy": forecast[::-1]}
    evaluate(simulated.write(tmp_path, outputs, simulated.forced(generator)), db)
    assert words in said(db)
    assert " nan" not in said(db)
    write_report(db, tmp_path / "report.html")


def test_two_forecasts_of_the_same_rollouts_are_paired(tmp_path, db, simulated):
    for run, trust in (("sharp", 1), ("vague", 0.2)):
        (tmp_path / run).mkdir()
        outputs = {"activations": hedged(simulated.chances, trust)}
        evaluate(simulated.write(tmp_path / run, outputs), db, run=run)
    skills = query(db, "FROM forecasts WHERE metric = 'brier_skill'").set_index("run")["value"]
    [gain] = query(db, "FROM forecast_run_comparisons WHERE run = 'sharp'")["difference"]
    assert gain == pytest.approx(skills["sharp"] - skills["vague"])
