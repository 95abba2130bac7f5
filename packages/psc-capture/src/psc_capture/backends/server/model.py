"""psc-core's `LanguageModel`, with a local tokeniser and a server that writes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from psc_capture.backends.runtime import Runtime
from psc_capture.backends.server.generator import ExpectedModel, ServerGenerator
from psc_core import (
    Adapted,
    Document,
    Generation,
    LanguageModel,
    ModelInfo,
    PscError,
    Rendering,
    Request,
    Sampling,
    Server,
)
from psc_core.kit import SERVED_DTYPE, Floats


class ServedModel(LanguageModel):
    """Reads the model's configuration and tokeniser, and refuses all that needs its weights."""

    abilities = ServerGenerator.abilities

    def __init__(self, runtime: Runtime, server: Server) -> None:
        if runtime.files.adapter:
            raise PscError(
                f"{runtime.spec.name} is an adapter, and psc cannot tell whether a server applies "
                "it.\nMerge it into its base model, or leave --api-base out."
            )
        self._runtime = runtime
        self._server = server

    @property
    def info(self) -> ModelInfo:
        return replace(self._runtime.info, dtype=SERVED_DTYPE)

    def with_adapter(self, rank: int, seed: int = 0) -> Adapted:
        raise _cannot("take an adapter")

    # Tokenising

    def tokenize(self, text: str) -> list[int]:
        return self._runtime.tokenizer.tokenize(text)

    def detokenize(self, tokens: Sequence[int]) -> str:
        return self._runtime.tokenizer.detokenize(tokens)

    def tokenize_prompt(self, prompt: str | Document) -> list[int]:
        return self._runtime.tokenizer.tokenize_prompt(prompt)

    def render(self, document: Document, markers: str | None = None) -> Rendering:
        return self._runtime.tokenizer.render(document, markers)

    def carrier(self) -> list[int]:
        return self._runtime.tokenizer.carrier()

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
        files = self._runtime.files
        hidden_size = files.text_config.hidden_size
        expected = ExpectedModel(files.name, files.revision, hidden_size, self._runtime.tokenizer)
        return ServerGenerator(self._server, expected)

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[Generation]:
        if any(request.transplants for request in requests):
            raise _cannot("take a transplant or a soft prompt")
        if any(request.bias for request in requests):
            raise _cannot("bias a token until it is written")
        for request in requests:
            self._runtime.require_fit(len(request.tokens))
        return self.generator.generate(requests, sampling)


def _cannot(action: str) -> PscError:
    return PscError(
        f"A server cannot {action}.\n"
        'Leave --api-base out. In a study, set api_base = "" for this decoder.'
    )
