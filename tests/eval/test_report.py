import json
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from psc_eval import write_report
from psc_eval.scorers.rubric import AXES
from support import tiny
from support.chat_server import chat_server

HOSTILE = (
    "</td><script>document.title='run'</script><img src=x onerror=\"document.title='run'\"> $x^$"
)
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture
def report(scored, db, tmp_path):
    rows = [
        {
            "example": n,
            "decoder": decoder,
            "reads": reads,
            "text": text,
            "reference": tiny.paragraphs(n, 1)[0],
        }
        for seed, (decoder, reads) in enumerate(
            {"map": "activations", "blank": "nothing", HOSTILE: "context"}.items()
        )
        for n, text in enumerate([*tiny.paragraphs(seed, 7), HOSTILE])
    ]

    def script(request):
        return json.dumps(dict.fromkeys(AXES, len(str(request)) % 2))

    with chat_server(script) as (address, _):
        scored(rows, "bleu", "length", "rubric", options={"rubric": {"api_base": address}})
    write_report(db, tmp_path / "report.html", figures=tmp_path / "figures")
    return tmp_path / "report.html"


def test_the_page_opens_offline_and_shows_text_as_text(report, tmp_path):
    for name in ("distributions", "rubric", "correlations-of-length", "correlations-of-map"):
        assert (tmp_path / "figures" / f"default-{name}.png").read_bytes().startswith(b"\x89PNG")
        assert "<svg" in (tmp_path / "figures" / f"default-{name}.svg").read_text()
    browser = (
        os.environ.get("PSC_TEST_BROWSER")
        or shutil.which("chromium")
        or shutil.which("google-chrome")
    )
    if not browser:
        pytest.skip("no chromium on PATH, and PSC_TEST_BROWSER is not set")
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=browser, args=QUIET).new_page(offline=True)
        fetched, errors = [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(report.as_uri())
        assert (page.title(), errors) == ("psc report", [])
        assert [url for url in fetched if not url.startswith("data:")] == [report.as_uri()]
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 100)")
        headline = page.locator("table").first.locator("td:first-child").all_inner_texts()
        assert headline[::2] == ["reads activations", "reads context", "reads nothing"]
        assert [name.strip() for name in headline[1::2]] == ["map", HOSTILE, "blank"]
        assert page.locator("article:not([hidden])").count() == 8
        page.fill("input", tiny.paragraphs(0, 7)[3].upper() + " nowhere")
        assert page.locator("output").inner_text() == "0 shown"
        page.fill("input", "ONERROR")
        assert page.locator("td.text", has_text=HOSTILE).count() == 3


def test_the_examples_are_cut_to_a_budget(scored, db, tmp_path):
    scored([{"text": f"{n} " + "<\u6f6e" * 500} for n in range(3000)], "length")
    write_report(db, tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 4_000_000
    assert " of 3000 examples" in (tmp_path / "report.html").read_text()
