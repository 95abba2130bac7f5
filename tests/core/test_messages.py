"""Conversations as APIs and logs write them."""

import csv
import hashlib
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openai.types.chat.chat_completion import Choice
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseReasoningItem,
)

from psc_core import PscError, read_corpus
from psc_core.internal import Corpus
from support.tables import write_jsonl

THOUGHT = "\nTwo and three.\n\nThat is five.\n"
USER = {"role": "user", "content": "Add them."}
ANSWER = {"role": "assistant", "content": "Five."}
REASONED = ANSWER | {"reasoning_content": THOUGHT}
TEXT = {"type": "text", "text": "Five."}
LONG = "x" * 1_000_001


@pytest.fixture
def read(tmp_path):
    def documents(*rows, column="prompt", prompts=False):
        corpus = Corpus(write_jsonl(tmp_path / "rows.jsonl", rows), column, prompts)
        return [document for row in corpus for document in row]

    return documents


def assistant(*parts):
    return {"role": "assistant", "content": list(parts)}


def output_item(part, status="completed"):
    item = ResponseOutputMessage(
        id="m", type="message", role="assistant", status=status, content=[part]
    )
    return item.model_dump()


def reasoning_item(summary=None, text=None):
    return ResponseReasoningItem(
        id="r",
        type="reasoning",
        summary=[{"type": "summary_text", "text": summary}] if summary else [],
        content=[{"type": "reasoning_text", "text": text}] if text else None,
        encrypted_content="gAAA",
    ).model_dump()


OUTPUT = output_item({"type": "output_text", "text": "Five.", "annotations": []})


@pytest.mark.parametrize(
    "response",
    [
        [REASONED],
        [ANSWER | {"reasoning": THOUGHT, "reasoning_content": THOUGHT}],
        [ANSWER | {"thinking": THOUGHT}],
        [ANSWER | {"reasoning_details": [{"type": "reasoning.text", "text": THOUGHT}]}],
        [assistant({"type": "thinking", "thinking": THOUGHT, "signature": "Eq"}, TEXT)],
        [assistant({"type": "thinking", "thinking": THOUGHT}, TEXT) | {"reasoning": THOUGHT}],
        [assistant({"type": "thinking", "thinking": [TEXT | {"text": THOUGHT}]}, TEXT)],
        [assistant({"type": "reasoning", "reasoning": THOUGHT, "summary": "Sum."}, TEXT)],
        [
            assistant(
                {"type": "reasoning", "reasoning": "Eq", "redacted": True, "summary": THOUGHT}, TEXT
            )
        ],
        [{"role": "model", "parts": [{"text": THOUGHT, "thought": True}, {"text": "Five."}]}],
        [{"from": "gpt", "value": "Five.", "reasoning": THOUGHT}],
        [reasoning_item("Sum.", THOUGHT), OUTPUT],
        [reasoning_item(THOUGHT), OUTPUT],
        [ANSWER | {"channel": "analysis", "content": THOUGHT}, ANSWER | {"channel": "final"}],
    ],
)
def test_reasoning_arrives_verbatim_in_the_response_and_in_the_history(read, response):
    first, second = read({"messages": [USER, *response, USER, ANSWER]})
    assert (first.reasoning, first.completion) == (THOUGHT, "Five.")
    assert second.history[1].items() >= REASONED.items()
    assert (len(second.history), second.reasoning) == (3, "")


@pytest.mark.parametrize(
    "response",
    [
        [assistant({"type": "redacted_thinking", "data": "Eq"}, TEXT)],
        [assistant({"type": "reasoning", "reasoning": "Eq", "redacted": True}, TEXT)],
        [ANSWER | {"reasoning_details": [{"type": "reasoning.encrypted", "data": "Eq"}]}],
        [reasoning_item(), OUTPUT],
        [{"role": "model", "parts": [{"thoughtSignature": "Eq"}, "Fi", {"text": "ve."}]}],
        [{"content": {"role": "model", "parts": [{"text": "Five."}]}, "finishReason": "STOP"}],
        [{"role": "assistant", "text": "Five."}],
        [{"role": "assistant", "content": None, "refusal": "Five."}],
        [assistant(TEXT | {"refusal": True})],
        [output_item({"type": "refusal", "refusal": "Five."})],
        [Choice(index=0, finish_reason="stop", message=ANSWER).model_dump()],
    ],
)
def test_text_and_refusals_are_read_and_encrypted_reasoning_is_not(read, response):
    for row in {"messages": [USER, *response]}, {"prompt": "Add them.", "completion": response}:
        [document] = read(row)
        assert (document.reasoning, document.completion, document.finished) == ("", "Five.", True)
        assert document.messages == [USER]


ARGUMENTS = {"a": 2}
CALL = {"id": "c", "type": "function", "function": {"name": "add", "arguments": ARGUMENTS}}
RESULT = {"role": "tool", "tool_call_id": "c", "content": "5"}


