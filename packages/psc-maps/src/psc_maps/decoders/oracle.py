"""`oracle`: the studied model, with an adapter that has learnt to write the next unit.

It sees no text of the document. Hints, a soft prompt and a transplant hand it the activations. It
writes several drafts, and a ridge map from the same activations helps to choose among them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch.nn.functional import normalize

from psc_core import (
    Adapted,
    Autoencoder,
    Batch,
    LanguageModel,
    Lessons,
    PscError,
    Sampling,
    Subject,
    TrainedDecoder,
    all_sites,
    block_sites,
    internal,
    kit,
)
from psc_maps.autoencoders.loading import encoder_recipe
from psc_maps.autoencoders.sentence_encoder import DEFAULT_ENCODER
from psc_maps.decoders.drafts import best_drafts
from psc_maps.decoders.published_oracle import PublishedOracle
from psc_maps.features.context import CONTEXT_VECTORS, TextEmbedder, VisibleText
from psc_maps.features.sampling import subsample_evenly
from psc_maps.fit.through_model import PromptTrainingConfig, train_prompt, unrepeated
from psc_maps.map.hints import has_logit_lens, spell
from psc_maps.map.soft_prompt import ContextPrompt, HintedPrompt, Prompt, SoftPrompt
from psc_maps.map.tensors import as_arrays, as_tensors, with_prefix, without_prefix
from psc_maps.ridge.path import Block, ridge_path

_EXAMPLES_PER_ROUND = 4096
# The topic map is the ridge map that ranks the drafts. These bound what it is fitted on.
_MAX_TOPIC_WIDTH = 8192
_MAX_TOPIC_VALIDATION = 4096
_TOPIC_BATCH_SIZE = 512
_WEIGHT_OF_HINTS = 0.5
_BIASED_HINTS = 3
"""So many of the strongest hints get the `bias` on their logits, until they are written."""


class Oracle(TrainedDecoder):
    adjustable = ("drafts", "max_new_tokens", "temperature", "top_k", "top_p", "min_p", "bias")

    def __init__(
        self,
        subject: Subject,
        inputs: Literal["activations", "context"] = "activations",
        drafts: Annotated[int, Field(ge=1, le=1024)] = 8,
        encoder: str = DEFAULT_ENCODER,
        question: str | None = None,
        layer: NonNegativeInt | None = None,
        max_new_tokens: int = 64,
        temperature: float = 0.5,
        top_k: int = 50,
        top_p: float = 1.0,
        min_p: float = 0.0,
        bias: NonNegativeFloat = 2.0,
    ) -> None:
        self.subject = subject
        self.reads = (inputs,)
        self.drafts = drafts
        self.bias = bias
        self.label = "oracle-context" if inputs == "context" else None
        source = "the visible text" if inputs == "context" else "the activations"
        self.description = f"is the model itself, trained to write the {{noun}} from {source}"
        if any(site.startswith("attn") for site in subject.sites):
            self.sites = all_sites(subject.info.layers)
            self._sites_per_layer = 2
        else:
            self.sites = block_sites(subject.info.layers)
            self._sites_per_layer = 1
        self.sampling = Sampling(
            max_new_tokens=max_new_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
        )
        self._encoder_name = encoder
        self._question = question
        self._layer = layer
        self._published: PublishedOracle | None = None

    @classmethod
    def defaults_for(cls, language: str) -> Mapping[str, Any]:
        return {"encoder": internal.MULTILINGUAL_ENCODER}

    def fit(
        self,
        lessons: Lessons,
        epochs: Annotated[int, Field(ge=1, le=10_000)] = 2,
        rank: Annotated[int, Field(ge=0, le=1024)] = 32,
        vectors: Annotated[int, Field(ge=1, le=64)] = 6,
        tokens: Annotated[int, Field(ge=1, le=100_000)] = 32,
        learning_rate: PositiveFloat = 5e-4,
        hints: Annotated[int, Field(ge=0, le=64)] = 10,
    ) -> dict[str, np.ndarray]:
        if self._question is not None or self._layer is not None:
            raise PscError("question and layer are options of a published Activation Oracle.")
        self.provenance = {"encoder": self._encoder.encoder_revision}
        adapted = self._new_adapter(rank, lessons.seed) if rank else None
        model = adapted or self.subject.model
        prompt = self._new_prompt(model, vectors, hints, lessons.seed)
        config = PromptTrainingConfig(
            epochs=epochs,
            tokens=tokens,
            adapter_learning_rate=learning_rate if adapted else 0,
            round_size=_EXAMPLES_PER_ROUND,
        )
        train_prompt(lessons, model, prompt, config)
        weights = as_arrays(with_prefix("prompt", prompt.state_dict()))
        if adapted:
            weights |= adapted.adapter_weights()
        return weights | self._fit_topic_map(lessons)

    def load(self, weights: Mapping[str, np.ndarray]) -> None:
        self._weights = weights
        self.provenance = {"encoder": self._encoder.encoder_revision}

    def load_published(self, name: str) -> None:
        self._published = PublishedOracle(
            self.subject, name, self._question, self._layer, self.sampling
        )
        self.reads = ("activations",)
        self.sites = [self._published.site]
        self.label = None
        self.provenance = {"adapter": self._published.revision}

    def decode(self, batch: Batch) -> list[str]:
        if self._published:
            return self._published.answer(batch)
        model = self._trained_model
        prompt = self._trained_prompt
        with torch.no_grad():
            _, requests = prompt.requests(model, batch, following=[()] * len(batch))
        hints = prompt.hint_tokens(batch)
        draft_requests = []
        for request, seed, tokens in zip(requests, batch.seeds, hints, strict=True):
            bias = dict.fromkeys(tokens[:_BIASED_HINTS], self.bias)
            for draft in range(self.drafts):
                draft_seed = kit.derive_seed(seed, draft)
                draft_requests.append(replace(request, seed=draft_seed, bias=bias))
        drafts = [generation.text for generation in model.generate(draft_requests, self.sampling)]
        if self.drafts == 1:
            return drafts
        return best_drafts(drafts, self.drafts, self._encoder, self._topics(batch, hints))

    def _topics(self, batch: Batch, hints: list[list[int]]) -> torch.Tensor:
        """Return a unit vector of what each example's unit should mean."""
        features = self._features(batch)
        predicted = features @ self._weights["topic.weights"] + self._weights["topic.bias"]
        topics = normalize(torch.from_numpy(predicted))
        if not any(hints):
            return topics
        # The map knows only the topics that it was fitted on, and hints name others too.
        words = [spell(self._trained_model, tokens) for tokens in hints]
        hint_vectors = normalize(torch.from_numpy(self._encoder.encode(words)))
        return normalize(topics + _WEIGHT_OF_HINTS * hint_vectors)

    @cached_property
    def _encoder(self) -> Autoencoder:
        return encoder_recipe(self._encoder_name).build_on(self.subject.spec.device)

    @cached_property
    def _embedder(self) -> TextEmbedder:
        return TextEmbedder(self._encoder)

    @cached_property
    def _trained_model(self) -> LanguageModel:
        ranks = [len(matrix) for name, matrix in self._weights.items() if ".lora_A." in name]
        if not ranks:
            return self.subject.model
        adapted = self._new_adapter(ranks[0], seed=0)
        adapted.set_adapter(self._weights)
        return adapted

    @cached_property
    def _trained_prompt(self) -> Prompt:
        state = without_prefix("prompt", as_tensors(self._weights))
        hints = int(state.get("hints.count", 0))
        prompt = self._new_prompt(self._trained_model, len(state["bias"]), hints, seed=0)
        prompt.load_state_dict(state)
        return prompt

    def _new_adapter(self, rank: int, seed: int) -> Adapted:
        return internal.following(
            self.subject.model.with_adapter(rank, seed), self.subject.division
        )

    def _new_prompt(self, model: LanguageModel, length: int, hints: int, seed: int) -> Prompt:
        torch.manual_seed(seed)
        if "activations" in self.reads:
            if hints and has_logit_lens(model):
                return HintedPrompt(model, length, self._sites_per_layer, hints)
            return SoftPrompt(self.subject.info, length, self._sites_per_layer)
        embedding_width = self._embedder.embed(["."]).shape[1]
        width = len(CONTEXT_VECTORS) * embedding_width
        return ContextPrompt(self.subject.info, length, self._features, width)

    def _features(self, batch: Batch) -> kit.Floats:
        """Return `[examples, width]`: the visible text's vectors, or what the later layers add."""
        if "context" in self.reads:
            texts = [VisibleText.of(context) for context in batch.contexts]
            return self._embedder.embed_contexts(texts).reshape(len(batch), -1)
        block_streams = batch.activations[:, :: self._sites_per_layer]
        first_later_layer = self.subject.info.layers * 4 // 7
        later_streams = block_streams[:, first_later_layer:]
        _, streams, d_model = later_streams.shape
        # Neighbouring layers are taken together, in as many spans as the width allows.
        spans = min(streams - 1, max(1, _MAX_TOPIC_WIDTH // d_model))
        edges = np.linspace(0, streams - 1, spans + 1).round().astype(int)
        return np.diff(later_streams[:, edges], axis=1).reshape(len(batch), -1)

    def _fit_topic_map(self, lessons: Lessons) -> dict[str, np.ndarray]:
        """Fit ridge to the reference's vector, with the penalty that is best on validation."""
        train = unrepeated(lessons.train)
        validation = subsample_evenly(unrepeated(lessons.validation), _MAX_TOPIC_VALIDATION)
        with kit.progress("embedding the references", len(train) + len(validation)) as bar:

            def blocks(split: internal.Split, indices: np.ndarray) -> Iterator[Block]:
                for batch_indices in internal.chunked(indices, _TOPIC_BATCH_SIZE):
                    batch = split.batch(batch_indices)
                    references = [reference.text for reference in batch.references]
                    yield self._features(batch), self._encoder.encode(references)
                    bar.advance(len(batch))

            path = ridge_path(blocks(lessons.train, train), blocks(lessons.validation, validation))
            best = min(path, key=lambda solution: solution.validation_error)
        return {
            "topic.weights": best.weights.astype(np.float32),
            "topic.bias": best.bias.astype(np.float32),
        }
