"""A tracer that loads only a model's first layers reads what the whole model computes there."""

import numpy as np
import pytest
import torch
import transformers

from psc_capture.model.first_layers import SEPARABLE_TYPES
from psc_core import load_model
from support import tiny

_EXPERTS = {"num_experts_per_tok": 2}
_CHANGES = {
    "smollm3": {"no_rope_layer_interval": 2},
    "qwen3_moe": _EXPERTS | {"num_experts": 4, "moe_intermediate_size": 16},
    "gpt_oss": _EXPERTS | {"num_local_experts": 4, "sliding_window": 8},
}
_TYPES = SEPARABLE_TYPES if transformers.__version__ >= "5" else ["gemma3_text"]


def read(folder, layer):
    """Return the tracer, its stream after a layer, and that of the whole model in transformers."""
    model = load_model(folder)
    tokens = model.tokenize(" ".join(tiny.WORDS))
    tracer = model.tracer_up_to(f"mlp.{layer}")
    stream = tracer.streams([tokens], [range(len(tokens))], [f"mlp.{layer}"])[:, 0]
    whole, _ = tiny.plain(folder)
    states = whole(torch.tensor([tokens]), output_hidden_states=True).hidden_states
    return tracer, stream, states[layer + 1][0].numpy()


@pytest.mark.parametrize("architecture", _TYPES)
def test_the_first_layers_alone_give_the_whole_models_stream(tmp_path, architecture):
    folder = tiny.save_model(tmp_path, architecture, **_CHANGES.get(architecture, {}))
    tracer, stream, expected = read(folder, layer=1)
    assert tracer.sites[-1] == "mlp.1"
    np.testing.assert_allclose(stream, expected, atol=1e-4)


def test_one_layer_is_enough_and_leaves_the_model_whole(tmp_path):
    folder = tiny.save_model(tmp_path)
    tracer, stream, expected = read(folder, layer=0)
    assert tracer.sites[-1] == "mlp.0"
    np.testing.assert_allclose(stream, expected, atol=1e-4)
    model = load_model(folder)
    assert model.sites[-1] == "mlp.2"
    assert model.tracer_up_to("mlp.0") is model  # Its weights are loaded by now.


def test_an_architecture_that_was_not_tried_is_loaded_whole(tmp_path):
    tracer, stream, expected = read(tiny.save_model(tmp_path, "granite"), layer=0)
    assert tracer.sites[-1] == "mlp.2"
    np.testing.assert_allclose(stream, expected, atol=1e-4)
