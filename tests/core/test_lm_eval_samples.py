"""The importer of lm-evaluation-harness's samples, on files that it writes with its dummy model."""

import json

import datasets
import pytest
from lm_eval import evaluator
from lm_eval.loggers import EvaluationTracker
from lm_eval.models.api_models import JsonChatStr
from lm_eval.models.dummy import DummyLM
from lm_eval.tasks import TaskManager

from psc_core import PscError, internal, read_corpus

DOCUMENTS = [
    {"id": "a", "question": "Say lol.", "answer": "lol", "Topic": "laughs"},
    {"id": "b", "question": "Say l.", "answer": "l", "Topic": "letters"},
]
WHOLE = {"name": "whole", "filter": [{"function": "take_first"}]}
FIRST_LETTER = {
    "name": "first-letter",
    "filter": [{"function": "regex", "regex_pattern": "(.)"}, {"function": "take_first"}],
}


def task(name, **settings):
    return {
        "task": name,
        "custom_dataset": lambda **_: {"test": datasets.Dataset.from_list(DOCUMENTS)},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "Q: {{question}}\nA:",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "exact_match"}],
    } | settings


class LocalChat(DummyLM):
    def chat_template(self, chat_template):
        return "tags"

    def apply_chat_template(self, chat_history, add_generation_prompt=True):
        return (
            "".join(f"<{turn['role']}>{turn['content']}" for turn in chat_history) + "<assistant>"
        )


class ServedChat(LocalChat):
    def apply_chat_template(self, chat_history, add_generation_prompt=True):
        return JsonChatStr(json.dumps(chat_history))

    def generate_until(self, requests):
        return ["lol"] * len(requests)


def evaluate(folder, tasks, model="dummy", **options):
    """Write the files as the harness's command does."""
    tracker = EvaluationTracker(output_path=str(folder))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluator, "add_env_info", lambda results: None)  # It starts many processes.
        results = evaluator.simple_evaluate(
            model=model,
            model_args="pretrained=org/tiny",
            tasks=tasks,
            task_manager=TaskManager(include_defaults=False),
            evaluation_tracker=tracker,
            bootstrap_iters=0,
            torch_random_seed=None,
            **options,
        )
    samples = results.pop("samples")
    tracker.save_results_aggregated(results, samples)
    for name in samples:
        tracker.save_results_samples(name, samples[name])
    return folder


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    choice = {"output_type": "multiple_choice", "doc_to_choice": ["lol", "l"]}
    tasks = [
        task("two_filters", filter_list=[WHOLE, FIRST_LETTER]),
        task("repeated", repeats=3),
        task("choice", metric_list=[{"metric": "acc"}], **choice),
    ]
    return evaluate(tmp_path_factory.mktemp("results"), tasks)


def samples_of(folder, name):
    [file] = folder.rglob(f"samples_{name}_*.jsonl")
    return file


def test_a_document_is_read_once_with_the_metric_of_each_filter(results):
    first, second = read_corpus(samples_of(results, "two_filters"))
    assert (first.id, first.prompt, first.completion) == ("two_filters/0", "Q: Say lol.\nA:", "lol")
    assert first.templated  # The model was given just this text.
    names = [
        "exact_match_whole",
        "exact_match_first_letter",
        "target",
        "topic",
        "label_id",
        "model",
    ]
    assert [first.labels[name] for name in names] == [1, 0, "lol", "laughs", "a", "org/tiny"]
    assert [second.labels[name] for name in names[:2]] == [0, 1]


def test_repeats_are_one_group_and_none_has_the_documents_metric_as_its_own(results):
    documents = list(read_corpus(samples_of(results, "repeated")))
    assert [document.group for document in documents] == ["repeated/0"] * 3 + ["repeated/1"] * 3
    assert "exact_match" not in documents[0].labels
    assert documents[0].labels["overall_exact_match"] == 1


def test_a_task_of_likelihoods_is_refused_alone_and_left_out_of_a_folder(results):
    with pytest.raises(PscError, match="log-likelihood, so the model wrote no response"):
        list(read_corpus(samples_of(results, "choice")))
    corpus = internal.Corpus(results)
    assert len(list(corpus)) == 8
    assert "samples_choice" in corpus.cautions("hf/org/tiny")[0]


def test_a_chat_template_is_not_applied_twice(tmp_path):
    folder = evaluate(tmp_path, [task("chat")], LocalChat(), apply_chat_template=True)
    document = next(read_corpus(folder))
    assert (document.prompt, document.templated) == ("<user>Q: Say lol.\nA:<assistant>", True)


def test_the_messages_that_a_server_was_sent_are_read_as_messages(tmp_path):
    options = {"apply_chat_template": True, "system_instruction": "Be brief."}
    folder = evaluate(tmp_path, [task("chat")], ServedChat(), num_fewshot=1, **options)
    first, _ = read_corpus(folder)
    roles = [message["role"] for message in first.history]
    assert roles == ["system", "user", "assistant", "user"]
    assert (first.completion, first.templated, first.turn) == ("lol", False, 0)
