"""Packed weights, against plain ones."""

import numpy as np
import pytest
import torch

from psc_capture.model.packed_weights import pack_weights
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


@pytest.mark.parametrize("published_in", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt_neox"])
def test_packed_weights_give_what_plain_ones_do(tmp_path, architecture, published_in):
    folder = tiny.save_model(tmp_path, architecture)
    tiny.plain(folder)[0].to(published_in).save_pretrained(folder)
    plain, packed = (
        load_model(folder, plain=plain, device="cpu", dtype="float32") for plain in (True, False)
    )
    (*numbers, written), (*expected, expected_text) = results(packed), results(plain)
    for found, wanted in zip(numbers, expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)
    assert written == expected_text
    assert not is_packed(plain)
    if "AVX" in torch.backends.cpu.get_cpu_capability():
        assert is_packed(packed)


@pytest.mark.skipif(torch.backends.quantized.engine != "x86", reason="The kernel is x86's.")
@pytest.mark.parametrize(
    ("odd_weight", "fits_in_half"),
    [(3 * 2.0**-28, True), (2.0**17, True), (1 + 2.0**-20, False), (2.0**-60, False)],
)
def test_weights_are_kept_in_16_bits_only_if_that_changes_none(odd_weight, fits_in_half):
    torch.manual_seed(0)
    layer = torch.nn.Linear(24, 40).requires_grad_(False)
    layer.weight.copy_(layer.weight.bfloat16())
    layer.weight[3, 5] = odd_weight
    model = torch.nn.Sequential(layer)
    pack_weights(model)
    assert ("Half" in type(model[0]).__name__) == fits_in_half
    assert torch.equal(model[0].weight, layer.weight)
    for shape in ([24], [7, 24], [2, 3, 24], [0, 24]) if fits_in_half else ([7, 24],):
        rows = torch.randn(shape)
        torch.testing.assert_close(model(rows), layer(rows))
