"""Lays a model's weights out once, in the order in which an x86 CPU multiplies by them.

torch otherwise does that again in every product, which is most of the time of a small batch.
Only the packages that depend on torch import this module.
"""

from functools import partial
from typing import Any

import torch

_USUAL_ROWS = 64


def pack_weights(model: Any) -> Any:
    """The same model, for inference only. Other devices and precisions are left as they are."""
    if not (
        torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
    ):
        return model
    dtypes = [torch.float32, *[torch.bfloat16] * torch.ops.mkldnn._is_mkldnn_bf16_supported()]
    for layer in model.modules():
        if type(layer) is torch.nn.Linear and layer.weight.is_cpu and layer.weight.dtype in dtypes:
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _USUAL_ROWS)
            layer.weight = torch.nn.Parameter(packed, requires_grad=False)
            layer.forward = partial(_linear, packed, layer.bias)  # type: ignore[method-assign]
    return model


def _linear(weight: torch.Tensor, bias: torch.Tensor | None, rows: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
