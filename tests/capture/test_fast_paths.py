"""Packed weights, against plain ones."""

import numpy as np
import pytest
import torch

from psc_core import Request, Sampling, Transplant, load_model
from support import tiny


def results(model):
    streams = model.streams([[5, 6, 7, 8], [9, 10]], [[1, 3], [1]])
    transplant = Transplant(streams[0, :1], 0, ["embed"])
    _, gradient = model.loss_gradient([Request([5, 6, 7], transplants=[transplant], written=1)])
    written = model.generate([Request([5, 6]), Request([7])], Sampling(temperature=0))
    return streams, gradient, written


def is_packed(model):
    return not any(type(one) is torch.nn.Linear for one in model.runtime.module.modules())


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt_neox"])
def test_packed_weights_give_what_plain_ones_do(tmp_path, architecture):
    folder = tiny.save_model(tmp_path, architecture)
    plain, packed = (load_model(folder, plain=plain, device="cpu") for plain in (True, False))
    (*numbers, written), (*expected, expected_text) = results(packed), results(plain)
    for found, wanted in zip(numbers, expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)
    assert written == expected_text
    assert not is_packed(plain)
    if "AVX" in torch.backends.cpu.get_cpu_capability():
        assert is_packed(packed)
