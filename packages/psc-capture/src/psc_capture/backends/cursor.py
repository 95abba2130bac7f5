"""psc-core's `Cursor`, for a model that takes the engine's fast way."""

from collections.abc import Sequence

import torch

from psc_capture.backends.generator import NnsightGenerator
from psc_capture.backends.runtime import Runtime
from psc_capture.backends.tracer import NnsightTracer, checked
from psc_capture.engine.kept_text import KeptText
from psc_capture.engine.network import NetworkName
from psc_capture.engine.runner import open_network
from psc_core import Generation, LanguageModel, Request, Sampling
from psc_core.internal import Cursor, check_interruption
from psc_core.kit import Floats

_CPU_PASS_TOKENS = 256
"""A pass cannot be interrupted, so on a CPU a long text is read in short ones."""


class CachingCursor(Cursor):
    """Keeps the keys and values of the latest text, and reads another from where it differs."""

    reads_transplants = True

    def __init__(
        self,
        model: LanguageModel,
        runtime: Runtime,
        tracer: NnsightTracer,
        generator: NnsightGenerator,
        network_name: NetworkName,
    ) -> None:
        super().__init__(model)
        self._runtime = runtime
        self._tracer = tracer
        self._generator = generator
        network = open_network(network_name, runtime.envoy, runtime.structure.layout)
        pass_tokens = _CPU_PASS_TOKENS if network.device.type == "cpu" else runtime.pass_tokens
        self._kept = KeptText(network, pass_tokens, check_interruption)

    def advance(self, request: Request, sampling: Sampling) -> Generation:
        return self._generator.next_token(request, sampling, self._kept)

    def streams(self, request: Request, positions: Sequence[int], sites: Sequence[str]) -> Floats:
        prompt = self._runtime.prompt_of(request)
        indices = self._tracer.site_indices(sites)
        streams: torch.Tensor = self._kept.streams(prompt, list(positions), indices)
        return checked(streams, (len(positions), len(sites), self._runtime.info.d_model))

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[Generation]:
        return self._generator.generate(requests, sampling, self._kept)
