"""Every kind of report as its readers find it: by a link, on a phone, and by keyboard.

All of the report's tests in Firefox are here, so that it starts once.
"""

import re

import pytest
from playwright.sync_api import expect

from psc_eval import Results
from psc_eval.report.contents import print_findings
from support.browsers import everywhere, go, on, overflows, tab_to
from support.report_pages import write_pages

VIEW = """() => [...document.querySelectorAll(".viewer")].map((viewer) => ({
    controls: Object.fromEntries(new FormData(viewer.querySelector("form"))),
    count: viewer.querySelector("output").textContent,
    list: viewer.querySelector(".documents").textContent,
}))"""
OWN_WORDS = """() => {
    for (const details of document.querySelectorAll("details")) details.open = true;
    for (const written of document.querySelectorAll(".document .text")) written.remove();
    return document.body.innerText;
}"""
WORDS = {"yes": "Yes", "not_shown": "Not shown", "withheld": "Withheld"}


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    return write_pages(tmp_path_factory.mktemp("pages"))


def search(page, words):
    page.evaluate("document.querySelector('.filters')?.setAttribute('open', '')")
    page.fill("[name=words]", words)


@pytest.mark.parametrize(
    ("screen", "kind", "words", "control", "opener"),
    [
        ("chromium-desktop", "forecast", "sums", "order", ".truth button"),
        ("firefox-phone", "futures", "step", "order", ".opener"),
        ("firefox-phone", "scan", "notes", "alarm", ".toggle"),
    ],
)
def test_a_link_a_reload_back_and_forward_show_the_same_view(
    pages, opened, kind, words, control, opener
):
    page = opened(pages[kind])
    views = [page.evaluate(VIEW)]
    tab_to(page, "nav a[href^='#transcripts'], .filters summary")
    page.keyboard.press("Enter")
    tab_to(page, "[name=words]")
    page.keyboard.type(words)
    views.append(page.evaluate(VIEW))
    tab_to(page, f"[name={control}]")
    page.keyboard.press("ArrowDown")
    views.append(page.evaluate(VIEW))
    tab_to(page, opener)
    page.keyboard.press("Enter")
    views.append(page.evaluate(VIEW))
    assert len({str(view) for view in views}) == 4
    link = page.evaluate("location.href")

    page.reload()
    assert page.evaluate(VIEW) == views[3]
    for steps, expected in ((-1, 2), (-1, 1), (-1, 0), (2, 2)):
        go(page, steps)
        assert page.evaluate(VIEW) == views[expected]

    colleague = page.context.new_page()
    colleague.goto(link)
    assert colleague.evaluate(VIEW) == views[3]
    expect(colleague.locator("[data-open]")).to_be_in_viewport()


@on("chromium-desktop", "firefox-desktop")
def test_the_address_holds_two_viewers_and_a_longer_list_past_a_link_within_the_page(pages, opened):
    page = opened(pages["runs"])
    cold, hot = page.locator(".viewer").all()
    cold.locator("[name=words]").fill("gulls")
    hot.locator(".more").click()
    view = page.evaluate(VIEW)
    page.locator("a[href='#made']").first.click()
    expect(page.locator("#made h2")).to_be_in_viewport()
    page.reload()
    assert page.evaluate(VIEW) == view
    assert (cold.locator(".document").count(), hot.locator(".document").count()) == (1, 10)
    cold.locator("[type=reset]").click()
    expect(cold.locator(".document")).to_have_count(5)
    go(page, -1)
    assert page.evaluate(VIEW) == view


