"""A forecast while a model writes, and pushes along its direction, against plain hooks."""

import numpy as np
import pytest
import torch
import transformers

import psc_capture
import psc_eval
import psc_maps
from psc_core import PscError, Store, load_forecast, load_model, peek
from support import tiny

UNIT = "tokens:5"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, llama, corpus):
    path = tmp_path_factory.mktemp("live")
    psc_capture.capture(corpus, llama, path / "store", held_out=0.2, unit=UNIT)
    steering = psc_maps.Steering(examples=9, max_new_tokens=6, temperature=0, strength=3)
    psc_maps.forecast(
        path / "store",
        "matches:^.?e",
        path / "out",
        no_context=True,
        layers="1",
        steering=steering,
    )
    return path / "out"


def plain_forecast(llama, forecast, tokens):
    """At every token."""
    model, _ = tiny.plain(llama)
    stream = model(torch.tensor([tokens]), output_hidden_states=True).hidden_states[2][0].numpy()
    return 1 / (1 + np.exp(-(stream @ forecast.weights + forecast.bias)[:, 0]))


def generate(llama, folder, prompts, stop_above=None, **settings):
    model, _ = tiny.plain(llama)
    words = transformers.AutoTokenizer.from_pretrained(llama, padding_side="left", pad_token="e")
    inputs = words.pad({"input_ids": prompts}, return_tensors="pt")
    with psc_capture.Monitor(folder, model, words, stop_above=stop_above) as monitor:
        output = model.generate(
            **inputs, max_new_tokens=30, stopping_criteria=[monitor], **settings
        )
    return monitor, output[:, inputs["input_ids"].shape[1] :].tolist()


def test_a_monitor_reads_each_boundary_of_a_padded_batch_and_stops_a_row(llama, folder):
    prompts = [load_model(llama).tokenize_prompt(text) for text in ("Go", "Write of the tide")]
    monitor, written = generate(llama, folder, prompts)
    for prompt, tokens, readings in zip(prompts, written, monitor.readings, strict=True):
        expected = plain_forecast(llama, load_forecast(folder), prompt + tokens)[len(prompt) - 1 :]
        assert len(readings) > 3
        assert [reading.forecast for reading in readings] == pytest.approx(
            [expected[reading.written] for reading in readings], abs=1e-4
        )
    highest = max(monitor.readings[0], key=lambda reading: reading.forecast)
    stopping, [tokens] = generate(llama, folder, prompts[:1], highest.forecast - 1e-4)
    assert (stopping.stopped, stopping.readings[0][-1].written) == ([True], highest.written)
    assert tokens == written[0][: len(tokens)]
    assert len(tokens) <= highest.written + 4  # A character may take four tokens.
    with pytest.raises(PscError, match="beams"):
        generate(llama, folder, prompts[:1], num_beams=3)


def test_peek_shows_the_monitors_forecasts_and_stops_before_the_unit(psc, llama, folder):
    settings = {"unit": UNIT, "temperature": 0, "max_new_tokens": 30, "forecast": folder}
    monitor, _ = generate(llama, folder, [load_model(llama).tokenize_prompt("Go")])
    expected = [reading.forecast for reading in monitor.readings[0]]
    for decoder in ("none", "continuation"):
        values = [
            reading.forecast for reading in peek("Go", llama, decoder, scorer=None, **settings)
        ]
        assert values[: len(expected)] == pytest.approx(expected, abs=1e-4)
    flags = "--unit", UNIT, "--temperature", 0, "--forecast", folder, "-d", "none"
    out = psc("peek", "Go", "-m", llama, *flags, "--stop-above", max(expected) - 1e-4).out
    assert out.count("wrote") == np.argmax(expected) == out.count("is true:") - 1
    assert out.splitlines()[-1].startswith("stopped")


def test_a_forecast_for_another_model_or_unit_is_refused(psc, llama, folder, tmp_path):
    other, flags = tiny.save_model(tmp_path / "other", seed=1), ("peek", "Go", "--forecast", folder)
    assert "mean nothing to another" in psc(*flags, "-m", other, "--unit", UNIT, fails=True).err
    assert f"made with --unit {UNIT}" in psc(*flags, "-m", llama, fails=True).err
    assert "needs a --forecast" in psc("peek", "Go", "-m", llama, "--stop-above", 1, fails=True).err
    with pytest.raises(PscError, match="mean nothing to another"):
        generate(other, folder, [[5]])


def test_steering_adds_the_direction_at_the_boundary_as_a_plain_hook_does(llama, folder):
    forecast, (model, blocks) = load_forecast(folder), tiny.plain(llama)
    rows = psc_eval.query(folder / "results.duckdb", "FROM steered").set_index(
        ["example", "direction"]
    )
    examples = (
        Store(folder.parent / "store").with_cut_units().rows().to_pandas().set_index("example")
    )
    push = 3 * forecast.header.spread * forecast.weights[:, 0] / np.linalg.norm(forecast.weights)
    assert len(rows) == 9 * 11
    for example in rows.index.levels[0]:
        tokens = torch.tensor(examples["tokens"][example][: examples["position"][example] + 1])[
            None
        ]
        for direction, sign in {"up": 1, "none": 0, "down": -1}.items():

            def add(block, inputs, output, sign=sign):
                if output.shape[1] > 1:
                    output[:, -1] += sign * torch.tensor(push).float()

            with blocks[1].register_forward_hook(add):
                written = model.generate(tokens, attention_mask=tokens * 0 + 1, max_new_tokens=6)
            text = load_model(llama).detokenize(
                [t for t in written[0, tokens.shape[1] :].tolist() if t != 1]
            )
            assert rows["text"][example, direction] == text
            assert rows["value"][example, direction] == ("e" in text[:2])
        assert rows["forecast"][example, "up"] > rows["forecast"][example, "down"]
