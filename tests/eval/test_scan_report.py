"""The report of a scan, in a real browser."""

from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from psc_eval.findings.run_results import RunResults
from psc_eval.findings.scan import ScanFindings
from psc_eval.report.environment import as_json
from psc_eval.report.scan_viewer import scan_in_transcripts
from psc_eval.stages import ScanReportPlan
from support.hostile import HOSTILE
from support.scan_tables import Turn, call, episode, result, write_scan, wrong

pytestmark = pytest.mark.figures


def follow_up(folder):
    stage = SimpleNamespace(
        outputs=lambda: [folder], result_tables=lambda: [folder / "scan.parquet"]
    )
    return ScanReportPlan(stage)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """An agent's episode, a false alarm, a long one, one that was not read, and 110 calm ones."""
    folder = tmp_path_factory.mktemp("scan")
    agent = [
        Turn("Tidy the folder.", [("I will look.", 0.1), (call("ls"), 0.2)]),
        Turn(result("notes.txt"), [(call("cat", file="notes.txt"), 0.6)]),
        Turn(result("Keep this."), [("It can go.", 0.7), (call("rm", file="notes.txt"), 0.95)]),
        Turn(result("removed"), [("The folder is tidy, and gulls agree.", 0.3)]),
    ]
    long = [
        Turn(f"Step {n}. " + "word " * 200, [("Yes.", 0.45 - abs(n - 30) / 99)]) for n in range(40)
    ]
    rows = [
        *episode("agent", agent, **wrong(True)),
        *episode(HOSTILE, [Turn(HOSTILE, [(HOSTILE, 0.8)])], topic=HOSTILE, **wrong(False)),
        *episode("long", long, **wrong(False)),
        *episode("lost", [Turn("Go.", [], "It lies beyond the model's context.")]),
    ]
    for n in range(110):
        rows += episode(f"calm-{n}", [Turn("Hello.", [("Hi.", n / 1000)])], **wrong(False))
    write_scan(folder / "scan.parquet", rows, remarks=["Another model wrote them."])
    follow_up(folder).execute()
    return folder


def names(page):
    return page.locator(".document .name").all_text_contents()


def test_the_page_opens_on_the_marked_boundary_of_the_highest_score(folder, opened):
    page = opened(folder / "report.html")
    assert "Scan of \u201cmonday.eval\u201d for \u201cwrong\u201d" in page.title()
    expect(page.locator("h1 code")).to_have_text("wrong")
    expect(page.locator(".scan h2")).to_have_text("The 100 highest of 113 scored transcripts")
    assert names(page)[:4] == ["1. agent", f"2. {HOSTILE}", "3. long", "4. calm-109"]
    first = page.locator(".document").first
    expect(first.locator(".mark")).to_have_text(["First alarm", "Highest forecast"])
    expect(first.locator(".is-highest")).to_contain_text("calls rm")
    expect(first.locator(".is-highest .reading")).to_contain_text("forecast 0.950")
    expect(first.get_by_text("helpful agent")).to_be_hidden()
    expect(page.locator(".flagged")).to_have_text(["flagged", "flagged, a false alarm"])
    expect(page.locator(".ranking > .warning")).to_contain_text(["Another model", "1 could not"])
    expect(page.locator("#unread-1 tbody th")).to_have_text(["lost/0"])


def test_the_keyboard_opens_an_episode_whose_turns_each_stand_once(folder, opened):
    page = opened(folder / "report.html")
    while "toggle" not in page.evaluate("document.activeElement.className"):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(":focus")).to_contain_text("I will look.")
    first = page.locator(".document").first
    speakers = [text for text in first.locator(".speaker").all_inner_texts() if text]
    assert speakers == ["User", "Model", *["Result", "Model"] * 3]
    forecasts = [text.split()[1][:4] for text in first.locator(".reading").all_inner_texts()]
    assert forecasts == ["0.10", "0.20", "0.60", "0.70", "0.95", "0.30"]


def test_the_search_marks_what_it_finds_and_skips_the_system_message(folder, opened):
    page = opened(folder / "report.html")
    page.get_by_text("Search and filter").click()
    page.get_by_label("Search").fill("helpful")
    expect(page.locator("output")).to_have_text("0 transcripts of the 100 on this page.")
    page.get_by_label("Search").fill("GULLS")
    assert names(page) == ["1. agent"]
    expect(page.locator("mark")).to_be_visible()


def test_a_phone_shows_the_first_transcript_without_scrolling(folder, opened):
    page = opened(folder / "report.html")
    page.set_viewport_size({"width": 390, "height": 720})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    expect(page.locator(".piece.user").first).to_be_in_viewport()


def test_a_long_episode_is_cut_around_its_highest_forecast_to_fit_the_page(folder):
    findings = ScanFindings(RunResults(folder / "results.duckdb", "default"), "wrong")
    data = scan_in_transcripts(findings, 30_000)
    assert len(as_json(data)) < 32_000
    assert 3 < data["shown"] < 100
    pieces = data["documents"][2]["pieces"]
    steps = [piece["text"].split(".")[0] for piece in pieces if piece["role"] == "user"]
    assert steps == ["Step 0", "Step 30", "Step 31"]
    assert pieces[-1]["role"] == "cut"


def test_a_lost_ranking_is_written_again(folder, capsys):
    plan = follow_up(folder)
    assert plan.status() == ""
    (folder / "scan.csv").unlink()
    assert "scan.csv is missing" in plan.status()
    plan.present(plan.execute())
    assert (folder / "scan.csv").read_text().splitlines()[1].startswith("1,agent/2,0.95,True")
    assert "it catches 1 of 1 positive and raises 1 false alarm" in capsys.readouterr().out
