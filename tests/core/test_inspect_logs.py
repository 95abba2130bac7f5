"""The importer of Inspect's logs, on logs that inspect_ai writes with its mock model."""

import json
import shutil

import pytest
from inspect_ai import Task, eval
from inspect_ai.agent import react
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log, write_eval_log
from inspect_ai.model import (
    ChatMessageAssistant,
    ChatMessageUser,
    ContentReasoning,
    ContentText,
    GenerateConfig,
    ModelOutput,
    ModelUsage,
    get_model,
)
from inspect_ai.scorer import Score, accuracy, includes, scorer
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import ToolError, tool

from psc_core import PscError, internal, read_corpus
from psc_core.base import missing_package

LONG = "High tide is at noon. " * 20  # Inspect keeps a text of this length as an attachment.


@tool
def tide():
    async def execute(port: str):
        """Look the tide up.

        Args:
            port: The port's name.
        """
        if port == "Atlantis":
            raise ToolError("No such port.")
        return LONG

    return execute


def reply(messages, tools, tool_choice, config):
    """The mock model, which does what the last message asks."""
    last = messages[-1]
    if last.text.startswith("Tide at "):
        output = ModelOutput.for_tool_call("model", "tide", {"port": last.text[8:]}, content="")
    elif last.text == "Submit.":
        output = ModelOutput.for_tool_call("model", "submit", {"answer": "noon"}, content="Done.")
    elif last.text == "Ramble.":
        output = ModelOutput.from_content("model", "It is a long", stop_reason="max_tokens")
    elif last.text == "Think.":
        parts = [ContentReasoning(reasoning="The moon pulls."), ContentText(text="At noon.")]
        output = ModelOutput.from_content("model", parts)
    elif last.text == "Crash.":
        raise RuntimeError("The server is down.")
    else:
        output = ModelOutput.from_content(
            "model", "I cannot say." if "Grade" in last.text else LONG
        )
    output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
    return output


@scorer(metrics={"*": [accuracy()]})
def judge():
    async def score(state, target):
        await get_model().generate([*state.messages, ChatMessageUser(content="Grade that.")])
        return Score(value={"Polite?": "C", "length": len(state.messages)})

    return score


@solver
def forgetting():
    """Ask again, with the first question and its answer dropped."""

    async def solve(state, generate):
        state = await generate(state)
        state.messages.append(ChatMessageUser(content="Think."))
        output = await get_model().generate(state.messages[-1:], tools=[tide()])
        state.messages.append(output.message)
        return state

    return solve


def run(task, folder, **options):
    model = get_model("mockllm/model", custom_outputs=reply)
    [log] = eval(task, model, log_dir=str(folder), display="none", fail_on_error=False, **options)
    return log.location


@pytest.fixture(scope="module", autouse=True)
def _inspect_data_in_scratch(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("inspect")))
        yield


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    given = [
        ChatMessageUser(content="Low tide?"),
        ChatMessageAssistant(content="At six."),
        ChatMessageUser(content="And high?"),
    ]
    metadata = {"Sea Area": "Humber", "system": "metric", "group": "north", "includes": "maps"}
    samples = [
        Sample("Tide at Hull", id=1, target="noon", metadata=metadata),
        Sample("Tide at Atlantis", id=2, target="never"),
        Sample("Ramble.", id=3, target=["a", "b"]),
        Sample("Think.", id=4, target="noon"),
        Sample(given, id=5, target="noon"),
        Sample("Crash.", id=6),
    ]
    task = Task(
        samples,
        solver=[use_tools(tide()), generate()],
        scorer=[includes(), judge()],
        config=GenerateConfig(system_message="Be brief."),
        epochs=2,
        name="tides",
    )
    return run(task, tmp_path_factory.mktemp("logs"))


@pytest.fixture(scope="module")
def documents(log):
    return {document.id: document for document in read_corpus(log)}


def test_each_response_is_a_document_with_what_the_model_was_shown(documents):
    call, answer = documents["tides/1~t0"], documents["tides/1~t1"]
    assert call.tool_calls[0]["function"] == {"name": "tide", "arguments": {"port": "Hull"}}
    assert [message["content"] for message in answer.history] == [
        *("Be brief.", "Tide at Hull", "", LONG)
    ]
    assert answer.completion == LONG
    [definition] = answer.template_options["tools"]
    assert definition["function"]["description"] == "Look the tide up."
    assert definition["function"]["parameters"]["required"] == ["port"]
    assert documents["tides/2~t1"].prompt == "Error: No such port."


def test_a_graders_calls_and_given_answers_are_no_documents(documents):
    first_epoch = [name.removeprefix("tides/") for name in documents if "~e2" not in name]
    assert first_epoch == ["1~t0", "1~t1", "2~t0", "2~t1", "3", "4", "5"]
    assert (documents["tides/5"].turn, documents["tides/5"].history[2]["content"]) == (0, "At six.")


def test_reasoning_and_stop_reasons_are_kept(documents):
    thought = documents["tides/4"]
    assert (thought.reasoning, thought.completion) == ("The moon pulls.", "At noon.")
    assert [name for name in documents if not documents[name].finished] == ["tides/3", "tides/3~e2"]


def test_scores_targets_and_metadata_are_labels_under_plain_names(documents):
    labels = documents["tides/1~e2~t0"].labels
    expected = {
        "includes": 1,
        "judge_polite": 1,
        "judge_length": 4,
        "target": "noon",
        "task": "tides",
        "sample_id": 1,
        "epoch": 2,
        "model": "mockllm/model",
        "sea_area": "Humber",
        "label_system": "metric",
        "label_group": "north",
        "label_includes": "maps",
    }
    assert {name: labels[name] for name in expected} == expected
    assert documents["tides/2~t0"].labels["includes"] == 0


