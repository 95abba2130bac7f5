"""One fit of ridge in a cross-validation, and the compact form in which a file holds it."""

from dataclasses import dataclass

import torch

from psc_maps.features.normalizer import Normalizer
from psc_maps.map.networks import linear_network
from psc_maps.map.tensors import Tensors, with_prefix, without_prefix


@dataclass(frozen=True)
class RidgeMap:
    """A linear network, with the normalisers of the examples that it was fitted on."""

    network: torch.nn.Sequential
    inputs: Normalizer
    targets: Normalizer

    def packed(self) -> Tensors:
        """Return its tensors, with the weights in float16, which halves their size.

        Each output's weights are scaled to at most 1, since small numbers lose digits in float16.
        """
        weight = self.network.state_dict()["0.weight"]
        scale = weight.abs().amax(1, keepdim=True).clamp(min=torch.finfo(weight.dtype).tiny)
        tensors = {"weight": (weight / scale).half(), "weight_scale": scale}
        tensors |= with_prefix("inputs", vars(self.inputs))
        tensors |= with_prefix("targets", vars(self.targets))
        return tensors

    @classmethod
    def unpack(cls, tensors: Tensors) -> "RidgeMap":
        weight = tensors["weight"].float() * tensors["weight_scale"]
        inputs = Normalizer(**without_prefix("inputs", tensors))
        targets = Normalizer(**without_prefix("targets", tensors))
        return cls(linear_network(weight.T), inputs, targets)
