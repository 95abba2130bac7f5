"""The picture of where a response could have gone: in the report, in a notebook and for a paper."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from playwright.sync_api import expect

from psc_core import PscError
from psc_eval import Results, evaluate, write_report
from psc_eval.report import page as report_page
from support.forecast_tables import readers
from support.futures_tables import (
    boundary_rows,
    jump,
    rollout_row,
    write_futures,
    write_futures_rows,
)
from support.hostile import HOSTILE
from support.simulated_futures import Simulated, two_classes
from support.tables import write_jsonl

MATH = r"$\frac{1}{$ \x"
BLUE, ORANGE = "rgb(86, 180, 233)", "rgb(230, 159, 0)"


def evaluated(futures):
    evaluate(futures.tables(), futures.path / "results.duckdb")
    return Results(futures.path)


def reported(results, **settings):
    write_report(results.db, results.db.with_name("report.html"), **settings)
    return results.db.with_name("report.html")


def exact_rollouts(boundary, counts, **columns):
    outcomes = [outcome for outcome, count in counts.items() for _ in range(count)]
    return [rollout_row(boundary, *numbered, **columns) for numbered in enumerate(outcomes)]


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """Three responses of 6 units with open answers.

    `early` is sure from the start. Unit 2 takes `jumps` from 20% to 100%, and unit 4 takes `late`
    from 60% to 100%.
    """
    rare = {f"rare {number}": 1 for number in range(10)}
    open_counts = {
        "early": (0, {}),
        "jumps": (3, {MATH: 20, HOSTILE: 60, "unfinished": 10, **rare}),
        "late": (5, {"7": 60, "8": 40}),
    }
    boundaries, rollouts = [], []
    for (document, (point, counts)), actual in zip(
        open_counts.items(), ("1", MATH, "7"), strict=True
    ):
        rows = boundary_rows(document, 6, actual, topic=f"about {document}")
        boundaries += rows
        for unit, row in enumerate(rows):
            rollouts += exact_rollouts(row, counts if unit < point else {actual: 100})
            rollouts += exact_rollouts(row, {actual: 3}, condition="perturbed", inserted="Gulls! ")
    folder = tmp_path_factory.mktemp("answers")
    settings = {"samples": 100, "perturbed_samples": 3, "meaning": {"same_meaning": 0.7}}
    return evaluated(write_futures_rows(folder, boundaries, rollouts, **settings))


@pytest.fixture(scope="module")
def report(answers):
    return reported(answers, figures=answers.db.with_name("figures"))


def response(page, name):
    return page.locator(".document", has=page.locator("h3", has_text=re.compile(f"^{name}")))


def names_shown(page):
    return page.locator(".document .name").all_text_contents()


def share_across(mark, cell):
    """Return how far across a cell of bands the middle of a mark is drawn."""
    inner, outer = mark.bounding_box(), cell.bounding_box()
    return (inner["x"] + inner["width"] / 2 - outer["x"]) / outer["width"]


def legend_colors(node):
    return node.locator(".legend .swatch").evaluate_all(
        """(all) => Object.fromEntries(
            all.map((patch) => [patch.parentNode.textContent, patch.style.backgroundColor]))"""
    )


def texts_of(picture):
    return [text.get_text() for text in picture.figure.findobj(Text) if text.get_text()]


def test_the_chapter_says_when_responses_commit_and_how_many_units_have_an_effect(answers):
    said = repr(answers)
    assert f"commits {(0 + 3 / 6 + 5 / 6) / 3:.0%} of the way through its tokens (95% " in said
    assert "Before their first sentence, 33% (95% interval" in said
    assert "Of the 15 sentences with rollouts before and after, 2 significantly changed" in said
    assert "1,800 times from 18 boundaries of 3 responses" in said
    assert [row[0] for row in answers.table("effects").rows] == ["jumps", "late"]


@pytest.mark.figures
def test_the_bands_the_effect_and_the_commitment_stand_beside_their_units(report, opened):
    page = opened(report)
    assert page.inner_text("h1") == "When does the model settle on its outcome?"
    command = "psc resample STORE --perturb --outcome answer --samples 100 --perturb-samples 3 "
    assert f"{command}--same-meaning 0.7 -o futures" in page.inner_text(".commands")
    jumps = response(page, "jumps")
    cells = jumps.locator(".bands").all()
    drawn = [share_across(cell.locator(".estimate"), cell) for cell in cells]
    assert drawn == pytest.approx([0.2, 0.2, 0.2, 1, 1, 1], abs=0.04)
    interval = (
        cells[0].locator(".interval").bounding_box()["width"] / cells[0].bounding_box()["width"]
    )
    assert 0.05 < interval < 0.2
    assert jumps.locator(".effective .text").all_inner_texts() == ["This is step 2 of jumps."]
    assert re.match(
        r"Effect: \+0\.[78]\d \(\+0\.\d\d to \+0\.\d\d\) on the probability of \$",
        jumps.locator(".effect").first.inner_text(),
    )
    assert jumps.locator(".commits .text").inner_text() == "This is step 3 of jumps."
    colors = legend_colors(jumps)
    assert list(colors) == [MATH, HOSTILE, "other", "unfinished"]
    assert len(set(colors.values())) == 4
    assert colors[MATH] == legend_colors(response(page, "late"))["7"] == BLUE
    assert jumps.locator(".legend .hatched").count() == 1


@pytest.mark.figures
def test_a_boundary_opens_by_keyboard_and_by_click_on_a_phone(report, opened):
    page = opened(report)
    page.set_viewport_size({"width": 390, "height": 800})
    page.focus("[type=reset]")
    page.keyboard.press("Tab")
    for _ in range(7):
        page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    boundary = response(page, "jumps").locator(".unit:has-text('step 1') + .boundary")
    own, rival = (boundary.locator("tbody tr").nth(row).locator("th, td") for row in (0, 1))
    assert [own.nth(column).inner_text() for column in (0, 2, 3)] == [MATH, "20", "3"]
    assert rival.nth(2).inner_text() == "60"
    assert boundary.locator(".rollout").first.inner_text().endswith(f"So the answer is {HOSTILE}.")
    assert boundary.locator("h4 small").all_inner_texts() == [" (all 100)", " (all 3)"]
    assert boundary.locator("ins").all_inner_texts() == ["Gulls! "]
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.click("text=This is step 1 of jumps.")
    expect(page.locator(".boundary")).to_have_count(0)


@pytest.mark.figures
def test_responses_are_sorted_searched_and_filtered(report, opened):
    page = opened(report)
    for order, names in {
        "effect": ["jumps", "late", "early"],
        "late": ["late", "jumps", "early"],
        "early": ["early", "jumps", "late"],
    }.items():
        page.select_option("[name=order]", order)
        assert names_shown(page) == names
    page.select_option("[name=label]", label="topic: about late")
    assert names_shown(page) == ["late"]
    page.select_option("[name=label]", label="Any")
    page.fill("[name=words]", "rare")
    assert names_shown(page) == ["jumps"]


@pytest.mark.figures
def test_the_papers_figure_is_of_the_clearest_effect_and_comes_with_its_numbers(report, answers):
    figures = report.with_name("figures")
    assert b"/Type3" not in (figures / "default-response.pdf").read_bytes()
    assert (figures / "default-response.png").read_bytes().startswith(b"\x89PNG")
    data = pd.read_csv(figures / "default-response.csv")
    assert set(data["document"]) == {"jumps"}
    own = data[data["actual"]]
    assert list(own["probability"]) == pytest.approx([0.2, 0.2, 0.2, 1, 1, 1], abs=0.04)
    assert list(own["significant"].dropna()) == [False, False, True, False, False]
    assert list(own["commitment"]) == [False, False, False, True, False, False]
    committed = pd.read_csv(figures / "default-commitment.csv").set_index("progress")["committed"]
    assert list(committed[[0, 0.4, 0.5, 0.9]]) == pytest.approx([1 / 3, 1 / 3, 2 / 3, 1])


@pytest.mark.figures
def test_a_notebook_shows_and_saves_a_named_response(answers, tab, tmp_path):
    picture = answers.picture("late")
    assert "This is step 4 of late." in texts_of(picture)
    assert "not a typical response" not in picture.caption
    picture.save(tmp_path / "late.pdf")
    assert (tmp_path / "late.pdf").read_bytes().startswith(b"%PDF")
    assert MATH in texts_of(answers.picture())

    tab.set_content(answers.picture()._repr_html_())
    tab.click("summary")
    frame = tab.frame_locator("iframe")
    frame.locator(".bands").first.click()
    expect(frame.locator(".rollout").first).to_contain_text(HOSTILE)


def test_the_report_draws_the_response_that_is_named(answers, tmp_path):
    write_report(answers.db, tmp_path / "r.html", figures=tmp_path, document="early")
    assert set(pd.read_csv(tmp_path / "default-response.csv")["document"]) == {"early"}
    with pytest.raises(PscError, match=r"'erly' has no outcome curve.*such as 'jumps'"):
        write_report(answers.db, tmp_path / "r.html", document="erly")


@pytest.mark.figures
def test_a_long_response_fits_a_page_and_keeps_the_text_of_what_matters(tmp_path):
    results = evaluated(write_futures(tmp_path, [jump(0.1, 1, at=120, boundaries=200)], samples=40))
    picture = results.picture()
    assert picture.figure.get_figheight() < 9
    steps = [text for text in texts_of(picture) if text.startswith("This is step")]
    assert steps == [f"This is step {unit} of d0." for unit in (0, 119, 120, 199)]
    assert "\u2026 118 sentences \u2026" in texts_of(picture)


@pytest.mark.figures
def test_a_forecast_is_drawn_over_the_bands_of_the_only_viewer(tmp_path, opened):
    chances = np.array([[0.5, 0.5, 1.0], [0.5, 0.0, 0.0]] * 6)
    simulated = Simulated.draw(np.random.default_rng(0), chances, first=20)
    ours = two_classes(np.tile([0.3, 0.6, 0.8], 12))
    tables = simulated.write(tmp_path, readers(ours, two_classes(np.full(36, 0.45))))
    evaluate(tables, tmp_path / "results.duckdb")
    page = opened(reported(Results(tmp_path)))
    assert page.locator(".viewer").count() == 1

    def forecasts(name):
        cells = response(page, name).locator(".bands").all()
        return [share_across(cell.locator(".forecast"), cell) for cell in cells]

    # The first band is a response's own outcome, so the forecast is of that.
    assert forecasts("d00000") == pytest.approx([0.3, 0.6, 0.8], abs=0.01)
    assert forecasts("d00001") == pytest.approx([0.7, 0.4, 0.2], abs=0.01)
    shared = {"right answer": BLUE, "wrong answer": ORANGE}
    assert legend_colors(response(page, "d00000")) == shared
    assert legend_colors(response(page, "d00001")) == shared
    page.select_option("[name=reader]", label="text")
    assert forecasts("d00001") == pytest.approx([0.55] * 3, abs=0.01)
    rows = [row for row in Results(tmp_path).picture("d00001").data if row["actual"]]
    assert [row["forecast"] for row in rows] == pytest.approx([0.7, 0.4, 0.2])


@pytest.mark.figures
def test_the_units_that_could_have_followed_stand_beside_the_true_one(tmp_path, opened):
    [boundary] = boundary_rows("d", 1, "This is step 0 of d.")
    units = ["Terns."] * 2 + ["Gulls."] * 5 + [HOSTILE]
    rollouts = [rollout_row(boundary, sample, text, text=text) for sample, text in enumerate(units)]
    results = evaluated(write_futures_rows(tmp_path, [boundary], rollouts, outcome="next"))
    page = opened(reported(results))
    assert "8.0 finished rollouts, which hold 3.0 different sentences" in page.inner_text(".lead")
    assert page.locator(".alternatives .text").all_inner_texts() == ["Gulls.", "Terns.", HOSTILE]
    assert page.locator(".alternatives .about").all_inner_texts() == ["5 times", "2 times", ""]
    assert page.locator(".bands").count() == 0
    with pytest.raises(PscError, match="no outcome curves"):
        results.picture()


@pytest.mark.figures
def test_rollouts_without_any_text_are_drawn(tmp_path, opened):
    unknown = {"prompt": "", "reference": "", "actual": None, "document_text": None}
    boundaries = [row | unknown for row in boundary_rows("d", 3, None)]
    rollouts = exact_rollouts(boundaries[0], {"A": 80, "B": 20}, text=None, tokens=None)
    rollouts += exact_rollouts(boundaries[2], {"A": 10, "B": 90}, text=None, tokens=None)
    results = evaluated(write_futures_rows(tmp_path, boundaries, rollouts))
    page = opened(reported(results))
    first, _, last = page.locator(".bands").all()
    drawn = [share_across(cell.locator(".estimate"), cell) for cell in (first, last)]
    assert drawn == pytest.approx([0.2, 0.9], abs=0.05)
    first.click()
    assert "their text was not recorded" in page.inner_text(".boundary")
    assert texts_of(results.picture()).count("no text was recorded") == 3


@pytest.mark.figures
def test_a_large_run_holds_a_sample_and_says_so_but_counts_every_rollout(
    tmp_path, opened, monkeypatch
):
    monkeypatch.setattr(report_page, "_TRANSCRIPT_BYTES", 40_000)
    boundaries = [row for number in range(20) for row in boundary_rows(f"d{number}", 3, "A")]
    rollouts = [
        rollout_row(row, sample, "B" if sample == 29 else "A", text=f"{sample} " + "long " * 200)
        for row in boundaries
        for sample in range(30)
    ]
    page = opened(reported(evaluated(write_futures_rows(tmp_path, boundaries, rollouts))))
    assert len(page.text_content(".viewer script").encode()) < 41_000
    assert re.search(r"a sample of \d+ of the 20 responses", page.inner_text(".sampled"))
    assert "only a sample of the rollouts' texts" in page.inner_text(".sampled")
    page.locator(".bands").first.click()
    assert page.locator(".boundary .about").all_inner_texts() == ["A", "B"]
    assert "(2 of 30)" in page.inner_text(".boundary h4")
    assert page.locator(".boundary td:last-child").all_inner_texts() == ["29", "1"]


def test_scores_against_rollouts_come_with_the_commands_that_make_them(tmp_path, db):
    [boundary] = boundary_rows("d", 1, "This is step 0 of d.")
    rollouts = [rollout_row(boundary, sample, text, text=text) for sample, text in enumerate("ab")]
    futures = write_futures_rows(tmp_path / "f", [boundary], rollouts, outcome="next", samples=2)
    guess = {"example": "d:0", "decoder": "mine", "text": "a", "reference": boundary["reference"]}
    evaluate(write_jsonl(tmp_path / "p.jsonl", [guess]), db, scorers=["length"], futures=futures)
    commands = re.findall(r"<li><code>(psc .*?)</code>", reported(Results(db)).read_text())
    assert commands == [
        "psc resample STORE --outcome next --samples 2 -o futures",
        "psc eval p.jsonl --db results.duckdb --run default --futures futures -s length",
    ]


def test_a_response_that_was_cut_off_is_not_marked_as_committed(tmp_path):
    futures = write_futures(tmp_path, [jump(1, 1, 0, 3)], outcomes=("true", "unfinished"))
    picture = evaluated(futures).picture()
    assert [row["commitment"] for row in picture.data] == [False] * 3