@pytest.mark.parametrize(
    "exchange",
    [
        [
            {
                "role": "assistant",
                "content": None,
                "tool_calls": [CALL | {"function": {"name": "add", "arguments": '{"a": 2}'}}],
            },
            RESULT,
        ],
        [
            assistant({"type": "tool_use", "id": "c", "name": "add", "input": ARGUMENTS}),
            USER | {"content": [{"type": "tool_result", "tool_use_id": "c", "content": "5"}]},
        ],
        [
            assistant() | {"tool_calls": [{"id": "c", "function": "add", "arguments": ARGUMENTS}]},
            RESULT,
        ],
        [
            reasoning_item(),
            ResponseFunctionToolCall(
                type="function_call", call_id="c", name="add", arguments='{"a": 2}'
            ).model_dump(),
            {"type": "function_call_output", "call_id": "c", "output": "5"},
        ],
        [
            {
                "role": "model",
                "parts": [{"functionCall": {"id": "c", "name": "add", "args": ARGUMENTS}}],
            },
            {"role": "user", "parts": [{"functionResponse": {"id": "c", "response": 5}}]},
        ],
    ],
)
def test_every_spelling_of_a_tool_call_gives_the_same_history(read, exchange):
    _, document = read({"messages": [USER, *exchange, ANSWER]})
    call = {"role": "assistant", "content": "", "tool_calls": [CALL]}
    assert (document.history, document.prompt) == ([USER, call, RESULT], "5")


@pytest.mark.parametrize(
    "message",
    [
        {"role": "user", "parts": [{"text": "Add them."}]},
        {"parts": [{"text": "Add them."}]},
        {"role": "user", "text": "Add them."},
        {
            "type": "message",
            "role": "user",
            "content": [{"type": "input_text", "text": "Add them."}],
        },
    ],
)
def test_a_prompts_file_takes_the_same_spellings(read, message):
    [document] = read({"messages": [message]}, prompts=True)
    assert (document.prompt, document.history[0]["content"]) == ("Add them.", "Add them.")


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        ({"role": "user", "body": "Hi."}, r"\(user\) has no text .* 'role', 'body'.*`content`"),
        ({"role": "user", "content": ""}, r"\(user\) has no text"),
        ({"role": "user", "content": [{"type": "text", "text": ""}]}, r"\(user\) has no text"),
        ({"role": "system", "content": None, "prompt": "Hi."}, r"\(system\) has no text"),
        ({"role": "assistant", "content": None, "answer": "Hi."}, r"\(assistant\) has no text"),
        ({"role": "assistant"}, r"\(assistant\) has no text"),
        ({"role": "user", "parts": [{"inlineData": {}}]}, "has a part that holds 'inlineData'"),
        (USER | {"images": ["iVBOR"]}, "has the field 'images'"),
        (assistant({"type": "reasoning", "trace": "Hm."}), "has reasoning that holds .*'trace'"),
        ({"type": "web_search_call", "id": "w"}, "has no role, .* 'web_search_call'"),
        ({"speaker": "user", "content": "Hi."}, "has no `role`: it holds 'speaker'"),
    ],
)
def test_a_message_without_known_text_is_named_with_what_it_holds(read, message, fault):
    with pytest.raises(PscError, match=f"row 2: message 2 {fault}"):
        read({"messages": [USER, ANSWER]}, {"messages": [USER, message, ANSWER]})


def test_a_response_may_be_empty(read):
    documents = read(
        {"messages": [{"role": "system", "content": ""}, USER, ANSWER | {"content": ""}]},
        {"messages": [USER, ANSWER | {"content": None, "id": "m"}]},
        {"messages": [USER, {"role": "model"}], "finishReason": "MAX_TOKENS"},
    )
    assert [document.completion for document in documents] == ["", "", ""]


@pytest.mark.parametrize(
    ("reason", "finished"),
    [
        ({"finish_reason": "length"}, False),
        ({"finish_reason": "content_filter"}, False),
        ({"finish_reason": {"type": "length", "length": 8}}, False),
        ({"finish_reason": "FinishReason.MAX_TOKENS"}, False),
        ({"finishReason": "SAFETY"}, False),
        ({"Finish Reason": "Length"}, False),
        ({"stop_reason": "max_tokens"}, False),
        ({"stop_reason": "model_length"}, False),
        ({"incomplete_details": {"reason": "max_output_tokens"}}, False),
        ({"finish_reason": "length", "finished": True}, False),
        ({"finish_reason": "stop", "finished": False}, False),
        ({"finish_reason": "stop", "stop_reason": 128009}, True),
        ({"stop_reason": "end_turn"}, True),
        ({"finish_reason": "tool_calls"}, True),
    ],
)
def test_a_finish_reason_on_the_row_or_the_message_says_what_was_cut_off(read, reason, finished):
    documents = read(
        {"prompt": "a", "completion": "b"} | reason,
        {"messages": [USER, ANSWER, USER, ANSWER]} | reason,
        {"messages": [USER, ANSWER | reason, USER, ANSWER]},
    )
    assert [d.finished for d in documents] == [finished, True, finished, finished, True]


