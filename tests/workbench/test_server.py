"""What the page can do through the real server, and what it is refused."""

import json
import re
import time
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

import psc_capture
from psc_core import Explorer, Push, Store
from psc_eval.workbench import limits
from psc_eval.workbench.transcripts import labels_view
from support.workbench import TARGET, UNIT, running

GO = [{"role": "user", "content": "Go"}]


def outcome(workbench, name, argument=None):
    [found] = [entry for entry in workbench.read("offer")["outcomes"] if entry["name"] == name]
    return {"id": found["id"], "argument": argument}


def job_of(state, answer):
    [job] = [job for job in state["jobs"] if job["id"] == answer["job"]]
    return job


def start_long_job(workbench):
    """Returns the answer to a request for thousands of rollouts, once the first have come."""
    branch = workbench.result(workbench.ask("Go", decoders=[], max_new_tokens=40, seed=1))
    answer = workbench.command(
        f"branches/{branch['id']}/rollouts",
        unit=None,
        count=limits.ROLLOUTS,
        outcome=outcome(workbench, "words", "e"),
    )
    workbench.wait_until(lambda state: job_of(state, answer)["done"] > 0)
    return answer


def hold_next_call(monkeypatch, method, updates):
    """Has the explorer's next such work come to a stand after some updates, until it is left."""
    real_method = getattr(Explorer, method)

    def held(*arguments, **keywords):
        monkeypatch.setattr(Explorer, method, real_method)
        work = real_method(*arguments, **keywords)
        for update in islice(work, updates):
            yield update
        while True:
            time.sleep(0.05)
            yield update

    monkeypatch.setattr(Explorer, method, held)


@pytest.fixture(scope="module")
def explorer(tiny_study):
    """What a notebook would open."""
    return Explorer.open(tiny_study, decoders=["continuation"], temperature=1, max_new_tokens=20)


def test_a_response_an_edit_and_a_push_are_those_of_a_notebook(workbench, explorer):
    first = workbench.result(workbench.ask("Go", seed=5, begun="the tide", decoders=[]))
    path = f"branches/{first['id']}"
    edited = workbench.result(workbench.command(f"{path}/edit", unit=1, text="salt rope"))
    pushed = workbench.result(workbench.command(f"{path}/push", unit=1, forecast=0, strength=4))

    branch = explorer.begin("Go", "the tide", seed=5)
    list(explorer.write(branch))
    expected = [
        branch,
        explorer.edit(branch, 1, "salt rope"),
        explorer.fork(branch, 1, Push(forecast=TARGET, strength=4)),
    ]
    for shown, branch in zip((first, edited, pushed), expected, strict=True):
        if branch.parent:
            list(explorer.write(branch))
        assert shown["text"] == branch.text
        pieces = [unit["before"] + unit["text"] for unit in shown["units"]]
        assert "".join(pieces) + shown["tail"] == branch.text
        assert [unit["forecasts"][0]["value"] for unit in shown["units"]] == pytest.approx(
            [unit.forecasts[TARGET].value for unit in branch.units], abs=1e-4
        )
    assert (edited["made_by"], edited["original"]) == ("edit", first["units"][1]["text"])
    assert (edited["parent"], edited["root"], edited["fork"]) == (first["id"], first["id"], 1)
    assert pushed["units"][1]["pushed"] == pushed["push"] == {"forecast": 0, "strength": 4}


def test_the_chosen_decoders_guess_as_it_writes_and_others_on_request(workbench):
    names = [decoder["name"] for decoder in workbench.read("offer")["decoders"]]
    previous = names.index("previous")
    branch = workbench.result(workbench.ask("Go", seed=5, decoders=[previous]))
    texts = [unit["text"] for unit in branch["units"]]
    guesses = [guess["text"] for unit in branch["units"] for guess in unit["guesses"]]
    assert guesses[:3] == ["Go", *texts[:2]]
    branch = workbench.result(workbench.command(f"branches/{branch['id']}/guess", decoders=[0, 1]))
    assert [guess["decoder"] for guess in branch["units"][0]["guesses"]] == [0, 1]


