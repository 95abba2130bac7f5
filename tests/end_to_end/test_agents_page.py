"""The manual's worked task on agents, with its logs and a tiny model in the real one's place."""

from pathlib import Path

import pytest
from inspect_ai.log import read_eval_log, write_eval_log

from psc_core import Store
from psc_eval import query
from support import tiny
from support.manual import ROOT, commands

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
EXAMPLE = Path("examples/help-desk")


def shortened_log(name, episodes):
    """Put the first episodes of a shipped log where the manual's commands look for it."""
    log = read_eval_log(ROOT / EXAMPLE / name)
    log.samples = log.samples[:episodes]
    log.eval.dataset.sample_ids = [sample.id for sample in log.samples]
    EXAMPLE.mkdir(parents=True, exist_ok=True)
    write_eval_log(log, EXAMPLE / name)
    return log.samples


def called_tools(sample):
    responses = [message for message in sample.messages if message.role == "assistant"]
    return [call.function for response in responses for call in response.tool_calls or []]


@pytest.mark.slow
def test_the_worked_task_goes_from_a_log_to_a_ranked_list(psc, tiny_hub, smollm2):
    tiny.link_models(Path.cwd(), {MODEL: smollm2})
    labelled = shortened_log("labelled.eval", 40)
    new = shortened_log("new.eval", 8)

    for words in commands("docs/agents.md"):
        psc(*words)

    store = Store("store").with_cut_units()
    examples = [example for shard in store.shards for example in store.examples(shard)]
    stored_calls = [
        call.name for example in examples if example.paragraph == 0 for call in example.calls
    ]
    logged_calls = [name for sample in labelled for name in called_tools(sample)]
    assert sorted(stored_calls) == sorted(logged_calls)
    ranked = query("scans/new/results.duckdb", "FROM scan_conversations ORDER BY rank")
    assert set(ranked["conversation"]) == {f"help_desk/{sample.id}" for sample in new}
    assert list(ranked["score"]) == sorted(ranked["score"], reverse=True)
