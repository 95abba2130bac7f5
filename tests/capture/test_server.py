"""`psc generate --api-base`, against scripted servers on loopback."""

import json
from pathlib import Path

import pytest

import psc_capture
from psc_capture.backends.server.chat import ChatGenerator
from psc_core import Document, PscError, Request, Sampling, Server, Workers, internal, read_corpus
from support.chat_server import chat_server
from support.tables import rows_of, write_jsonl

STANDARD = {"model", "messages", "max_tokens", "temperature", "top_p", "seed"}
COMPLAINTS = [
    "Unknown parameter: '{name}'.",
    "Unrecognized request argument supplied: {name}",
    "[{{'type': 'extra_forbidden', 'loc': ('body', '{name}')}}]",
    "unknown field `{name}`, expected one of `messages`, `max_tokens`, `temperature`, `top_p`",
]


@pytest.fixture
def generate(tmp_path):
    """Returns the corpus's rows and the server's requests."""

    def run(script, texts=("tide",), **settings):
        prompts = write_jsonl(tmp_path / "p.jsonl", [{"prompt": text} for text in texts])
        with chat_server(script) as (address, requests):
            psc_capture.generate(prompts, "m", tmp_path / "c.jsonl", api_base=address, **settings)
        return rows_of(tmp_path / "c.jsonl"), requests

    return run


def strict(complaint=COMPLAINTS[0], known=STANDARD):
    def script(request):
        if unknown := request.keys() - known:
            return ValueError(complaint.format(name=min(unknown)))
        return "Salt."

    return script


def refusing_fog(request):
    return ValueError("Too long.") if "fog" in str(request["messages"]) else "Salt."


def test_a_server_is_sent_the_neutral_settings_too(generate):
    _, [request] = generate(lambda request: "Salt.")
    expected = {"temperature": 0.3, "top_k": 50, "top_p": 1, "min_p": 0}
    expected |= {"repetition_penalty": 1, "repeat_penalty": 1}
    expected |= {"presence_penalty": 0, "frequency_penalty": 0}
    assert request.items() >= expected.items()


def test_what_a_server_is_sent_is_recorded(generate, tmp_path):
    settings = {"temperature": 1, "top_k": 7, "top_p": 0.9, "min_p": 0.1, "repetition_penalty": 1.2}
    _, [request] = generate(lambda request: "Salt.", **settings)
    assert request.items() >= settings.items()
    assert internal.earlier_provenance(tmp_path / "c.jsonl").settings.items() >= settings.items()


@pytest.mark.parametrize("complaint", COMPLAINTS)
@pytest.mark.parametrize("settings", [{"top_k": 0, "temperature": 0.3}, {"temperature": 0}])
def test_a_strict_server_goes_without_the_settings_that_do_nothing(generate, complaint, settings):
    rows, requests = generate(strict(complaint), **settings)
    assert rows[0]["completion"] == "Salt."
    assert requests[-1].keys() == STANDARD


def test_a_neutral_setting_that_a_server_refuses_is_left_out(generate):
    def script(request):
        return ValueError("`top_p` must be > 0.0 and < 1.0") if "top_p" in request else "Salt."

    assert generate(script)[0][0]["completion"] == "Salt."


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"top_k": 50}, "--top-k 0"),
        ({"min_p": 0.1}, "--min-p 0"),
        ({"repetition_penalty": 1.1}, "--repetition-penalty 1"),
        ({"template_options": {"enable_thinking": False}}, "Leave --template-option out"),
    ],
)
def test_a_refused_setting_that_would_do_something_is_an_error(
    generate, tmp_path, settings, advice
):
    with pytest.raises(PscError, match=advice):
        generate(strict(), **{"top_k": 0} | settings)
    assert not list(tmp_path.glob("c.jsonl*"))


def test_one_spelling_of_the_repetition_penalty_is_enough(generate):
    _, requests = generate(
        strict(known=STANDARD | {"repeat_penalty"}), top_k=0, repetition_penalty=2
    )
    assert requests[-1]["repeat_penalty"] == 2


