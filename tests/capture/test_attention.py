"""Each of psc's ways to attend, against torch's own on repeated heads."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from psc_capture.attention import _attend


@pytest.mark.parametrize("scale", [None, 0.7])
@pytest.mark.parametrize(("heads", "groups"), [(6, 2), (4, 4), (3, 1), (12, 3)])
@pytest.mark.parametrize("tokens", [1, 150], ids=["one token", "whole text"])
def test_attention_is_what_torch_computes(tokens, heads, groups, scale):
    torch.manual_seed(0)
    query, (key, value) = torch.randn(2, heads, tokens, 8), torch.randn(2, 2, groups, 150, 8)
    padding = (torch.arange(150) >= torch.tensor([[0], [40]]))[:, None, None]
    mask = padding if tokens == 1 else None
    ours, _ = _attend(torch.nn.Identity(), query, key, value, mask, scaling=scale)
    theirs = scaled_dot_product_attention(
        query, key, value, mask, is_causal=tokens > 1, scale=scale, enable_gqa=True
    )
    torch.testing.assert_close(ours, theirs.transpose(1, 2), atol=1e-5, rtol=0)