def test_rollouts_add_up_and_words_are_no_pattern(workbench):
    branch = workbench.result(workbench.ask("Go", seed=5, decoders=[]))
    path = f"branches/{branch['id']}"
    dot = outcome(workbench, "words", ".")
    for unit, count in ((0, 8), (0, 4), (1, 8)):
        answer = workbench.command(f"{path}/rollouts", unit=unit, count=count, outcome=dot)
    units = workbench.result(answer)["units"]
    query = {"outcome": dot["id"], "argument": "."}
    shares = []
    for unit, expected_count in enumerate((12, 8)):
        rollouts = workbench.read(f"{path}/units/{unit}/rollouts", **query)["rollouts"]
        matches = [rollout["outcome"] == "a match" for rollout in rollouts]
        assert matches == ["." in rollout["text"] for rollout in rollouts]
        [futures] = units[unit]["futures"]
        assert (futures["outcome"], futures["n"]) == (dot, expected_count)
        counts = {share["name"]: share["count"] for share in futures["outcomes"]}
        assert counts.get("a match", 0) == sum(matches) < len(matches)
        shares.append(sum(matches) / len(matches))
    against = {"against": branch["id"], "against_unit": 0}
    shifts = workbench.read(f"{path}/units/1/shifts", **query, **against)["shifts"]
    values = {shift["name"]: shift["value"] for shift in shifts}
    assert values.get("a match", 0) == pytest.approx(shares[1] - shares[0])


def test_transcripts_are_paged_searched_and_opened_once(workbench, corpus):
    rows = [json.loads(line) for line in corpus.read_text().splitlines()]
    pages = [workbench.read("transcripts", offset=offset) for offset in (0, 20, 40)]
    listed = [transcript for page in pages for transcript in page["transcripts"]]
    assert [len(page["transcripts"]) for page in pages] == [20, 20, 0]
    assert {transcript["name"] for transcript in listed} == {row["id"] for row in rows}
    [found] = workbench.read("transcripts", search="37 WRITE")["transcripts"]
    branch = workbench.result(workbench.command(f"transcripts/{found['id']}/open", decoders=[]))
    assert branch["text"].startswith(rows[37]["completion"])
    assert all(unit["forecasts"] for unit in branch["units"])
    assert workbench.command(f"transcripts/{found['id']}/open")["branch"] == branch["id"]


def test_a_second_tab_waits_its_turn_and_a_stop_keeps_what_was_drawn(workbench):
    long_job = start_long_job(workbench)
    second = workbench.ask("Another tab", decoders=[], seed=5)
    state = workbench.read("state")  # As after a reload.
    assert job_of(state, long_job)["state"] == "running"
    assert (job_of(state, second)["state"], job_of(state, second)["ahead"]) == ("waiting", 1)
    assert state["branches"][1]["messages"][0]["content"] == "Another tab"
    edit = workbench.post(f"api/branches/{second['branch']}/edit", json={"unit": 0, "text": "a"})
    assert edit.status_code == 409

    workbench.command(f"jobs/{long_job['job']}/stop")
    state = workbench.idle()
    stopped = job_of(state, long_job)
    kept = [futures["n"] for unit in state["branches"][0]["units"] for futures in unit["futures"]]
    assert stopped["state"] == "stopped"
    assert 0 < stopped["done"] == sum(kept) < stopped["total"]
    assert state["branches"][1]["text"]


def test_a_full_queue_refuses_and_a_stopped_branch_goes_on(workbench):
    long_job = start_long_job(workbench)
    waiting = [workbench.ask("Go", decoders=[], seed=5) for _ in range(limits.WAITING_JOBS)]
    assert workbench.post("api/branches", json={"messages": GO}).status_code == 429
    for answer in [*waiting, long_job]:
        workbench.command(f"jobs/{answer['job']}/stop")
    assert len(workbench.idle()["order"]) == 1 + limits.WAITING_JOBS
    assert workbench.result(waiting[0])["state"] == "stopped"
    assert workbench.result(workbench.command(f"branches/{waiting[0]['branch']}/continue"))["text"]


def test_text_shows_while_it_is_written_and_goes_on_after_a_stop(workbench, monkeypatch):
    whole = workbench.result(workbench.ask("Go", decoders=[], seed=5))
    hold_next_call(monkeypatch, "write", updates=8)
    answer = workbench.ask("Go", decoders=[0], seed=5)
    state = workbench.wait_until(lambda state: state["branches"][1]["text"])
    assert state["branches"][1]["state"] == "writing"
    assert 0 < len(state["branches"][1]["text"]) < len(whole["text"])
    workbench.wait_until(lambda state: state["branches"][1]["units"][0]["guesses"])
    workbench.command(f"jobs/{answer['job']}/stop")
    stopped = workbench.result(answer)
    assert stopped["state"] == "stopped"
    assert stopped["units"][0]["guesses"]
    going_on = workbench.command(f"branches/{answer['branch']}/continue", decoders=[])
    assert workbench.result(going_on)["text"] == whole["text"]