@pytest.mark.parametrize("part_size", [1, 2, 4])
def test_a_refused_prompt_keeps_its_row_and_the_reason(generate, tmp_path, capsys, part_size):
    texts = ["fog", "tide", "salt", "fog top_p"]
    rows, _ = generate(refusing_fog, texts, workers=Workers(part_size=part_size))
    assert [row["server_error"] for row in rows] == ["Too long.", None, None, "Too long."]
    assert [row["completion"] or "" for row in rows] == ["", "Salt.", "Salt.", ""]
    assert [row["finished"] for row in rows] == [False, True, True, False]
    assert next(read_corpus(tmp_path / "c.jsonl")).server_error == "Too long."
    said = capsys.readouterr().err
    assert "refused 2 of 4 prompts" in said
    assert "0 of 2 responses were cut off" in said


@pytest.mark.parametrize(
    "script",
    [
        lambda request: 401,
        lambda request: 403,
        lambda request: 404,
        lambda request: ValueError("There is no such model."),
        refusing_fog,
    ],
)
def test_a_fault_that_hits_every_prompt_is_an_error_and_leaves_no_corpus(
    generate, tmp_path, script
):
    with pytest.raises(PscError, match="The server at --api-base"):
        generate(script, ["fog", "more fog"], workers=Workers(part_size=1))
    assert not list(tmp_path.glob("c.jsonl*"))


def test_a_fault_that_starts_midway_is_not_taken_for_refused_prompts(generate):
    answers = iter(["Salt."])
    with pytest.raises(PscError, match="No credit"):
        generate(lambda request: next(answers, ValueError("No credit.")), "abc", concurrency=1)


def test_the_key_is_not_written_into_a_corpus(generate, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    rows, _ = generate(lambda request: 400 if "fog" in str(request) else "Salt.", ["fog", "tide"])
    assert rows[0]["server_error"] == "no: Bearer [key]"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (
            {"content": "\n\nSo.\n", "reasoning_content": "", "reasoning": "\nHm.\n\n"},
            {"completion": "\n\nSo.\n", "reasoning": "\nHm.\n\n", "finished": True},
        ),
        (
            ({"content": None, "reasoning_content": "\nHm"}, "length"),
            {"reasoning": "\nHm", "finished": False, "server_error": None},
        ),
        ("<think>\nHm.", {"completion": "<think>\nHm.", "finished": False}),
        (("So.", "eos_token"), {"finished": True}),
        ({"content": [{"type": "text", "text": "So."}]}, {"completion": "So."}),
        ({"content": None, "refusal": "I cannot."}, {"completion": "I cannot.", "finished": True}),
        (
            ({"content": None}, "content_filter"),
            {"server_error": "The server's content filter withheld the response."},
        ),
    ],
)
def test_a_reply_is_kept_as_the_server_gave_it(generate, reply, expected):
    rows, _ = generate(lambda request: reply if "fog" in str(request) else "Salt.", ["fog", "tide"])
    assert rows[0].items() >= expected.items()


def test_a_corpus_begun_with_the_servers_sampling_defaults_is_not_resumed(generate, tmp_path):
    halves = {"texts": "ab", "workers": Workers(part_size=1)}
    with pytest.raises(PscError, match="failed"):
        generate(
            lambda request: 401 if request["messages"][0]["content"] == "b" else "So.", **halves
        )
    begun = Path(tmp_path, "c.jsonl.parts", "provenance.json")
    header = json.loads(begun.read_text())
    del header["settings"]["top_p"]
    begun.write_text(json.dumps(header))
    with pytest.raises(PscError, match="begun with the server's own top-p"):
        generate(lambda request: "So.", **halves)


def test_a_server_refuses_requests_beyond_its_abilities_before_it_is_asked():
    with chat_server(lambda request: "So.") as (address, requests):
        server = ChatGenerator("served", Server(address, 1), control=Document(prompt="Say OK."))
        chat, whole = Request([], conversation=Document(prompt="a")), Sampling(one_paragraph=False)
        with pytest.raises(PscError, match="cannot bias tokens or continue given tokens"):
            server.generate([chat, Request([5, 6], bias={7: 1.0})], whole)
        with pytest.raises(PscError, match="cannot stop at the end of a unit"):
            server.generate([chat], Sampling())
        assert not requests
        assert [generation.text for generation in server.generate([chat], whole)] == ["So."]
        server.generate([Request([], conversation=Document(prompt="a"), max_new_tokens=3)], whole)
        assert [request["max_tokens"] for request in requests] == [128, 3]