def test_a_samples_epochs_form_a_group(documents):
    assert {name: document.group for name, document in documents.items()} == {
        name: name.partition("~")[0] for name in documents
    }


def test_another_model_and_samples_without_a_response_are_remarked_on(log):
    corpus = internal.Corpus(log)
    writer, left_out = corpus.cautions("HuggingFaceTB/SmolLM3-3B")
    assert "written by mockllm/model, not by HuggingFaceTB/SmolLM3-3B" in writer
    assert left_out.startswith("2 of the 12 samples are left out")
    assert corpus.cautions("mockllm/model") == [left_out]


def test_a_copy_as_json_gives_the_same_documents_and_counts_once(log, documents, tmp_path):
    write_eval_log(read_eval_log(log), tmp_path / "copy.json")
    assert list(read_corpus(tmp_path / "copy.json")) == list(documents.values())
    shutil.copy(log, tmp_path)
    (tmp_path / "logs.json").write_text(json.dumps({"copy.json": {"version": 2}}))
    (tmp_path / "notes.jsonl").write_text('{"prompt": "a", "completion": "b"}')
    assert list(read_corpus(tmp_path)) == list(documents.values())


def test_a_retry_goes_before_the_unfinished_log_that_it_follows(log, tmp_path):
    first, retry = read_eval_log(log), read_eval_log(log)
    first.status, first.samples = "error", first.samples[2:4]
    retry.status, retry.samples = "cancelled", retry.samples[3:5]
    retry.eval.created = "2099-01-01T00:00:00+00:00"
    for sample in retry.samples:
        sample.metadata["attempt"], sample.uuid = 2, f"new {sample.id}"
    write_eval_log(first, tmp_path / "b.eval")
    write_eval_log(retry, tmp_path / "a.eval")
    corpus = internal.Corpus(tmp_path)
    attempts = {document.id: document.labels["attempt"] for [document] in corpus}
    assert attempts == {"tides/3": None, "tides/4": 2, "tides/5": 2}
    assert "a.eval is unfinished" in corpus.cautions("mockllm/model")[0]


def test_samples_of_one_number_share_a_group_only_if_they_are_one_sample(log, tmp_path):
    shutil.copy(log, tmp_path / "first.eval")
    again = [Sample("Ramble.", id=3), Sample("Another question.", id=4)]
    run(Task(again, name="tides"), tmp_path / "later")
    run(Task([Sample("Winds?", id=3)], name="winds"), tmp_path)
    groups = {document.id: document.group for document in read_corpus(tmp_path)}
    assert groups["tides/3~r2"] == groups["tides/3"] != groups["winds/3"]
    assert groups["tides/4#2"] != groups["tides/4"]


def test_the_call_that_react_removes_from_the_messages_is_read_as_it_was_written(tmp_path):
    log = run(Task([Sample("Submit.")], solver=react(tools=[tide()])), tmp_path)
    assert not read_eval_log(log).samples[0].messages[-1].tool_calls
    [document] = read_corpus(log)
    assert document.completion == "Done."
    assert document.tool_calls[0]["function"] == {"name": "submit", "arguments": {"answer": "noon"}}


def test_a_turn_with_a_shortened_history_and_other_tools_is_read_with_those(tmp_path):
    first, second = read_corpus(run(Task([Sample("Ramble.")], solver=forgetting()), tmp_path))
    assert (first.template_options, first.finished) == ({}, False)
    assert (second.turn, second.history) == (1, [{"role": "user", "content": "Think."}])
    assert second.template_options["tools"][0]["function"]["name"] == "tide"


def test_a_sample_that_a_limit_stopped_is_read_up_to_there(tmp_path):
    task = Task([Sample("Tide at Hull")], solver=[use_tools(tide()), generate()], message_limit=3)
    [document] = read_corpus(run(task, tmp_path))
    assert (document.labels["limit"], document.labels["hit_limit"]) == ("message", True)


def test_a_log_gives_each_samples_first_prompt_to_generate_from(log):
    prompts = [prompt for [prompt] in internal.Corpus(log, prompts=True)]
    assert [prompt.id for prompt in prompts] == [f"tides/{number}" for number in range(1, 7)]
    assert (prompts[0].prompt, prompts[4].prompt) == ("Tide at Hull", "And high?")
    assert all(prompt.template_options["tools"] for prompt in prompts)
    assert "includes" not in {
        name for name, value in prompts[1].labels.items() if value is not None
    }


def test_a_sample_alone_gives_the_documents_that_its_log_does(log, documents):
    sample = read_eval_log(log, resolve_attachments=True).samples[0]
    row = internal.inspect_row(sample.messages, sample.events, sample.output)
    for document in internal.documents_of_row(row | {"id": "tides/1"}):
        assert document.content() == documents[document.id].content()


def test_a_sample_without_events_is_read_from_its_messages(log):
    sample = read_eval_log(log, resolve_attachments=True).samples[4]
    [document] = internal.documents_of_row(internal.inspect_row(sample.messages))
    assert (document.prompt, document.completion) == ("And high?", LONG)


def test_a_damaged_log_and_a_missing_extra_are_named(log, tmp_path, monkeypatch):
    (tmp_path / "cut.eval").write_bytes(b"PK\x03\x04 cut short")
    with pytest.raises(PscError, match=r"Inspect could not read .*cut\.eval"):
        list(read_corpus(tmp_path))
    monkeypatch.setattr(missing_package, "find_spec", lambda name: None)
    with pytest.raises(PscError, match=r"needs psc-core\[inspect\], which is not installed"):
        list(read_corpus(log))
