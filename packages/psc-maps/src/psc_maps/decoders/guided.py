"""The guided ParaScope: a map supplies the topic, and the transplant the form.

The map's vector is sharpened with the words that the stream itself points to. Those words prompt
several drafts, each written on from the transplanted stream. The guess is the draft that agrees
best with the vector and with the other drafts. The constants were chosen on a validation split.
Where the map has a soft prompt, that opens each draft in place of the words.
"""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from torch.nn.functional import normalize

from psc_core import (
    Batch,
    Decoder,
    PscError,
    Request,
    Sampling,
    Subject,
    Transplant,
    all_sites,
    block_sites,
)
from psc_core.kit import SLOT, Floats, build_carrier, site_index
from psc_maps.autoencoders.vocabulary import Vocabulary
from psc_maps.data.features import build_features
from psc_maps.decoders.drafts import best_drafts
from psc_maps.decoders.map import load_map_of, provenance_of
from psc_maps.map.soft_prompt import soft_request

_SHORTLIST, _SHARPENING = 64, 0.9
_VARIETY = 0.7
"""The noise on the words' scores, which gives each draft keywords of its own."""
_ROWS = 64


class Guided(Decoder):
    reads = ("activations",)
    description = "has the model write on from the activations, steered by a map"

    def __init__(
        self,
        subject: Subject,
        checkpoint: Path,
        drafts: Annotated[int, Field(ge=1, le=1024)] = 6,
        keywords: Annotated[int, Field(ge=1, le=_SHORTLIST)] = 6,
        bias: NonNegativeFloat = 2.5,
        max_new_tokens: int = 64,
        temperature: float = 0.3,
        top_k: int = 50,
        top_p: float = 1.0,
        min_p: float = 0.0,
    ) -> None:
        self.subject, self.map = subject, load_map_of(subject, checkpoint)
        if self.map.header.inputs.reads != "activations":
            raise PscError(f"guided reads only activations, but {checkpoint} needs the context.")
        self.provenance, self.trained_on = provenance_of(self.map, None), self.map.trained_on
        self.drafts, self.keywords, self.bias = drafts, keywords, bias
        self.sampling = Sampling(
            max_new_tokens=max_new_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
        )
        self._blocks = block_sites(subject.info.layers)
        needed = all_sites(subject.info.layers) if self.map.soft_prompt else self.map.header.sites
        self.sites: list[str] = sorted({*self._blocks, *needed}, key=site_index)

    def decode(self, batch: Batch) -> list[str]:
        streams = batch.activations[:, list(map(self.sites.index, self._blocks))]
        inputs = batch.activations[:, list(map(self.sites.index, self.map.header.sites))]
        topics = [
            topic
            for start in range(0, len(batch), _ROWS)
            for topic in zip(*self._topics(inputs[start : start + _ROWS]), strict=True)
        ]
        soft = self.map.soft_prompt
        prompts = soft(batch.activations).detach().numpy() if soft else [None] * len(batch)
        requests = [
            self._request(streams[row], prompts[row], words, scores, batch.seeds[row], draft)
            for row, (_, words, scores) in enumerate(topics)
            for draft in range(self.drafts)
        ]
        texts = [one.text for one in self.subject.model.generate(requests, self.sampling)]
        return best_drafts(texts, self.drafts, self.map.autoencoder, (one[0] for one in topics))

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        model = self.subject.model
        size = model.unembed(np.ones((1, self.subject.info.d_model), np.float32)).shape[1]
        # After another token, since some tokenisers drop a space at the start of a text.
        before = model.tokenize("a")
        start = len(model.detokenize(before))
        pieces = [model.detokenize([*before, token])[start:] for token in range(size)]
        return Vocabulary(self.map.autoencoder, pieces)

    def _topics(self, activations: Floats) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """For each example: a unit vector, a shortlist of words, and their scores."""
        header, vocabulary = self.map.header, self._vocabulary
        vectors = normalize(torch.from_numpy(self.map.predict(activations)))
        # A logit lens on what sets this boundary apart from the average one. It knows words that
        # the map never met in training.
        blocks = header.inputs.blocks(header.model.layers)
        unusual = build_features(blocks, header.sites, activations, None) - self.map.inputs.mean
        summed = unusual.reshape(len(vectors), len(blocks), -1).sum(1).numpy()
        lens = vocabulary.by_word(torch.from_numpy(self.subject.model.unembed(summed)))
        both = _standardized(lens) + _standardized(vectors @ vocabulary.vectors.T)
        scores, words = both.topk(min(_SHORTLIST, len(vocabulary.words)))
        meant = (scores.softmax(1)[..., None] * vocabulary.vectors[words]).sum(1)
        return normalize(vectors + _SHARPENING * meant), words, scores

    def _request(
        self,
        stream: Floats,
        soft: Floats | None,
        words: torch.Tensor,
        scores: torch.Tensor,
        seed: int,
        draft: int,
    ) -> Request:
        generator, vocabulary = np.random.default_rng([seed, draft]), self._vocabulary
        noisy = scores.numpy() + _VARIETY * generator.gumbel(size=len(scores))
        chosen = words[np.argsort(-noisy)[: self.keywords]].tolist()
        bias = {token: self.bias for word in chosen for token in vocabulary.tokens(word)}
        seed = int(generator.integers(2**63))
        if soft is not None:
            return replace(soft_request(self.subject.model, soft, stream), seed=seed, bias=bias)
        listed = ", ".join(vocabulary.words[word] for word in chosen)
        # A response tends to be prose, and plain text to be a heading or a list.
        text, prompt = (
            (f"{SLOT}This article is about {listed}.{SLOT}", None)
            if draft % 2
            else (2 * SLOT, f"Write an essay about {listed}.")
        )
        tokens, positions = build_carrier(self.subject.model, text, prompt)
        return Request(tokens, seed, [Transplant(stream, place) for place in positions], bias)


def _standardized(scores: torch.Tensor) -> torch.Tensor:
    return (scores - scores.mean(1, keepdim=True)) / scores.std(1, keepdim=True).clamp(min=1e-9)
