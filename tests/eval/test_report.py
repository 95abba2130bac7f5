"""The report, in a real browser."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from psc_capture import capture
from psc_core import Store, decode
from psc_eval import evaluate, write_report
from psc_eval.scorers.rubric import AXES
from psc_maps import forecast
from support.browsers import tab_to
from support.chat_server import chat_server
from support.hostile import HOSTILE
from support.labelled import labelled_store
from support.tables import write_jsonl

pytestmark = pytest.mark.figures


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Eight examples of four documents. The guesses of `map` get longer with the example."""
    folder = tmp_path_factory.mktemp("report")
    rows = [
        {
            "example": n,
            "document": f"{HOSTILE} {n // 2}",
            "paragraph": n % 2,
            "decoder": decoder,
            "reads": reads,
            "text": text,
            "reference": f"Reference {n}.",
            "topic": HOSTILE if n < 2 else "tides",
        }
        for n in range(8)
        for decoder, reads, text in (
            ("map", "activations", "x" * n),
            ("blank", "nothing", "Gulls (and) rope." if n == 5 else "Salt."),
            (HOSTILE, "context", HOSTILE),
        )
    ]

    def script(request):
        return json.dumps(dict.fromkeys(AXES, len(str(request)) % 2))

    with chat_server(script) as (address, _):
        evaluate(
            write_jsonl(folder / "p.jsonl", rows),
            folder / "r.duckdb",
            scorers=["bleu", "length", "rubric"],
            options={"rubric": {"api_base": address}},
        )
    write_report(folder / "r.duckdb", folder / "report.html", figures=folder / "figures")
    return folder / "report.html"


def shown(page):
    return [int(text[10]) for text in page.locator(".truth > .text").all_inner_texts()]


def test_the_report_opens_on_its_answer_and_does_not_run_a_models_markup(report, opened):
    for name in ("distributions", "rubric", "correlations-of-length", "correlations-of-map"):
        assert (report.parent / f"figures/default-{name}.png").read_bytes().startswith(b"\x89PNG")
    page = opened(report)
    assert page.inner_text("h1") == "Do the activations tell more than the text?"
    for first in (".lead", "figure img"):
        expect(page.locator(first).first).to_be_in_viewport()
    assert page.inner_text(".lead code >> nth=0").startswith("psc contest")
    table = page.locator("table").first
    assert table.locator(".heading").all_inner_texts() == [
        "reads the activations",
        "reads the visible text",
        "reads nothing",
    ]
    assert table.locator("tbody code").all_inner_texts() == ["map", HOSTILE, "blank"]
    assert page.locator(".guess .text", has_text=HOSTILE).count() == 8
    assert "psc eval p.jsonl" in page.inner_text(".commands")


def test_the_examples_are_searched_filtered_and_sorted(report, opened):
    page = opened(report)
    assert shown(page) == list(range(8))
    page.fill("[name=words]", "(AND) gulls")
    assert (shown(page), page.locator("mark").all_inner_texts()) == ([5], ["Gulls", "(and)"])
    page.select_option("[name=guesser]", label="map")
    assert page.inner_text("output") == "0 examples in 0 responses."
    page.fill("[name=words]", "")
    assert set(page.locator(".guess code").all_inner_texts()) == {"map"}
    page.select_option("[name=metric]", label="length")
    page.select_option("[name=order]", "high")
    assert shown(page) == list(range(7, -1, -1))
    page.fill("[name=most]", "4")
    page.select_option("[name=label]", label="topic: tides")
    assert shown(page) == [4, 3, 2]
    assert page.locator(".score").all_inner_texts() == ["4.00", "3.00", "2.00"]
    page.click("[type=reset]")
    expect(page.locator("output")).to_have_text("8 examples in 4 responses.")


def test_the_viewer_works_with_the_keyboard_alone(report, opened):
    page = opened(report)

    tab_to(page, "[download$='.csv']")
    with page.expect_download() as saved:
        page.keyboard.press("Enter")
    expected = (report.parent / "figures/default-scores.csv").read_bytes()
    assert Path(saved.value.path()).read_bytes() == expected
    tab_to(page, "[name=words]")
    page.keyboard.type("gulls")
    tab_to(page, "[name=order]")
    page.keyboard.press("ArrowDown")
    tab_to(page, ".truth button")
    assert shown(page) == [5]
    page.keyboard.press("Enter")
    assert shown(page) == [4, 5]
    assert page.evaluate("document.activeElement.innerText").startswith("Reference 5.")


def test_the_report_fits_a_phone_and_a_sheet_of_paper(report, opened):
    page = opened(report)
    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    page.set_viewport_size({"width": 700, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") == 700
    expect(page.locator("form")).to_be_hidden()
    assert page.pdf().startswith(b"%PDF")
    assert page.evaluate("document.querySelector('#made details').open")


def test_the_viewer_shows_a_conversation_from_start_to_end(opened, smollm3, tmp_path):
    """Only the answers are decoded, and one of them says again what its reasoning has said."""
    said = ["Name a bird.", "A gull.", "Go on.", "Think of terns.", "It flies.", "Think of terns."]
    texts = [*said[:3], f"<think>\n{said[3]}\n</think>\n{said[4]}\n\n{said[5]}"]
    chat = [{"role": ("user", "assistant")[n % 2], "content": one} for n, one in enumerate(texts)]
    capture(write_jsonl(tmp_path / "c.jsonl", [{"messages": chat}]), smollm3, tmp_path / "store")
    decode(Store(tmp_path / "store"), "previous", tmp_path / "p.jsonl", split="all")
    evaluate(tmp_path / "p.jsonl", tmp_path / "r.duckdb", scorers=["bleu"])
    write_report(tmp_path / "r.duckdb", tmp_path / "r.html")
    last = opened(tmp_path / "r.html").locator(".document").last
    assert last.locator(".truth > .text").all_inner_texts() == said[4:]
    text, place = "".join(last.locator(".context .text, .truth > .text").all_text_contents()), 0
    for one in said:
        place = text.index(one, place) + 1
    assert text.count("Think of terns.") == 2


def test_the_viewer_shows_a_forecasts_readers(opened, tmp_path):
    forecast(labelled_store(tmp_path / "s", groups=60), "hidden", tmp_path / "f", no_context=True)
    page = opened(tmp_path / "f/report.html")
    assert (
        page.inner_text("h1")
        == "Do the activations tell more than the text about the label hidden?"
    )
    page.select_option("[name=order]", "high")
    assert "In fact, hidden is true." in page.locator(".document").first.inner_text()
    assert "psc forecast" in page.inner_text(".commands")


def test_a_large_run_shows_a_sample_and_says_so(scored, db, tmp_path, opened):
    scored([{"text": f"{n} " + "<\u6f6e" * 500} for n in range(3000)], "length")
    write_report(db, tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 4_000_000
    page = opened(tmp_path / "report.html")
    assert " of the 3,000 examples" in page.inner_text(".viewer b")
    page.click(".more")
    assert page.locator(".document").count() == 10
