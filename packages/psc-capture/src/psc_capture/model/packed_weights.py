"""A fast path: linear layers whose weights lie in the order that an x86 CPU wants.

`--plain` turns it off, and benchmarks/fast_paths.py measures what it gains.
"""

from functools import cached_property
from typing import Any

import torch

_USUAL_ROWS = 64
"""The size of batch that the packing is tuned for."""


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
            model.set_submodule(name, _PackedLinear(layer))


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