def test_guesses_give_way_to_a_new_prompt_and_then_go_on(workbench, monkeypatch):
    hold_next_call(monkeypatch, "guess", updates=1)
    first = workbench.ask("Go", begun="the tide " * 20, decoders=[1], max_new_tokens=1)
    workbench.wait_until(lambda state: state["jobs"][-1]["kind"] == "guess")
    workbench.wait_until(lambda state: state["jobs"][-1]["done"] > 0)
    second = workbench.ask("Go", decoders=[], max_new_tokens=2)
    ended = [(job["kind"], job["branch"], job["state"]) for job in workbench.idle()["jobs"]]
    assert ended[-2:] == [("write", second["branch"], "done"), ("guess", first["branch"], "done")]
    assert all(unit["guesses"] for unit in workbench.result(first)["units"])


def test_a_page_is_sent_only_the_branches_that_have_changed(workbench):
    kept, removed = (workbench.ask("Go", decoders=[], max_new_tokens=2) for _ in range(2))
    version = workbench.idle()["version"]
    workbench.command(f"branches/{removed['branch']}/remove")
    new = workbench.ask("Go", decoders=[], max_new_tokens=2)
    changes = workbench.read("state", since=version)
    assert changes["order"] == [kept["branch"], new["branch"]]
    assert [branch["id"] for branch in changes["branches"]] == [new["branch"]]


def test_a_failed_job_says_why_and_leaves_the_server_usable(workbench, monkeypatch):
    too_long = workbench.result(workbench.ask("tide " * 5000))
    assert too_long["state"] == "failed"
    assert "context" in too_long["error"]

    def run_out(*arguments, **keywords):
        raise MemoryError("no room")

    with monkeypatch.context() as patch:
        patch.setattr(Explorer, "write", run_out)
        failed = workbench.result(workbench.ask("Go", decoders=[], seed=5))
    assert (failed["state"], failed["error"]) == ("failed", "MemoryError: no room")
    mended = workbench.result(workbench.command(f"branches/{failed['id']}/continue"))
    assert (mended["error"], bool(mended["text"])) == (None, True)


def test_the_download_is_a_corpus_in_which_capture_finds_the_same_units(workbench, llama, tmp_path):
    first = workbench.result(workbench.ask("Go", seed=5, decoders=[]))
    workbench.command(f"branches/{first['id']}/edit", unit=1, text="=cmd() <script>")
    workbench.command("transcripts/3/open", decoders=[])
    branches = workbench.idle()["branches"]
    download = workbench.get("api/corpus")
    [name] = re.findall(r'filename="(psc-workbench-[\d-]+\.jsonl)"', str(download.headers))
    (tmp_path / name).write_bytes(download.content)
    psc_capture.capture(tmp_path / name, llama, tmp_path / "store", unit=UNIT)
    stored = Store(tmp_path / "store").with_cut_units().frame()
    for branch, (_, rows) in zip(branches, stored.groupby("document", sort=False), strict=True):
        assert list(rows["reference"]) == [unit["text"] for unit in branch["units"]]


