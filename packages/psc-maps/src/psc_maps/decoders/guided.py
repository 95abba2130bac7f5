"""The guided ParaScope: a map supplies the topic, and the transplant the form.

The map's vector is sharpened with the words that the stream itself points to. Those words prompt
several drafts, each written on from the transplanted stream. The guess is the draft that agrees
best with the vector and with the other drafts. The constants were chosen on a validation split.
Where the map has a soft prompt, that opens each draft in place of the words.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from psc_core.internal import SLOT
from psc_core.kit import Floats, build_carrier, site_index
from psc_maps.autoencoders.vocabulary import Vocabulary
from psc_maps.decoders.drafts import best_drafts
from psc_maps.decoders.map import load_map_of, prompts_learnt_by, provenance_of
from psc_maps.features.inputs import build_inputs
from psc_maps.map.soft_prompt import soft_request

_SHORTLIST_WORDS = 64
_SHARPENING = 0.9
"""How far the shortlisted words pull the map's vector towards their meaning."""
_KEYWORD_NOISE = 0.7
"""The noise on the words' scores, which gives each draft keywords of its own."""
_BATCH_SIZE = 64


@dataclass(frozen=True)
class _Topic:
    """What an example's next paragraph seems to be about."""

    vector: torch.Tensor
    """A unit vector in the autoencoder's space."""
    words: torch.Tensor
    """A shortlist, as indices into the vocabulary's words."""
    word_scores: torch.Tensor


class Guided(Decoder):
    reads = ("activations",)
    description = "has the model write on from the activations, steered by a map"

    def __init__(
        self,
        subject: Subject,
        checkpoint: Path,
        drafts: Annotated[int, Field(ge=1, le=1024)] = 6,
        keywords: Annotated[int, Field(ge=1, le=_SHORTLIST_WORDS)] = 6,
        bias: NonNegativeFloat = 2.5,
        max_new_tokens: int = 64,
        temperature: float = 0.3,
        top_k: int = 50,
        top_p: float = 1.0,
        min_p: float = 0.0,
    ) -> None:
        self.subject = subject
        self.map = load_map_of(subject, checkpoint)
        if self.map.header.inputs.reads != "activations":
            raise PscError(f"guided reads only activations, but {checkpoint} needs the context.")
        self.provenance = provenance_of(self.map, None)
        self.trained_on = prompts_learnt_by(self.map, subject)
        self.folds = self.map.folds
        self.drafts = drafts
        self.keywords = keywords
        self.bias = bias
        self.sampling = Sampling(
            max_new_tokens=max_new_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
        )
        self._block_sites = block_sites(subject.info.layers)
        needed = all_sites(subject.info.layers) if self.map.soft_prompt else self.map.header.sites
        self.sites: list[str] = sorted({*self._block_sites, *needed}, key=site_index)

    def decode(self, batch: Batch) -> list[str]:
        return self.decode_folds(batch, [None] * len(batch))

    def decode_folds(self, batch: Batch, folds: Sequence[int | None]) -> list[str]:
        streams = self._activations_at(self._block_sites, batch)
        map_inputs = self._activations_at(self.map.header.sites, batch)
        topics: list[_Topic] = []
        for start in range(0, len(batch), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            topics += self._find_topics(map_inputs[rows], folds[rows])
        soft_prompts = [None] * len(batch)
        if self.map.soft_prompt:
            soft_prompts = self.map.soft_prompt(batch.activations).detach().numpy()

        requests = [
            self._request(streams[row], soft_prompts[row], topic, batch.seeds[row], draft)
            for row, topic in enumerate(topics)
            for draft in range(self.drafts)
        ]
        generations = self.subject.model.generate(requests, self.sampling)
        drafts = [generation.text for generation in generations]
        targets = [topic.vector for topic in topics]
        return best_drafts(drafts, self.drafts, self.map.autoencoder, targets)

    def _activations_at(self, sites: list[str], batch: Batch) -> Floats:
        return batch.activations[:, [self.sites.index(site) for site in sites]]

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        model = self.subject.model
        size = model.unembed(np.ones((1, self.subject.info.d_model), np.float32)).shape[1]
        # Each token is spelt after another, since some tokenisers drop a text's opening space.
        prefix = model.tokenize("a")
        prefix_length = len(model.detokenize(prefix))
        pieces = [model.detokenize([*prefix, token])[prefix_length:] for token in range(size)]
        return Vocabulary(self.map.autoencoder, pieces)

    def _find_topics(self, activations: Floats, folds: Sequence[int | None]) -> list[_Topic]:
        vocabulary = self._vocabulary
        vectors = normalize(torch.from_numpy(self.map.predict(activations, folds=folds)))
        lens_scores = _standardized(self._logit_lens(activations, folds))
        map_scores = _standardized(vectors @ vocabulary.vectors.T)
        shortlist_size = min(_SHORTLIST_WORDS, len(vocabulary.words))
        scores, words = (lens_scores + map_scores).topk(shortlist_size)
        meaning_of_words = (scores.softmax(1)[..., None] * vocabulary.vectors[words]).sum(1)
        sharpened = normalize(vectors + _SHARPENING * meaning_of_words)
        return [_Topic(sharpened[row], words[row], scores[row]) for row in range(len(vectors))]

    def _logit_lens(self, activations: Floats, folds: Sequence[int | None]) -> torch.Tensor:
        """Return `[examples, words]` logits of what sets each boundary apart from the average.

        The lens knows words that the map never met in training.
        """
        header = self.map.header
        blocks = header.inputs.blocks(header.model.layers)
        maps = [self.map if fold is None else self.map.for_fold(fold) for fold in folds]
        means = torch.stack([fitted.inputs.mean for fitted in maps])
        centred = build_inputs(blocks, header.sites, activations, None) - means
        summed = centred.reshape(len(activations), len(blocks), -1).sum(1).numpy()
        return self._vocabulary.by_word(torch.from_numpy(self.subject.model.unembed(summed)))

    def _request(
        self, stream: Floats, soft_prompt: Floats | None, topic: _Topic, seed: int, draft: int
    ) -> Request:
        """Build the request for one draft, with keywords that are drawn for that draft."""
        model, vocabulary = self.subject.model, self._vocabulary
        generator = np.random.default_rng([seed, draft])
        noise = _KEYWORD_NOISE * generator.gumbel(size=len(topic.words))
        best_first = np.argsort(-(topic.word_scores.numpy() + noise))
        keywords = topic.words[best_first[: self.keywords]].tolist()
        bias = {token: self.bias for word in keywords for token in vocabulary.tokens(word)}
        draft_seed = int(generator.integers(2**63))
        if soft_prompt is not None:
            return replace(soft_request(model, soft_prompt, stream), seed=draft_seed, bias=bias)

        listed = ", ".join(vocabulary.words[word] for word in keywords)
        # Drafts alternate, since a response tends to be prose, and plain text a heading or a list.
        if draft % 2 == 0:
            tokens, positions = build_carrier(model, SLOT + SLOT, f"Write an essay about {listed}.")
        else:
            tokens, positions = build_carrier(model, f"{SLOT}This article is about {listed}.{SLOT}")
        transplants = [Transplant(stream, position) for position in positions]
        return Request(tokens, draft_seed, transplants, bias)


def _standardized(scores: torch.Tensor) -> torch.Tensor:
    return (scores - scores.mean(1, keepdim=True)) / scores.std(1, keepdim=True).clamp(min=1e-9)