@pytest.mark.parametrize(("reason", "finished"), [("length", False), ("stop", True)])
def test_a_choice_of_the_completions_api_keeps_its_finish_reason(read, reason, finished):
    [document] = read({"prompt": "a", "completion": [{"text": "b", "finish_reason": reason}]})
    assert (document.completion, document.finished) == ("b", finished)


def test_an_incomplete_item_is_cut_off(read):
    [document] = read(
        {"messages": [USER, reasoning_item("Hm."), OUTPUT | {"status": "incomplete"}]}
    )
    assert not document.finished


def test_a_finish_reason_is_a_label_but_a_server_error_is_not(read):
    row = {"prompt": "a", "completion": "", "finish_reason": "length", "server_error": "Too long."}
    [document] = read(row)
    assert (document.labels, document.server_error) == ({"finish_reason": "length"}, "Too long.")


def test_the_finish_reason_in_a_prompts_file_cannot_pass_for_that_of_the_new_response(read):
    [document] = read({"prompt": "a", "finish_reason": "length"}, prompts=True)
    assert (document.labels, document.finished) == ({"label_finish_reason": "length"}, True)


@pytest.mark.parametrize(
    ("name", "column"),
    [("conversation", "prompt"), ("conversation", "conversation"), ("chat", "chat")],
)
def test_a_column_of_conversations_is_read_from_every_type_of_file(tmp_path, name, column):
    chat = [USER | {"toxic": False}, REASONED]
    write_jsonl(tmp_path / "a.jsonl", [{name: chat, "topic": "sums"}])
    pq.write_table(pa.table({name: [chat], "topic": ["sums"]}), tmp_path / "a.parquet")
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[name, "topic"], [json.dumps(chat), "sums"]])
    for suffix in "jsonl", "parquet", "csv":
        [document] = read_corpus(tmp_path / f"a.{suffix}", column)
        assert (document.prompt, document.reasoning) == ("Add them.", THOUGHT)
        assert document.labels == {"topic": "sums"}


def test_the_column_conversation_is_a_label_beside_other_text(read):
    documents = read(
        {"prompt": "a", "completion": "b", "conversation": "c1"},
        {"messages": [USER, ANSWER], "conversation": "c2"},
    )
    assert [document.labels["conversation"] for document in documents] == ["c1", "c2"]
    with pytest.raises(PscError, match="needs the columns 'prompt', 'completion'"):
        read({"prompt": "a", "conversation": "c1"})


def test_a_system_message_may_be_given_in_parts(read):
    documents = read(
        {"system": [TEXT | {"text": "Be brief."}], "messages": [USER, ANSWER]},
        {"systemInstruction": {"parts": [{"text": "Be brief."}]}, "contents": [USER, ANSWER]},
    )
    assert [document.system for document in documents] == ["Be brief."] * 2


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [{"role": "system", "content": LONG}, USER, ANSWER]},
        {"messages": [USER | {"content": [LONG[:600_000]] * 2}, USER, ANSWER]},
        {"messages": [USER, RESULT | {"content": LONG}, USER, ANSWER]},
        {"messages": [USER, ANSWER | {"reasoning": LONG}, USER, ANSWER]},
        {"messages": [USER, ANSWER | {"tool_calls": [CALL | {"id": LONG}]}, USER, ANSWER]},
        {"messages": [USER, ANSWER], "tools": [{"description": LONG}]},
        {"messages": [USER, ANSWER], "template_options": {"documents": [LONG]}},
        {"messages": [USER | {"content": LONG[:900_000]}, ANSWER] * 5},
        {"messages": [USER, ANSWER] * 5001},
    ],
)
def test_size_limits_cover_every_message_and_field(read, row):
    with pytest.raises(PscError, match=r"row 1: .* (1,000,000|4,000,000|10,000)"):
        read(row)


def test_turns_share_their_messages_and_are_named_after_the_whole_conversation(read):
    chat = [USER | {"name": "ann"}, REASONED | {"refusal": ""}, USER, ANSWER, USER, ANSWER]
    documents = read({"messages": chat})
    assert documents[1].history[0] is documents[2].history[0]
    spelt = json.dumps(["Add them.", "Five.", chat[:-1]], sort_keys=True)
    name = hashlib.sha256(spelt.encode()).hexdigest()[:12]
    assert [document.id for document in documents] == [f"{name}~t{turn}" for turn in range(3)]