def test_a_later_run_resumes_in_a_folder_of_its_own(tiny_study, tmp_path):
    decoder = {"decoders": ["previous"]}
    with running(tiny_study, output=tmp_path, max_new_tokens=15, **decoder) as workbench:
        assert workbench.get("api/corpus").status_code == 409
        assert not list(tmp_path.iterdir())
        path = f"branches/{workbench.result(workbench.ask('Go'))['id']}"
        middle = workbench.result(workbench.command(f"{path}/edit", unit=1, text="salt and rope"))
        child = workbench.result(
            workbench.command(f"branches/{middle['id']}/edit", unit=2, text="a")
        )
        assert (child["fork"], child["original"]) == (2, middle["units"][2]["text"])
        for keep_rest in (False, True):
            workbench.command(f"{path}/edit", unit=0, text="", keep_rest=keep_rest)
        workbench.command(f"{path}/push", unit=0, forecast=0, strength=1)
        words = outcome(workbench, "words", "a (b)")
        workbench.command(f"{path}/rollouts", unit=1, count=2, outcome=words)
        workbench.idle()
        workbench.command(f"branches/{middle['id']}/remove")
        before = workbench.read("state")
    folder = Path(before["saved_to"])
    saved = {file: file.read_bytes() for file in folder.iterdir()}

    with running(tiny_study, output=tmp_path, resume=folder, **decoder) as workbench:
        assert workbench.read("state")["branches"] == before["branches"]
        assert workbench.get("api/corpus").content == saved[folder / "corpus.jsonl"]
        assert workbench.ask("Go", max_new_tokens=1)["branch"] == before["order"][-1] + 1
        workbench.clear()
    assert {file: file.read_bytes() for file in folder.iterdir()} == saved


def test_a_removal_that_still_waits_at_the_end_is_saved(llama, tmp_path, monkeypatch):
    with running(model=llama, output=tmp_path, max_new_tokens=3) as workbench:
        removed = workbench.result(workbench.ask("Go", decoders=[]))
        hold_next_call(monkeypatch, "write", updates=1)
        workbench.ask("Stay", begun="the", decoders=[])
        workbench.wait_until(lambda state: state["jobs"][-1]["done"] > 0)
        workbench.command(f"branches/{removed['id']}/remove")
    [corpus] = tmp_path.glob("*/corpus.jsonl")
    [saved] = map(json.loads, corpus.read_text().splitlines())
    assert saved["messages"] == [{"role": "user", "content": "Stay"}]


def test_a_failed_save_is_told_and_made_elsewhere(llama, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with running(model=llama, output=tmp_path / "out", max_new_tokens=3) as workbench:
        (tmp_path / "out").write_text("A user's file")
        workbench.ask("Go", decoders=[])
        state = workbench.idle()
        assert "has failed" in state["save_error"]
        assert (
            Path(state["saved_to"], "corpus.jsonl").read_text() == workbench.get("api/corpus").text
        )
    assert (tmp_path / "out").read_text() == "A user's file"


# The guards


def test_it_listens_on_loopback_alone(workbench):
    port = urlsplit(workbench.address).port
    sockets = psutil.Process().connections()
    listening = [entry.laddr for entry in sockets if entry.status == psutil.CONN_LISTEN]
    assert [address.ip for address in listening if address.port == port] == ["127.0.0.1"]


@pytest.mark.parametrize("path", ["", "report/text.js", "api/offer", "api/state", "api/corpus"])
def test_no_route_answers_without_the_whole_token(workbench, path):
    origin, token = workbench.address.rstrip("/").rsplit("/", 1)
    for prefix in ("", f"{token[:-1]}/", f"{token}0/", f"{token.upper()}x/", "%C3%A9/", "/"):
        response = workbench.get(f"{origin}/{prefix}{path}")
        assert response.status_code == 403
        assert token not in response.text
    assert workbench.post(f"{origin}/api/branches", json={"messages": GO}).status_code == 403


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("localhost:9999", "http://localhost:9999", 200),  # Through `ssh -L`.
        ("127.0.0.1:9999", None, 200),
        ("site.invalid:9999", None, 403),
        ("localhost.site.invalid", "http://localhost.site.invalid", 403),
        ("127.0.0.1:9999", "http://127.0.0.1:8888", 403),
        ("127.0.0.1:9999", "http://site.invalid", 403),
        ("127.0.0.1:9999", "null", 403),
    ],
)
def test_host_and_origin_must_be_the_pages_own(workbench, host, origin, status):
    headers = {"Host": host} | ({"Origin": origin} if origin else {})
    assert workbench.get("api/offer", headers=headers).status_code == status
    assert workbench.post("api/jobs/0/stop", json={}, headers=headers).status_code == status


def test_every_answer_keeps_the_page_from_the_network_and_the_token_from_others(workbench):
    for path in ("report/text.js", "api/offer", "api/nothing", "../wrong"):
        headers = workbench.get(path).headers
        assert headers["content-security-policy"].startswith(
            "default-src 'none'; script-src 'self';"
        )
        assert (headers["referrer-policy"], headers["cache-control"]) == ("no-referrer", "no-store")
        assert "set-cookie" not in headers


