"""A new LoRA adapter in a local model. It computes in the model's precision."""

from collections.abc import Mapping

import torch

from psc_core.kit import Floats


def inject(module: torch.nn.Module, rank: int, seed: int) -> None:
    """Put an untrained adapter on each linear layer."""
    import peft  # It is slow to import, and most runs have no adapter.

    torch.manual_seed(seed)
    config = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules="all-linear")
    peft.inject_adapter_in_model(config, module)


class TrainableAdapter:
    """The weights that `inject` has added, by the names under which PEFT saves them."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._parameters = {
            f"base_model.model.{name.replace('.default.', '.')}": parameter.requires_grad_()
            for name, parameter in module.named_parameters()
            if ".lora_" in name
        }

    def weights(self) -> dict[str, Floats]:
        return {name: _to_numpy(parameter) for name, parameter in self._parameters.items()}

    def set_weights(self, weights: Mapping[str, Floats]) -> None:
        for name, parameter in self._parameters.items():
            parameter.data.copy_(torch.tensor(weights[name]))

    def take_gradient(self) -> dict[str, Floats]:
        """The gradient that has accumulated, which then starts again from zero."""
        gradients = {}
        for name, parameter in self._parameters.items():
            gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            gradients[name] = _to_numpy(gradient)
            parameter.grad = None
        return gradients


def _to_numpy(tensor: torch.Tensor) -> Floats:
    return tensor.detach().to("cpu", torch.float32, copy=True).numpy()
