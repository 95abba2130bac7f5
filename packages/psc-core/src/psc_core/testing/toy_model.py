"""A `LanguageModel` in numpy, so that a decoder can be tried with psc-core alone.

It knows a few words and has random weights. What it writes means nothing.
"""

import re
from collections.abc import Sequence

import numpy as np

from psc_core import Boundary, Generation, ModelInfo, Request, Sampling, TokenizedDocument
from psc_core.corpus.document import Document
from psc_core.model.protocol import Floats
from psc_core.model.sites import all_sites, block_sites, site_index

_PIECES = ["", "\n\n", ".", " tide", " gull", " rope", " salt", " mast", " wind", " fog", " oar"]
_PIECE = re.compile("|".join(map(re.escape, _PIECES[1:])))


class ToyModel:
    info = ModelInfo(name="toy", revision="toy", layers=4, d_model=16, dtype="float32")

    def __init__(self) -> None:
        shape = (len(_PIECES), len(all_sites(self.info.layers)), self.info.d_model)
        self._weights = np.random.default_rng(0).standard_normal(shape, np.float32).cumsum(1)

    def tokenize(self, text: str) -> list[int]:
        return [_PIECES.index(piece) for piece in _PIECE.findall(text)]

    def detokenize(self, tokens: Sequence[int]) -> str:
        return "".join(_PIECES[token] for token in tokens)

    def tokenize_prompt(self, prompt: str) -> list[int]:
        return [0, *self.tokenize(prompt), 1]

    def tokenize_document(self, document: Document) -> TokenizedDocument:
        tokens, boundaries = self.tokenize_prompt(document.prompt), []
        for text in document.completion.split("\n\n"):
            position, seen = len(tokens) - 1, len(self.detokenize(tokens))
            tokens += [*self.tokenize(f" {text}"), 1]
            boundaries.append(Boundary(position, len(tokens) - 1, text, seen=seen))
        return TokenizedDocument(tokens, boundaries, text=self.detokenize(tokens))

    def carrier(self) -> list[int]:
        return [0, 1]

    def streams(
        self,
        sequences: Sequence[Sequence[int]],
        positions: Sequence[Sequence[int]],
        sites: Sequence[str] | None = None,
    ) -> Floats:
        found = [
            self._stream(tokens[: range(len(tokens))[place] + 1])
            for tokens, places in zip(sequences, positions, strict=True)
            for place in places
        ]
        return np.stack(found)[:, list(map(site_index, sites or all_sites(self.info.layers)))]

    def _stream(self, tokens: Sequence[int]) -> Floats:
        return self._weights[list(tokens[-4:])].mean(0)

    def unembed(self, vectors: Floats) -> Floats:
        return vectors @ self._weights[:, 0].T

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[Generation]:
        return [self._write(request, sampling) for request in requests]

    def _write(self, request: Request, sampling: Sampling) -> Generation:
        tokens, draw = list(request.tokens), np.random.default_rng(request.seed)
        added = np.zeros(len(_PIECES))
        added[list(request.bias)] = list(request.bias.values())
        for one in request.transplants:
            if len(one.stream) != len(one.sites or block_sites(self.info.layers)):
                raise ValueError("A transplant needs one row for each of its sites.")
            added += self.unembed(one.stream[-1])
        for _ in range(sampling.max_new_tokens):
            logits = self.unembed(self._stream(tokens)[-1]) + added
            noise = sampling.temperature * logits.std() * draw.gumbel(size=len(logits))
            tokens.append(int((logits + noise).argmax()))
        text = self.detokenize(tokens[len(request.tokens) - request.written :])
        text = text.strip().partition("\n\n")[0] if sampling.one_paragraph else text
        return Generation(text, tokens[len(request.tokens) :], finished=False)
