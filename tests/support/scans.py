"""A forecast with made-up weights, and what plain transformers says that it should give."""

import json

import numpy as np
import torch
from scipy.special import expit
from transformers import AutoTokenizer

from psc_capture.backends.cursor import CachingCursor
from psc_core import Division, Forecast, Generation, internal, load_model
from psc_core.store.pooling import Pooling
from support import tiny

WEIGHTS = np.random.default_rng(0).normal(size=(32, 1)).astype(np.float32) / 8
THRESHOLD = 0.7


def save_forecast(folder, model, threshold=THRESHOLD, pooling="last", trained_on=(), **changes):
    """Save a forecast of the label `bad` from mlp.1. `changes` are fields of its header."""
    alarm = None
    if threshold is not None:
        alarm = internal.Alarm(threshold=threshold, false_alarms=0.1, negatives=20, boundaries=9)
    fields = {
        "settings": {},
        "model": load_model(model).info,
        "sites": ["mlp.1"],
        "division": Division(),
        "target": "bad",
        "is_outcome": False,
        "classes": ["no", "yes"],
        "spread": 1.0,
        "pooling": Pooling(name=pooling, correlation=0.5, decay=0.7),
        "monitored": "response" if alarm else None,
        "alarm": alarm,
    }
    fields |= changes
    header = internal.ForecastHeader(unit=fields["division"].unit, **fields)
    outputs = len(header.classes) if header.is_multiclass else 1
    weights = np.tile(WEIGHTS, outputs)
    bias = np.zeros(outputs, np.float32)
    Forecast(header, weights, bias, trained_on=frozenset(trained_on)).save(folder)
    return folder


def follow_script(monkeypatch, tokens):
    """Have `peek` and an `Explorer` write these tokens as every response, and then end."""

    def advance(cursor, request, sampling):
        next_tokens = tokens[request.written : request.written + 1]
        return Generation("", next_tokens, finished=not next_tokens)

    monkeypatch.setattr(CachingCursor, "advance", advance)


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def chat(number, turns=2, **labels):
    """Return a row whose responses have two paragraphs each."""
    messages = []
    for turn in range(turns):
        response = "\n\n".join(tiny.paragraphs(10 * number + turn, 2))
        messages.append({"role": "user", "content": f"Write {number}, part {turn}"})
        messages.append({"role": "assistant", "content": response})
    return {"id": f"c{number}", "messages": messages, **labels}


def plain_forecasts(model, rows):
    """Return the unpooled forecast before each paragraph of each response of some `chat` rows."""
    network, _ = tiny.plain(model)
    tokenizer = AutoTokenizer.from_pretrained(model)
    forecasts = []
    for row in rows:
        messages = row["messages"]
        for index in range(1, len(messages), 2):
            prompt = tokenizer.apply_chat_template(
                messages[:index], tokenize=False, add_generation_prompt=True
            )
            first, second = messages[index]["content"].split("\n\n")
            text = f"{prompt}{first}\n\n{second}"
            encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
            ends = [end for _, end in encoded["offset_mapping"]]
            positions = [ends.index(len(prompt)), ends.index(len(text) - len(second))]
            states = network(torch.tensor([encoded["input_ids"]]), output_hidden_states=True)
            streams = states.hidden_states[2][0, positions].numpy()
            forecasts.append(expit(streams @ WEIGHTS)[:, 0])
    return np.array(forecasts)
