"""The importer of OpenAI's batches. The responses are checked against the SDK's own types."""

import pytest
from openai.types.chat import ChatCompletion

from psc_core import PscError, internal, read_corpus
from support.tables import write_jsonl

CALL = {"id": "c", "type": "function", "function": {"name": "tide", "arguments": '{"at": null}'}}
TOOLS = [{"type": "function", "function": {"name": "tide", "parameters": {"type": "object"}}}]


def request(custom_id, url="/v1/chat/completions", **body):
    body = body or {"messages": [{"role": "user", "content": f"Question {custom_id}"}]}
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": {"model": "m", **body}}


def result(custom_id, body, status=200):
    response = {"status_code": status, "request_id": "r", "body": body}
    return {"id": "batch_req", "custom_id": custom_id, "response": response, "error": None}


def chat(custom_id, *messages, reason="stop"):
    choices = [
        {"index": index, "message": {"role": "assistant", **message}, "finish_reason": reason}
        for index, message in enumerate(messages or [{"content": f"Answer {custom_id}"}])
    ]
    body = ChatCompletion(
        id="c", choices=choices, created=0, model="gpt-4o", object="chat.completion"
    )
    return result(custom_id, body.model_dump())


def write_batch(folder, requests, results):
    folder.mkdir(exist_ok=True)
    write_jsonl(folder / "requests.jsonl", requests)
    write_jsonl(folder / "batch_abc_output.jsonl", results)
    return folder


@pytest.mark.parametrize("named", ["", "requests.jsonl", "batch_abc_output.jsonl"])
def test_responses_are_joined_by_id_and_failures_are_counted(tmp_path, named):
    expired = {"custom_id": "d", "response": None, "error": {"code": "batch_expired"}}
    refused = result("b", {"error": {"message": "Too long."}}, status=400)
    write_batch(tmp_path, map(request, "abcde"), [expired, chat("c"), refused, chat("a")])
    write_jsonl(tmp_path / "notes.jsonl", [{"custom_id": "a", "response": "Fine."}])
    corpus = internal.Corpus(tmp_path / named)
    assert [(row.id, row.prompt, row.completion) for [row] in corpus] == [
        ("a", "Question a", "Answer a"),
        ("c", "Question c", "Answer c"),
    ]
    assert corpus.cautions("openai/gpt-4o") == [
        "3 of the 5 requests in requests.jsonl failed or have no response, and are left out."
    ]


def test_choices_calls_and_the_requests_own_assistant_messages(tmp_path):
    history = [{"role": role, "content": role} for role in ("user", "assistant", "user")]
    requests = [request("a", messages=history, tools=TOOLS, metadata={"Topic": "tides"})]
    answers = chat("a", {"content": None, "tool_calls": [CALL]}, {"content": "It"}, reason="length")
    call, words = read_corpus(write_batch(tmp_path, requests, [answers]))
    assert (call.id, words.id, call.group, words.group) == ("a", "a~s2", "a", "a")
    assert call.tool_calls[0]["function"] == {"name": "tide", "arguments": {"at": None}}
    assert (words.turn, words.finished, len(words.history)) == (0, False, 3)
    assert (words.template_options, words.labels["topic"]) == ({"tools": TOOLS}, "tides")


def test_the_responses_and_the_completions_endpoints_are_read(tmp_path):
    requests = [
        request("a", "/v1/responses", input="When?", instructions="Be brief."),
        request("b", "/v1/completions", prompt="High tide is"),
    ]
    text = {"type": "output_text", "text": "At noon."}
    items = [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "The moon."}]},
        {"type": "message", "role": "assistant", "content": [text], "status": "completed"},
    ]
    choice = {"text": " at noon", "finish_reason": "length"}
    results = [result("a", {"output": items}), result("b", {"choices": [choice]})]
    first, second = read_corpus(write_batch(tmp_path, requests, results))
    assert [message["content"] for message in first.history] == ["Be brief.", "When?"]
    assert (first.reasoning, first.completion, first.finished) == ("The moon.", "At noon.", True)
    assert (second.templated, second.completion, second.finished) == (True, " at noon", False)


def test_files_that_may_be_of_different_batches_are_not_joined(tmp_path):
    write_batch(tmp_path, [request("a")], [chat("a"), chat("z")])
    with pytest.raises(PscError, match=r"answers 'z', which requests\.jsonl does not ask"):
        list(read_corpus(tmp_path))
    write_jsonl(tmp_path / "second.jsonl", [request("a")])
    with pytest.raises(PscError, match="each have the custom_id 'a'"):
        list(read_corpus(tmp_path / "requests.jsonl"))


def test_batches_in_folders_of_their_own_may_share_ids(tmp_path):
    write_batch(tmp_path / "one", [request("a")], [chat("a")])
    other = request("a", messages=[{"role": "user", "content": "Another"}])
    write_batch(tmp_path / "two", [other], [chat("a", {"content": "Its answer"})])
    assert [(row.group, row.prompt, row.completion) for row in read_corpus(tmp_path)] == [
        ("a", "Question a", "Answer a"),
        ("a#2", "Another", "Its answer"),
    ]


def test_an_input_alone_is_prompts_and_no_corpus(tmp_path):
    file = write_jsonl(tmp_path / "requests.jsonl", [request("a")])
    [[prompt]] = internal.Corpus(file, prompts=True)
    assert (prompt.id, prompt.prompt) == ("a", "Question a")
    with pytest.raises(PscError, match="Put the batch's input and output into one folder"):
        list(read_corpus(file))
