"""A `LanguageModel` in numpy, so that a decoder can be tried with psc-core alone.

It knows a few words and has random weights. What it writes means nothing. It is also the shortest
example of a backend.
"""

import re
from collections.abc import Sequence

import numpy as np

from psc_core.base.errors import PscError
from psc_core.corpus.document import Document
from psc_core.model.boundaries import Rendering
from psc_core.model.generator import Generation
from psc_core.model.protocol import LanguageModel, ModelInfo
from psc_core.model.request import Floats, Request
from psc_core.model.sampling import Sampling
from psc_core.model.sites import all_sites, block_sites, site_index
from psc_core.model.token_text import TokenText
from psc_core.text.sections import Section

_WORDS = [" tide", " gull", " rope", " salt", " mast", " wind", " fog", " oar"]
_VOCABULARY = ["", "\n\n", ".", *_WORDS]
_START, _BREAK = 0, 1
_TOKEN = re.compile("|".join(map(re.escape, _VOCABULARY[1:])))
_CONTEXT = 2**20
_TOKENS_REMEMBERED = 4


class ToyModel(LanguageModel):
    """Its stream at a token is the mean of the last few tokens' random vectors."""

    def __init__(self) -> None:
        shape = (len(_VOCABULARY), len(self.sites), self.info.d_model)
        self._weights = np.random.default_rng(0).standard_normal(shape, np.float32).cumsum(1)

    @property
    def info(self) -> ModelInfo:
        return ModelInfo(name="toy", revision="toy", layers=4, d_model=16, dtype="float32")

    # Tokenising

    def tokenize(self, text: str) -> list[int]:
        return [_VOCABULARY.index(spelling) for spelling in _TOKEN.findall(text)]

    def detokenize(self, tokens: Sequence[int]) -> str:
        return "".join(_VOCABULARY[token] for token in tokens)

    def tokenize_prompt(self, prompt: str | Document) -> list[int]:
        text = prompt if isinstance(prompt, str) else prompt.prompt
        return [_START, *self.tokenize(text), _BREAK]

    def render(self, document: Document, markers: str | None = None) -> Rendering:
        tokens = self.tokenize_prompt(document)
        answer_start = len(self.detokenize(tokens))
        for paragraph in document.completion.split("\n\n"):
            tokens += [*self.tokenize(f" {paragraph}"), _BREAK]
        decoded = TokenText(self.detokenize, tokens)
        answer = Section("answer", answer_start, len(decoded.text))
        return Rendering(decoded.text, tokens, decoded.ends, [answer], _CONTEXT)

    def carrier(self) -> list[int]:
        return [_START, _BREAK]

    # Tracing

    @property
    def sites(self) -> list[str]:
        return all_sites(self.info.layers)

    def streams(
        self,
        sequences: Sequence[Sequence[int]],
        positions: Sequence[Sequence[int]],
        sites: Sequence[str] | None = None,
    ) -> Floats:
        streams = []
        for tokens, wanted in zip(sequences, positions, strict=True):
            for position in wanted:
                length = range(len(tokens))[position] + 1  # A position may count from the end.
                streams.append(self._last_stream(tokens[:length]))
        return np.stack(streams)[:, [site_index(site) for site in sites or self.sites]]

    def _last_stream(self, tokens: Sequence[int]) -> Floats:
        return self._weights[list(tokens[-_TOKENS_REMEMBERED:])].mean(0)

    def unembed(self, vectors: Floats) -> Floats:
        return vectors @ self._weights[:, 0].T

    def loss(self, requests: Sequence[Request]) -> float:
        raise PscError("The toy model has no loss. Give check_decoder a `store`.")

    def loss_gradient(self, requests: Sequence[Request]) -> tuple[float, Floats]:
        raise PscError("The toy model has no gradient. Give check_decoder a `store`.")

    # Generating

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[Generation]:
        self.require_abilities(requests, sampling)
        return [self._continue(request, sampling) for request in requests]

    def _continue(self, request: Request, sampling: Sampling) -> Generation:
        added_logits = np.zeros(len(_VOCABULARY))
        added_logits[list(request.bias)] = list(request.bias.values())
        for transplant in request.transplants:
            if len(transplant.stream) != len(transplant.sites or block_sites(self.info.layers)):
                raise ValueError("A transplant needs one row for each of its sites.")
            added_logits += self.unembed(transplant.stream[-1])

        tokens = list(request.tokens)
        random = np.random.default_rng(request.seed)
        for _ in range(request.token_limit(sampling)):
            logits = self.unembed(self._last_stream(tokens)[-1]) + added_logits
            noise = sampling.temperature * logits.std() * random.gumbel(size=len(logits))
            tokens.append(int((logits + noise).argmax()))

        text = self.detokenize(tokens[len(request.tokens) - request.written :])
        if sampling.one_paragraph:
            text = text.strip().partition("\n\n")[0]
        return Generation(text, tokens[len(request.tokens) :], finished=False)
