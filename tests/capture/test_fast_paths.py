"""The fast paths, against the plain ones."""

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from psc_capture.tracing import cpu_prefill_attention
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


def exact(*tensors, **others):
    return scaled_dot_product_attention(*(one.double() for one in tensors), **others)


@pytest.mark.parametrize("size", [1, 30])
@pytest.mark.parametrize("offset", [0, 9])
def test_cpu_prefill_attention_matches_torch_and_declines_large_scores(size, offset):
    torch.manual_seed(0)
    query = (size * torch.randn(2, 6, 150, 8)).bfloat16()
    key, value = torch.randn(2, 2, 2, 150 + offset, 8).bfloat16()
    mask = torch.ones(1, 1, 150, 150 + offset, dtype=torch.bool).tril(offset)
    rules = {"attn_mask": mask} if offset else {"is_causal": True}
    found = cpu_prefill_attention.attend(query, key, value, enable_gqa=True, **rules)
    if size > 1:
        assert found is None
    else:
        expected = exact(query, key, value, enable_gqa=True, **rules)
        np.testing.assert_allclose(found.double(), expected, atol=0.03)