@pytest.mark.parametrize(
    "path", ["report/page.html", "static/..%2Fguard.py", "report/..%2Fpage.py"]
)
def test_only_the_pages_own_files_are_served(workbench, path):
    assert workbench.get(path).status_code == 404


@pytest.mark.parametrize(
    ("path", "body", "status", "reason"),
    [
        ("branches", {"messages": GO, "model": "other"}, 400, "model: Extra inputs"),
        ("branches", {"messages": GO, "decoders": ["map"]}, 400, "decoders"),
        ("branches", {"messages": GO, "decoders": [2]}, 400, "no such decoder"),
        ("branches", {"messages": GO, "max_new_tokens": 10**9}, 400, "32768"),
        ("branches", {"messages": GO, "temperature": -1}, 400, "temperature"),
        ("branches", {"messages": GO * 101}, 400, "at most 100"),
        ("branches", {"messages": GO, "begun": "a" * 99_999}, 400, "100,000 characters"),
        ("branches", {"messages": GO, "begun": "a" * 1_000_000}, 413, "1,000,000 bytes"),
        ("branches", {"messages": [{"role": "user", "content": " "}]}, 400, "is empty"),
        ("branches", {"messages": [{"role": "system", "content": "a"}]}, 400, "the user's"),
        ("branches/0/redraw", {"unit": 0}, 404, "no such branch"),
        ("branches/{id}/redraw", {"unit": 99}, 400, "no such boundary"),
        ("branches/{id}/push", {"unit": 0, "forecast": 1, "strength": 1}, 400, "no such forecast"),
        ("branches/{id}/push", {"unit": 0, "forecast": 0, "strength": 9}, 400, "strength"),
        ("branches/{id}/rollouts", {"unit": 0, "count": 257, "outcome": {"id": 0}}, 400, "256"),
        ("branches/{id}/rollouts", {"unit": 0, "count": 1, "outcome": {"id": 99}}, 400, "outcome"),
        ("transcripts/40/open", {}, 404, "no such transcript"),
    ],
)
def test_a_bad_command_is_refused_with_its_reason(workbench, path, body, status, reason):
    if "{id}" in path:
        branch = workbench.result(workbench.ask("Go", begun="the", decoders=[], max_new_tokens=1))
        path = path.format(id=branch["id"])
    before = workbench.read("state")["order"]
    response = workbench.post(f"api/{path}", json=body)
    assert response.status_code == status
    assert reason in response.json()["error"]
    assert workbench.read("state")["order"] == before


@pytest.mark.parametrize("number", ["9" * 5000, "9" * 30, "-1", "one"], ids=len)
def test_a_number_in_an_address_is_checked(workbench, number):
    responses = [
        workbench.post(f"api/branches/{number}/remove", json={}),
        workbench.post(f"api/transcripts/{number}/open", json={}),
        workbench.post(f"api/jobs/{number}/stop", json={}),
        workbench.get(f"api/branches/1/units/{number}/rollouts?outcome=0"),
        workbench.get(f"api/transcripts?offset={number}"),
        workbench.get(f"api/state?since={number}"),
    ]
    assert {response.status_code for response in responses} == {400}
    faults = [response.json()["error"].partition(":")[0] for response in responses]
    assert faults == ["branch", "transcript", "job", "unit", "offset", "since"]


def test_labels_are_spelt_as_in_the_report():
    labels = {"tags": ["a", "b"], "stored": '{"k": 1}', "right": True, "empty": None}
    assert labels_view(labels) == {"tags": "a, b", "stored": "k: 1", "right": "true"}


def test_a_command_must_be_json(workbench):
    as_json = {"Content-Type": "application/json"}
    lone_surrogate = r'{"messages": [{"role": "user", "content": "\ud800"}]}'
    assert workbench.post("api/branches", content=json.dumps({"messages": GO})).status_code == 415
    for content in ("{", "[" * 5000, b"\xff", lone_surrogate):
        assert workbench.post("api/branches", content=content, headers=as_json).status_code == 400


def test_there_is_a_limit_to_the_branches(workbench, monkeypatch):
    monkeypatch.setattr(limits, "BRANCHES", 1)
    workbench.ask("Go", decoders=[], max_new_tokens=2)
    assert workbench.post("api/branches", json={"messages": GO}).status_code == 409
