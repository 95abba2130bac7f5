"""The precision and the layout in which the hardware multiplies by a model's weights fastest.

Only the packages that depend on torch import this module.
"""

from functools import partial
from typing import Any

import torch

_USUAL_ROWS = 64


def has_bfloat16(gpu: bool) -> bool:
    """Whether the GPU, or else the CPU, has it. Emulated, it is slower than float32."""
    if gpu:
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def pack_weights(model: Any) -> Any:
    """The same model, frozen, with its weights in the order that an x86 CPU wants.

    torch otherwise reorders them in every product, which is most of the time of a small batch.
    Other devices and precisions are left as they are.
    """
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
    if rows.requires_grad:  # The packed product has no gradient.
        # For a slice, such as the head gets, torch would copy the weight for each text.
        return torch.nn.functional.linear(rows.contiguous(), weight.to_dense(), bias)
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
