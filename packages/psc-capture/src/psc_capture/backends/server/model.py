"""psc-core's `LanguageModel`, with a local tokeniser and a server that writes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from psc_capture.backends.runtime import Runtime
from psc_capture.backends.runtime_model import RuntimeModel
from psc_capture.backends.server.generator import ExpectedModel, ServerGenerator
from psc_core import (
    Adapted,
    Generation,
    ModelInfo,
    PscError,
    Request,
    Sampling,
    Server,
)
from psc_core.kit import SERVED_DTYPE, Floats


class ServedModel(RuntimeModel):
    """Reads the model's configuration and tokeniser, and refuses all that needs its weights."""

    abilities = ServerGenerator.abilities

    def __init__(self, runtime: Runtime, server: Server) -> None:
        if runtime.files.adapter:
            raise PscError(
                f"{runtime.spec.name} is an adapter, and psc cannot tell whether a server applies "
                "it.\nMerge it into its base model, or leave --api-base out."
            )
        super().__init__(runtime)
        self._server = server

    @property
    def info(self) -> ModelInfo:
        return replace(self.runtime.info, dtype=SERVED_DTYPE)

    def with_adapter(self, rank: int, seed: int = 0) -> Adapted:
        raise _cannot("take an adapter")

    # Tracing

    @property
    def sites(self) -> list[str]:
        raise _cannot("show the stream")

    def streams(
        self,
        sequences: Sequence[Sequence[int]],
        positions: Sequence[Sequence[int]],
        sites: Sequence[str] | None = None,
    ) -> Floats:
        raise _cannot("show the stream")

    def unembed(self, vectors: Floats) -> Floats:
        raise _cannot("turn a stream into logits")

    def loss(self, requests: Sequence[Request]) -> float:
        raise _cannot("score a text")

    def loss_gradient(self, requests: Sequence[Request]) -> tuple[float, Floats]:
        raise _cannot("give gradients")

    # Generating

    @cached_property
    def generator(self) -> ServerGenerator:
        files = self.runtime.files
        hidden_size = files.text_config.hidden_size
        expected = ExpectedModel(files.name, files.revision, hidden_size, self.runtime.tokenizer)
        return ServerGenerator(self._server, expected)

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[Generation]:
        if any(request.transplants for request in requests):
            raise _cannot("take a transplant or a soft prompt")
        if any(request.bias for request in requests):
            raise _cannot("bias a token until it is written")
        for request in requests:
            self.runtime.require_fit(len(request.tokens))
        return self.generator.generate(requests, sampling)


def _cannot(action: str) -> PscError:
    return PscError(
        f"A server cannot {action}.\n"
        'Leave --api-base out. In a study, set api_base = "" for this decoder.'
    )
