"""psc-core's `LanguageModel`, on nnsight: local, spread over devices, or on NDIF."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from psc_capture.backends import lora
from psc_capture.backends.cursor import CachingCursor
from psc_capture.backends.generator import NnsightGenerator
from psc_capture.backends.runtime import Runtime
from psc_capture.backends.runtime_model import RuntimeModel
from psc_capture.backends.server.model import ServedModel
from psc_capture.backends.tracer import NnsightTracer
from psc_core import (
    Adapted,
    Generation,
    LanguageModel,
    ModelInfo,
    ModelSpec,
    PscError,
    Request,
    Sampling,
    Server,
    Tracer,
)
from psc_core.internal import Cursor
from psc_core.kit import Floats, site_index


class NnsightModel(RuntimeModel):
    """Hands each call to its tokeniser, tracer or generator, which share one `Runtime`."""

    def __init__(self, spec: ModelSpec, prepare: Callable[[Any], None] | None = None) -> None:
        """`prepare` changes a local model as soon as transformers has loaded it."""
        super().__init__(Runtime(spec, prepare))
        self.spec = spec
        self._tracer = NnsightTracer(self.runtime)
        self._generator = NnsightGenerator(self.runtime)

    @property
    def info(self) -> ModelInfo:
        return self.runtime.info

    @property
    def parameters(self) -> int:
        return self.runtime.opened.parameters

    def require_vocabulary(self, tokens: Collection[int]) -> None:
        """The weights are loaded only for a token that the configuration does not cover."""
        if max(tokens, default=0) >= self.runtime.files.declared_vocabulary:
            self.runtime.require_embedded(tokens)

    def with_adapter(self, rank: int, seed: int = 0) -> Adapted:
        return AdaptedModel(self.spec, rank, seed)

    def on_server(self, server: Server) -> LanguageModel:
        return ServedModel(self.runtime, server)

    # Tracing

    @property
    def sites(self) -> list[str]:
        return self._tracer.sites

    def streams(
        self,
        sequences: Sequence[Sequence[int]],
        positions: Sequence[Sequence[int]],
        sites: Sequence[str] | None = None,
    ) -> Floats:
        return self._tracer.streams(sequences, positions, sites)

    def tracer_up_to(self, site: str) -> Tracer:
        depth = max(1, (site_index(site) + 1) // 2)
        runtime = self.runtime.limited_to(depth)
        return self if runtime is self.runtime else NnsightTracer(runtime)

    def unembed(self, vectors: Floats) -> Floats:
        return self._tracer.unembed(vectors)

    def loss(self, requests: Sequence[Request]) -> float:
        return self._tracer.loss(requests)

    def loss_gradient(self, requests: Sequence[Request]) -> tuple[float, Floats]:
        return self._tracer.loss_gradient(requests)

    # Generating

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[Generation]:
        return self._generator.generate(requests, sampling)

    def cursor(self) -> Cursor:
        structure = self.runtime.structure
        network = structure.reading_network
        if network is None or network != structure.network:
            return super().cursor()
        return CachingCursor(self, self.runtime, self._tracer, self._generator, network)


class AdaptedModel(NnsightModel, Adapted):
    """The model with a new LoRA adapter, whose weights the caller trains in float32."""

    def __init__(self, spec: ModelSpec, rank: int, seed: int) -> None:
        super().__init__(spec, partial(lora.inject, rank=rank, seed=seed))
        if spec.remote or self.runtime.files.adapter:
            raise PscError("A new adapter needs a local model that has no adapter yet.")

    @cached_property
    def _adapter(self) -> lora.TrainableAdapter:
        self.runtime.structure  # noqa: B018  Its checks must run before a weight wants a gradient.
        return lora.TrainableAdapter(self.runtime.module)

    def on_server(self, server: Server) -> LanguageModel:
        raise PscError("A server cannot take an adapter. Leave --api-base out.")

    def adapter_weights(self) -> dict[str, Floats]:
        return self._adapter.weights()

    def set_adapter(self, weights: Mapping[str, Floats]) -> None:
        self._adapter.set_weights(weights)

    def adapter_gradient(self) -> dict[str, Floats]:
        return self._adapter.take_gradient()
