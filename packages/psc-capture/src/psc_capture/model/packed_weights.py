"""A fast path: linear layers whose weights lie in the order that an x86 CPU wants.

`--plain` turns it off, and benchmarks/fast_paths.py measures what it gains.
"""

import math
from functools import cached_property
from typing import Any

import torch

_USUAL_ROWS = 64
"""The size of batch that the packing is tuned for."""
_HALF_EXPONENT = 15
"""A weight is scaled to just below 2 to this power, at the top of float16's range."""


def pack_weights(model: Any) -> None:
    """Replace the model's linear layers by packed ones, if this CPU gains from that.

    torch otherwise reorders a weight in every product, which is most of a small batch's time.
    """
    has_avx = "AVX" in torch.backends.cpu.get_cpu_capability()
    if not (torch.backends.mkldnn.is_available() and has_avx):
        return
    dtypes = [torch.float32]
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        dtypes.append(torch.bfloat16)
    # Only the names are listed, so that each plain layer is freed as it is replaced.
    names = [name for name, part in model.named_modules() if type(part) is torch.nn.Linear]
    for name in names:
        layer = model.get_submodule(name)
        if layer.weight.dtype in dtypes and ".lora_" not in name:
            model.set_submodule(name, _pack_in_half(layer) or _PackedLinear(layer))


class _PackedLinear(torch.nn.Module):
    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self.in_features = layer.in_features
        self.out_features = layer.out_features
        self.bias = layer.bias
        self._packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _USUAL_ROWS)

    @cached_property
    def weight(self) -> torch.Tensor:
        """The plain weight, for the few models, such as Mamba, that multiply by it themselves."""
        return self._packed.to_dense()

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        if rows.requires_grad:  # The packed product has no gradient.
            # For a slice, such as the head gets, torch would copy the weight for each text.
            return torch.nn.functional.linear(rows.contiguous(), self._packed.to_dense(), self.bias)
        return torch.ops.mkldnn._linear_pointwise(rows, self._packed, self.bias, "none", [], "")


def _pack_in_half(layer: torch.nn.Linear) -> torch.nn.Module | None:
    """A `_HalfPackedLinear`, if that changes no weight at all, as for one published in 16 bits."""
    has_kernel = torch.backends.quantized.engine in ("x86", "fbgemm")
    if not (has_kernel and hasattr(torch.ops.quantized, "linear_prepack_fp16")):
        return None
    if layer.weight.dtype != torch.float32 or layer.weight.numel() == 0:
        return None
    largest = torch.linalg.vector_norm(layer.weight.detach(), math.inf).item()
    if not 2**-_HALF_EXPONENT < largest < math.inf:
        return None
    # Scaling by a power of two is exact, and keeps small weights from underflowing.
    _, exponent = math.frexp(largest)
    scale = 2.0 ** (_HALF_EXPONENT - exponent)
    scaled = layer.weight.detach() * scale
    if not torch.equal(scaled.half().float(), scaled):
        return None
    return _HalfPackedLinear(layer, scaled, scale)


class _HalfPackedLinear(torch.nn.Module):
    """Computes in float32 from weights that it keeps in 16 bits, and so reads half the memory."""

    def __init__(self, layer: torch.nn.Linear, scaled_weight: torch.Tensor, scale: float) -> None:
        super().__init__()
        self.in_features = layer.in_features
        self.out_features = layer.out_features
        self.bias = layer.bias
        self._inverse_scale = torch.tensor(1 / scale)
        self._packed = torch.ops.quantized.linear_prepack_fp16(scaled_weight, layer.bias)

    @cached_property
    def weight(self) -> torch.Tensor:
        """The plain weight, for gradients, and for models that multiply by it themselves."""
        scaled_weight, _ = torch.ops.quantized.linear_unpack_fp16(self._packed)
        return scaled_weight.float() * self._inverse_scale

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        if rows.requires_grad:  # The packed product has no gradient.
            return torch.nn.functional.linear(rows.contiguous(), self.weight, self.bias)
        scaled_rows = torch.atleast_2d(rows * self._inverse_scale)
        output = torch.ops.quantized.linear_dynamic_fp16(scaled_rows, self._packed)
        return output.view(*rows.shape[:-1], self.out_features)