def test_a_link_to_another_report_shows_the_usual_view_and_says_so(pages, opened):
    page = opened(pages["forecast"])
    usual = page.evaluate(VIEW)
    expect(page.locator(".viewer .warning")).to_be_hidden()
    page.goto("about:blank")
    opened(pages["forecast"], "#transcripts-1?guesser=only+x&label=a&least=b&shown=c&open=d/%/e?")
    assert page.evaluate(VIEW) == usual
    notice = page.locator(".viewer .warning")
    expect(notice).to_be_in_viewport()
    expect(notice).to_contain_text("Label \u201ca\u201d, At least \u201cb\u201d, \u201cd\u201d.")

    # These were escaped on their way, and open an example that is far down the list.
    for link in ("?order=wrong&amp;open=d00030:01", "%3Forder%3Dlow%26open%3Dd00030%253A01"):
        opened(pages["forecast"], f"#transcripts-1{link}")
        expect(page.locator("[data-open='d00030:01']")).to_be_in_viewport()
        expect(notice).to_be_hidden()


@everywhere
def test_the_first_screen_has_the_question_and_each_verdict_in_a_line(pages, opened):
    for kind, headline in (("study", "Not shown"), ("forecast", "Yes")):
        page = opened(pages[kind])
        findings = Results(pages[kind].parent).findings.set_index("question")["verdict"]
        asked = [WORDS[findings[name]] for name in ("readable", "beyond_text", "beyond_peer")]
        assert page.locator(".verdicts b").all_inner_texts() == [headline, *asked]
        for part in ("h1", ".verdicts"):
            expect(page.locator(part)).to_be_in_viewport(ratio=1)
        lines = "(all) => all.map((question) => question.getBoundingClientRect().height)"
        assert max(page.locator(".verdicts span").evaluate_all(lines)) < 30


@on("chromium-phone")
def test_every_kind_of_page_fits_a_phone_and_opens_on_its_answer(pages, opened):
    for path in pages.values():
        page = opened(path)
        assert not overflows(page)
        expect(page.locator("h1").first).to_be_in_viewport(ratio=1)
        expect(page.locator(".verdicts, .lead").first).to_be_in_viewport(ratio=1)


@on("chromium-phone", "firefox-phone")
def test_a_wide_table_says_so_and_keeps_its_row_names_when_it_is_scrolled(pages, opened):
    page = opened(pages["forecast"])
    table = page.locator(".table").first
    name, last = table.locator("tbody th").first, table.locator("tbody tr:first-child td").last
    expect(table.get_by_text("Scroll sideways")).to_be_visible()
    tab_to(page, ".scroll")
    start = name.bounding_box()["x"]
    expect(last).not_to_be_in_viewport()
    for _ in range(15):
        page.keyboard.press("ArrowRight")
    expect(last).to_be_in_viewport(ratio=0.9)
    assert name.bounding_box()["x"] == pytest.approx(start, abs=1)
    page.set_viewport_size({"width": 1280, "height": 720})
    expect(table.get_by_text("Scroll sideways")).to_be_hidden()


@pytest.mark.parametrize(
    ("kind", "fragment", "hidden", "shown"),
    [
        ("study", "", ["activations", "bleu"], ["GULLS", "g11", "sea,"]),
        ("forecast", "", ["help", "im_start", "assistant", "answer"], ["59?", "gulls", "true"]),
        ("forecast", "?order=wrong", ["help", "im_end", ":01"], ["59?", "all.", "d00007"]),
        ("futures", "", ["d1:0"], ["so", "d3", "Task"]),
        ("scan", "", ["help", "tool_call", "tool_response"], ["removed", "e11", "step", "false"]),
    ],
)
def test_the_search_finds_only_what_is_shown_and_marks_it(
    pages, opened, kind, fragment, hidden, shown
):
    page = opened(pages[kind], f"#transcripts-1{fragment}")
    for word in hidden:
        search(page, word)
        assert page.locator(".document").count() == 0, word
    for word in shown:
        search(page, word)
        marks = page.locator(".document").evaluate_all(
            """(all) => all.map((transcript) => [...transcript.querySelectorAll("mark")]
                .find((mark) => mark.checkVisibility())?.textContent.toLowerCase())"""
        )
        assert set(marks) == {word.lower()}


