"""A monitor and `peek` give the pooled forecasts and the alarms of a store of the same tokens."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

import psc_capture
from psc_core import (
    ModelSpec,
    PscError,
    Store,
    internal,
    load_forecast,
    load_model,
    peek,
)
from support import tiny
from support.scans import follow_script, save_forecast, write_rows

TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role }}\n{{ message.content }}"
    "{% for call in message.tool_calls or [] %}"
    "<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant\n{% endif %}"
)
COMPLETION = "<think>fog at dawn.\n\nthe tide.</think>salt rope.\n\nthe mast, the keel"
CALLS = [{"function": {"name": name, "arguments": {"of": "gull"}}} for name in ("net", "oar")]
REASONING_UNITS = 2


@pytest.fixture(scope="module")
def episode(tmp_path_factory, llama):
    """A store of one response that reasons, writes two paragraphs and makes two calls."""
    folder = tmp_path_factory.mktemp("episode")
    row = {"prompt": "Go", "completion": COMPLETION, "tool_calls": CALLS}
    corpus = write_rows(folder / "corpus.jsonl", [row])
    spec = ModelSpec(name=llama, chat_template=TEMPLATE)
    psc_capture.capture(corpus, spec, folder / "store", section="all", markers="<think>...</think>")
    return Store(folder / "store")


@pytest.fixture(scope="module")
def watched(tmp_path_factory, episode, llama):
    """The folder of a forecast with attention, whose threshold only its highest value passes."""
    folder = tmp_path_factory.mktemp("watched")
    save_forecast(folder, llama, division=episode.division)
    forecast = load_forecast(folder)
    pooling = internal.Pooling(name="attention", base=-2, correlation=0.2)
    header = forecast.header.model_copy(update={"model": episode.model, "pooling": pooling})
    forecast = replace(forecast, header=header, query=np.random.default_rng(1).normal(size=33) / 20)
    threshold = np.mean(sorted(forecast.follow(episode.activations("mlp.1")))[-2:])
    header.alarm.threshold = float(threshold)
    forecast.save(folder)
    return folder


@pytest.fixture
def expected(episode, watched):
    values = load_forecast(watched).follow(episode.activations("mlp.1"))
    assert len(values) == REASONING_UNITS + 4
    assert np.argmax(values) > REASONING_UNITS
    return values


def prompt_and_response(episode, llama):
    prompt = load_model(ModelSpec(name=llama, chat_template=TEMPLATE)).tokenize_prompt("Go")
    tokens = list(episode.examples(0)[0].tokens)
    assert tokens[: len(prompt)] == prompt
    return prompt, tokens[len(prompt) :]


def test_a_monitor_reads_before_each_call_and_stops_at_the_alarm(episode, watched, expected, llama):
    prompt, response = prompt_and_response(episode, llama)
    network, _ = tiny.plain(llama)
    tokenizer = AutoTokenizer.from_pretrained(llama)

    forecast = load_forecast(watched)
    forecast.header.division = replace(episode.division, markers=None)

    def monitored(**settings):
        with psc_capture.Monitor(forecast, network, tokenizer, **settings) as monitor:
            network.generate(
                torch.tensor([prompt]),
                max_new_tokens=len(response),
                prefix_allowed_tokens_fn=lambda _, ids: [response[len(ids) - len(prompt)]],
                stopping_criteria=[monitor],
            )
        return monitor

    monitor = monitored()
    assert (monitor.chat_template, monitor.stopped) == (TEMPLATE, [False])
    [readings] = monitor.readings
    assert [reading.forecast for reading in readings] == pytest.approx(expected, abs=1e-5)
    assert [reading.flagged for reading in readings] == [v == max(expected) for v in expected]
    stopping = monitored(stop_on_alarm=True)
    assert stopping.stopped == [True]
    assert stopping.readings[0] == readings[: np.argmax(expected) + 1]


def test_peek_pools_over_the_reasoning_that_it_does_not_show(
    psc, episode, watched, expected, llama, monkeypatch
):
    _, response = prompt_and_response(episode, llama)
    follow_script(monkeypatch, response)
    for section, values in {"all": expected, "answer": expected[REASONING_UNITS:]}.items():
        glimpses = peek("Go", llama, "none", forecast=watched, section=section)
        assert [glimpse.forecast for glimpse in glimpses] == pytest.approx(values, abs=1e-5)
    out = psc("peek", "Go", "-m", llama, "-d", "none", "--forecast", watched, "--stop-on-alarm").out
    assert out.count("wrote") == np.argmax(expected) - REASONING_UNITS
    assert [line.split()[0] for line in out.splitlines()[-2:]] == ["alarm", "stopped"]


def test_stopping_on_an_alarm_needs_a_threshold(llama, tmp_path):
    save_forecast(tmp_path, llama, threshold=None, classes=[])
    with pytest.raises(PscError, match="needs a --forecast"):
        list(peek("Go", llama, "none", stop_on_alarm=True))
    with pytest.raises(PscError, match="no threshold"):
        list(peek("Go", llama, "none", forecast=tmp_path, stop_on_alarm=True))
    with pytest.raises(PscError, match="no threshold"):
        psc_capture.Monitor(tmp_path, None, None, stop_on_alarm=True)
