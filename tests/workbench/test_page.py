"""The workbench's page in real browsers, against the real server on a tiny model."""

import json
import shutil
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

from psc_core import Explorer
from support.browsers import everywhere, go, on, overflows, tab_to
from support.hostile import HOSTILE
from support.workbench import running

expect.set_options(timeout=30_000)

SEED = 1
PATTERN = "[a-m]"


@pytest.fixture(scope="module")
def brief_model(tmp_path_factory, llama):
    """Many tokens end this model's response, so that its rollouts finish."""
    model = shutil.copytree(llama, tmp_path_factory.mktemp("brief") / "model")
    config = model / "generation_config.json"
    endings = {"eos_token_id": list(range(1, 256, 8))}
    config.write_text(json.dumps(json.loads(config.read_text()) | endings))
    return str(model)


@pytest.fixture
def brief(brief_model, tmp_path):
    """A server of its own, because a fork's seed depends on how many branches came before."""
    settings = {"unit": "tokens:3", "temperature": 1, "max_new_tokens": 20}
    options = {"continuation.max_new_tokens": 3}
    with running(model=brief_model, output=tmp_path, options=options, **settings) as client:
        yield client


@pytest.fixture
def tokens(monkeypatch, workbench):
    """Makes the model wait before each step of its writing, until a test releases that step."""
    allowed = threading.Semaphore(0)
    write = Explorer.write

    def paced(*arguments, **keywords):
        for update in write(*arguments, **keywords):
            allowed.acquire()
            yield update

    monkeypatch.setattr(Explorer, "write", paced)
    yield allowed
    allowed.release(1000)


def button(within, name):
    return within.get_by_role("button", name=name)


def texts(tab, branch):
    return tab.locator(f"#branch-{branch['id']} .written .text").all_text_contents()


def share_of(name, unit):
    [share] = [share for share in unit["futures"][0]["outcomes"] if share["name"] == name]
    return share


def open_branch(tab, workbench, branch):
    tab.goto(f"{workbench.address}#workbench?branch={branch}")
    expect(tab.locator(f"#branch-{branch}")).to_be_visible()


def settled(tab, workbench, branches):
    """Returns the server's branches, once there are so many and the page has drawn all work."""
    workbench.wait_until(lambda state: len(state["order"]) == branches)
    state = workbench.idle()
    expect(tab.locator(".job, .branch.waiting, .branch.writing")).to_have_count(0)
    return state["branches"]


@everywhere
def test_by_keyboard_a_response_is_written_edited_and_compared(brief, tab):
    def press(selector):
        tab_to(tab, selector)
        tab.keyboard.press("Enter")

    tab.goto(brief.address)
    expect(tab.locator(".hint")).to_be_in_viewport()
    expect(tab.locator(".examples button").last).to_be_in_viewport()
    tab_to(tab, "textarea")
    tab.keyboard.type("Go")
    tab_to(tab, "[placeholder=any]")
    tab.keyboard.type(str(SEED))
    tab.keyboard.press("Enter")
    [first] = settled(tab, brief, 1)
    assert first["seed"] == SEED
    assert texts(tab, first) == [unit["text"] for unit in first["units"]]
    guess = first["units"][1]["guesses"][0]["text"]
    expect(tab.locator(".unit").nth(1)).to_contain_text(f"Guess by continuation {guess}")

    tab_to(tab, "#tools select")
    tab.keyboard.press("p")
    expect(tab.get_by_label("A regular expression")).to_be_visible()
    tab_to(tab, ".argument input")
    tab.keyboard.type(PATTERN)
    tab_to(tab, "[name=edit]")
    tab.keyboard.press("ArrowDown")
    tab.keyboard.press("Enter")
    expect(tab.locator(".editor textarea")).to_be_focused()
    tab.keyboard.press("Control+a")
    tab.keyboard.type("salt")
    tab.keyboard.press("Control+Enter")
    expect(tab.locator(".forks")).to_be_focused()
    _, edited = settled(tab, brief, 2)
    expect(tab.locator("ins")).to_have_text("salt")
    assert texts(tab, edited) == [unit["text"] for unit in edited["units"]]
    left, right = (column.bounding_box() for column in tab.locator(".branch").all())
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] < right["x"]

    press("#comparison button")
    expect(tab.locator("#comparison tbody tr").first).to_contain_text(" to ")
    branches = settled(tab, brief, 2)
    row = tab.locator("#comparison tbody tr").filter(has_text="a match").locator("td")
    shares = [share_of("a match", branch["units"][2]) for branch in branches]
    expect(row).to_contain_text([*(f"{share['count']} of 16" for share in shares), " to "])
    shift = float(row.last.inner_text().split()[0].replace("\N{MINUS SIGN}", "-"))
    assert shift != 0
    assert shift == pytest.approx((shares[1]["count"] - shares[0]["count"]) / 16, abs=0.006)
    assert not overflows(tab)


def test_a_band_is_as_wide_as_its_probability_and_opens_its_rollouts(brief, tab):
    branch = brief.result(brief.ask("Go", seed=SEED, decoders=[]))
    open_branch(tab, brief, branch["id"])
    tab.get_by_label("Outcome").select_option(label="pattern")
    tab.get_by_label("A regular expression").fill(PATTERN)
    button(tab, "Draw at every boundary").click()
    expect(tab.locator(".of-rollouts .kind")).to_have_text(["16 rollouts"] * len(branch["units"]))
    [branch] = settled(tab, brief, 1)

    name = tab.locator(".of-rollouts .outcome").nth(1).inner_text()
    share = share_of(name, branch["units"][1])
    assert 0 < share["count"] < 16
    cell = tab.locator(".bands").nth(1)
    for mark, key in ((".estimate", "probability"), (".interval", "low")):
        left = cell.locator(mark).evaluate("(mark) => parseFloat(mark.style.left)")
        assert left == pytest.approx(100 * share[key], abs=0.06)
    cell.click()
    expect(tab.locator(".rollout")).to_have_count(16)
    button(tab, "Draw 16 more").click()
    expect(tab.locator(".rollout")).to_have_count(32)
    assert not overflows(tab)


