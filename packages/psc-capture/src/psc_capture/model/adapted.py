"""The studied model with a new LoRA adapter, whose weights its caller trains."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import peft
import torch

from psc_capture.model.backend import NnsightModel
from psc_core import Adapted, ModelSpec, PscError
from psc_core.kit import Floats


class AdaptedModel(NnsightModel, Adapted):
    """The adapter computes in the model's precision. The caller holds its weights in float32."""

    def __init__(self, spec: ModelSpec, rank: int, seed: int) -> None:
        super().__init__(spec)
        self._rank, self._seed = rank, seed
        if spec.remote or self._files.has_adapter:
            raise PscError("A new adapter needs a local model that has no adapter yet.")

    @cached_property
    def _envoy(self) -> Any:
        return self._files.open(self._inject)

    def _inject(self, module: Any) -> None:
        torch.manual_seed(self._seed)
        config = peft.LoraConfig(r=self._rank, lora_alpha=self._rank, target_modules="all-linear")
        peft.inject_adapter_in_model(config, module)

    @cached_property
    def _parameters(self) -> dict[str, torch.nn.Parameter]:
        self._structure  # noqa: B018  Its checks run before any weight wants a gradient.
        return {
            f"base_model.model.{name.replace('.default.', '.')}": one.requires_grad_()
            for name, one in self._envoy._module.named_parameters()
            if ".lora_" in name
        }

    def adapter_weights(self) -> dict[str, Floats]:
        return {name: _copy(one) for name, one in self._parameters.items()}

    def set_adapter(self, weights: Mapping[str, Floats]) -> None:
        for name, one in self._parameters.items():
            one.data.copy_(torch.tensor(weights[name]))

    def adapter_gradient(self) -> dict[str, Floats]:
        found = {}
        for name, one in self._parameters.items():
            found[name] = _copy(torch.zeros_like(one) if one.grad is None else one.grad)
            one.grad = None
        return found


def _copy(tensor: torch.Tensor) -> Floats:
    return tensor.detach().to("cpu", torch.float32, copy=True).numpy()