def test_the_search_takes_signs_as_they_are_and_finds_other_spellings_of_a_letter(pages, opened):
    text = "Caf\u00e9, cafe\u0301 or cafe? It\u2019s (a*b) <i>"
    cases = {
        "cafe": ["Caf\u00e9", "cafe\u0301", "cafe"],
        "caf\u00e9": ["Caf\u00e9", "cafe\u0301"],
        "it's": ["It\u2019s"],
        "(a*b)": ["(a*b)"],
        "<i>": ["<i>"],
        ".*": [],
    }
    marks = """([text, word]) => [...markedText(text, [word]).querySelectorAll("mark")]
        .map((mark) => mark.textContent)"""
    page = opened(pages["study"])
    assert {word: page.evaluate(marks, [text, word]) for word in cases} == cases


def test_a_forecasts_page_reads_rightly_for_a_label_called_wrong(pages, opened):
    page = opened(pages["forecast"])
    expect(page.locator("h1")).to_contain_text("about the label wrong?")
    expect(page.locator("h1 code")).to_have_text("wrong")
    assert "wrong is true at 20 of those boundaries and false at 40." in page.inner_text(".answers")
    bare = """() => {
        const page = document.querySelector("main").cloneNode(true);
        for (const apart of page.querySelectorAll("code, form, script")) apart.remove();
        return page.textContent.match(/.{0,40}wrong.{0,40}/g);
    }"""
    assert page.evaluate(bare) is None
    assert "against the text with gpt2" in page.inner_text(".verdicts")
    assert "gpt2 (124M parameters)" in page.inner_text("#made")
    assert "opponents.peer: gpt2" in page.text_content("#made")

    page.select_option("[name=order]", label="Most wrong first")
    first = page.locator(".document").first
    expect(first.locator(".name")).to_have_text("d00007")
    expect(first.locator(".user .text")).to_have_text("What is 7 and 7?")
    expect(first.locator(".caption")).to_have_text(
        "Forecast: the probability that wrong is true. In fact, wrong is false."
    )
    expect(first.locator(".score").first).to_have_text("0.97")
    page.select_option("[name=metric]", "error")
    expect(first.locator(".caption")).to_contain_text("Error: how far")


def test_each_page_and_each_download_has_a_name_of_its_own(pages, opened):
    titles, files = [], []
    for path in pages.values():
        page = opened(path)
        titles.append(page.title())
        files += page.locator("[download]").evaluate_all("(all) => all.map((a) => a.download)")
    assert len(set(titles)) == len(pages)
    assert "forecast \u00b7 Forecast of \u201cwrong\u201d \u00b7 made-up \u00b7 psc" in titles
    assert len(set(files)) == len(files)
    assert {"study-scores.pdf", "runs-hot-scores.pdf"} <= set(files)


def test_no_page_and_no_printout_has_a_signed_zero_a_list_or_json(pages, opened, capsys):
    raw = re.compile(r"""[-\u2212]0\.0+(?!\d)|\[['"]|\{['"]|: (?:True|False|None)\b""")
    for path in pages.values():
        assert not raw.findall(opened(path).evaluate(OWN_WORDS))
        print_findings(path.with_name("results.duckdb"), None, brief=False)
        assert not raw.findall(capsys.readouterr().out)
    assert Results(pages["scan"].parent).table().rows[0][-1] == "calls rm (file: notes.txt)"
    page = opened(pages["study"])
    expect(page.locator(".document .label").first).to_have_text("tags: sea, tide 0")
    small = "[formatScore(0.00123, 0.004), formatScore(-0.000056, 0.0002)]"
    assert page.evaluate(small) == ["0.0012", "\u22125.6e\u22125"]
    numbers = "[formatScore(-0.004), withInterval({ value: -0.2, low: -0.3, high: -0.001 }, '+')]"
    assert page.evaluate(numbers) == ["0.00", "\u22120.20 (\u22120.30 to 0.00)"]