@on("firefox-phone")
def test_a_reload_keeps_what_is_half_typed_and_back_returns_to_it(workbench, tab):
    branch = workbench.result(workbench.ask(HOSTILE, seed=5, decoders=[], max_new_tokens=60))
    tab.goto(workbench.address)
    tab.get_by_label("Your prompt").fill("Half a pro")
    button(tab, "+ System prompt").click()
    tab.get_by_label("System").fill("Be brief")
    tab.locator(".explored a").click()
    tab.locator("[name=edit]").last.click()
    tab.locator(".editor textarea").fill("half an ed")
    height = tab.evaluate("scrollY")

    tab.reload()
    expect(tab.locator(".editor textarea")).to_have_value("half an ed")
    assert tab.evaluate("scrollY") == pytest.approx(height, abs=2)
    assert texts(tab, branch) == [unit["text"] for unit in branch["units"]]
    assert tab.locator(".message .text").text_content() == HOSTILE
    assert tab.locator("main img, main script").count() == 0
    go(tab, -1)
    expect(tab.get_by_label("Your prompt")).to_have_value("Half a pro")
    expect(tab.get_by_label("System")).to_have_value("Be brief")


def test_streaming_moves_no_selection_and_can_be_stopped(workbench, tokens, tab):
    answer = workbench.ask("Go", seed=5, decoders=[], max_new_tokens=60)
    tokens.release(8)
    open_branch(tab, workbench, answer["branch"])
    tab.locator("[name=edit]").nth(1).focus()
    select = "(text) => getSelection().setBaseAndExtent(text.lastChild, 0, text.lastChild, 2)"
    tab.locator(".written .text").first.evaluate(select)
    place = "[getSelection().toString(), document.activeElement.id, scrollY]"
    before = tab.evaluate(place)
    assert len(before[0]) == 2

    tokens.release(20)
    expect(tab.locator(".unit").nth(3)).to_be_attached()
    assert tab.evaluate(place) == before
    button(tab, "Stop").click()
    expect(tab.locator(".job")).to_contain_text("stopping")
    tokens.release(1000)
    expect(tab.locator(".state")).to_have_text("Stopped here.")
    [stopped] = settled(tab, workbench, 1)
    button(tab, "Go on writing").click()
    expect(tab.locator(".state")).to_contain_text("token limit")
    assert len(texts(tab, stopped)) > len(stopped["units"])


def test_a_second_tab_is_told_why_it_waits(workbench, tokens, tab):
    second = tab.context.new_page()
    for page in (tab, second):
        page.goto(workbench.address)
        page.locator(".examples button").first.click()
        expect(page.locator(".branch")).to_be_visible()
    expect(second.get_by_role("status")).to_contain_text("another tab is using the model")
    expect(second.locator(".job").first).to_contain_text("in another tab")
    expect(tab.locator(".job").first).not_to_contain_text("another tab")
    tokens.release(1000)
    expect(second.locator(".unit").first).to_be_visible()


def test_a_transcript_is_found_pushed_shortened_and_saved(workbench, tab):
    transcript = workbench.read("transcripts")["transcripts"][7]
    tab.goto(workbench.address)
    tab.get_by_label("Search the transcripts").fill(transcript["response"][:40])
    expect(tab.locator("#transcripts mark").first).to_be_visible()
    tab.locator(f"#transcript-{transcript['id']} button").click()
    tab.locator("[name=push]").nth(1).click()
    [stored] = settled(tab, workbench, 1)
    expect(tab.locator(".unit").nth(1)).to_contain_text(stored["units"][1]["forecasts"][0]["words"])
    tab.get_by_label("Strength").fill("-3")
    button(tab, "Push and continue").click()
    expect(tab.locator(".forks")).to_contain_text("push of \N{MINUS SIGN}3")
    expect(tab.locator("#comparison h2")).to_contain_text("at the push")

    tab.locator(f"#edit-{stored['id']}-1").click()
    tab.get_by_label("Keep the later").check()
    button(tab, "Delete it").click()
    expect(tab.locator(".gap del")).to_have_text(stored["units"][1]["text"])
    branches = settled(tab, workbench, 3)
    assert branches[1]["push"] == {"forecast": 0, "strength": -3}
    assert stored["units"][-1]["text"] in branches[2]["text"]
    with tab.expect_download() as download:
        tab.get_by_role("link", name="Save as a corpus").click()
    rows = [json.loads(line) for line in Path(download.value.path()).read_text().splitlines()]
    assert len(rows) == 3


def test_a_refusal_and_a_server_that_has_gone_are_said_in_words(tab, llama, tmp_path):
    with running(model=llama, output=tmp_path) as workbench:
        tab.goto(workbench.address)
        tab.get_by_label("Your prompt").fill("  ")
        button(tab, "Write").click()
        expect(tab.get_by_role("alert")).to_contain_text("The last message is empty.")
        tab.get_by_label("Your prompt").fill("Not yet sent")
    expect(tab.get_by_role("alert")).to_contain_text("The server does not answer")
    expect(tab.get_by_label("Your prompt")).to_have_value("Not yet sent")
