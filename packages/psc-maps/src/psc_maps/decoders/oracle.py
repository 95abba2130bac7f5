"""`oracle`: the studied model, with an adapter that has learnt to write the next unit.

It sees no text of the document. A soft prompt and a transplant hand it the activations. It writes
several drafts, and a ridge map from the same activations helps to choose among them.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat
from torch.nn.functional import normalize

from psc_core import (
    Batch,
    Lessons,
    PscError,
    Sampling,
    Subject,
    TrainedDecoder,
    all_sites,
    block_sites,
    kit,
)
from psc_maps.autoencoders import remembered
from psc_maps.autoencoders.sentence_encoder import DEFAULT_ENCODER
from psc_maps.data.context import VECTORS, Encodings
from psc_maps.decoders.drafts import best_drafts
from psc_maps.decoders.published_oracle import PublishedOracle
from psc_maps.fit.ridge_path import ridge_path
from psc_maps.fit.through_model import Course, distinct, train_prompt
from psc_maps.map.checkpoint import as_arrays, as_tensors, with_prefix, without_prefix
from psc_maps.map.soft_prompt import ContextPrompt, Prompt, SoftPrompt

_ROUND = 4096
_TOPIC_WIDTH, _TOPIC_ROWS, _PIECE = 8192, 20_000, 512
"""The most columns and rows that the map which ranks the drafts is fitted on."""


class Oracle(TrainedDecoder):
    adjustable = ("drafts", "max_new_tokens", "temperature", "top_k", "top_p", "min_p")

    def __init__(
        self,
        subject: Subject,
        inputs: Literal["activations", "context"] = "activations",
        drafts: Annotated[int, Field(ge=1, le=1024)] = 6,
        encoder: str = DEFAULT_ENCODER,
        question: str | None = None,
        layer: NonNegativeInt | None = None,
        max_new_tokens: int = 64,
        temperature: float = 0.5,
        top_k: int = 50,
        top_p: float = 1.0,
        min_p: float = 0.0,
    ) -> None:
        self.subject, self.reads, self.drafts = subject, (inputs,), drafts
        self.label = "oracle-context" if inputs == "context" else None
        source = "the visible text" if inputs == "context" else "the activations"
        self.description = f"is the model itself, trained to write the {{noun}} from {source}"
        self._parts = 2 if any(site.startswith("attn") for site in subject.sites) else 1
        self.sampling = Sampling(
            max_new_tokens=max_new_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
        )
        self._encoder, self._asked = encoder, (question, layer)
        self._published: PublishedOracle | None = None
        self.sites = (all_sites if self._parts == 2 else block_sites)(subject.info.layers)

    @classmethod
    def defaults_for(cls, language: str) -> Mapping[str, Any]:
        return {"encoder": kit.MULTILINGUAL_ENCODER}

    @cached_property
    def _codec(self) -> Any:
        recipe = kit.Recipe.of("autoencoder", "nearest-paragraph", {"encoder": self._encoder})
        return recipe.build_on(self.subject.spec.device)

    @cached_property
    def _encodings(self) -> Encodings:
        return Encodings(self._codec)

    def _features(self, batch: Batch) -> kit.Floats:
        """`[examples, width]`: the visible text's vectors, or what some later layers add."""
        if "context" in self.reads:
            visible = [
                (one.prompt, one.previous, one.text, len(one.text)) for one in batch.contexts
            ]
            return self._encodings.context(visible).reshape(len(batch), -1)
        later = batch.activations[:, :: self._parts][:, self.subject.info.layers * 4 // 7 :]
        count = min(later.shape[1] - 1, max(1, _TOPIC_WIDTH // later.shape[2]))
        places = np.linspace(0, later.shape[1] - 1, count + 1).round().astype(int)
        return np.diff(later[:, places], axis=1).reshape(len(batch), -1)

    def _parts_of(self, vectors: int, rank: int, seed: int) -> tuple[Prompt, Any]:
        """An untrained prompt, and the model that it is for."""
        model, info = self.subject.model, self.subject.info
        model = (
            kit.following(model.with_adapter(rank, seed), self.subject.division) if rank else model
        )
        torch.manual_seed(seed)
        if "activations" in self.reads:
            return SoftPrompt(info, vectors, self._parts), model
        width = len(VECTORS) * self._encodings.of(["."]).shape[1]
        return ContextPrompt(info, vectors, self._features, width), model

    def fit(
        self,
        lessons: Lessons,
        epochs: Annotated[int, Field(ge=1, le=10_000)] = 1,
        rank: Annotated[int, Field(ge=0, le=1024)] = 32,
        vectors: Annotated[int, Field(ge=1, le=64)] = 6,
        tokens: Annotated[int, Field(ge=1, le=100_000)] = 32,
        learning_rate: PositiveFloat = 5e-4,
    ) -> dict[str, np.ndarray]:
        if self._asked != (None, None):
            raise PscError("question and layer are options of a published Activation Oracle.")
        self.provenance = {"encoder": self._codec.encoder_revision}
        prompt, model = self._parts_of(vectors, rank, lessons.seed)
        rate = learning_rate * bool(rank)
        course = Course(epochs=epochs, tokens=tokens, adapter_rate=rate, round_size=_ROUND)
        train_prompt(lessons, model, prompt, course)
        weights = as_arrays(with_prefix("prompt", prompt.state_dict()))
        return weights | (model.adapter_weights() if rank else {}) | self._fit_topics(lessons)

    def _fit_topics(self, lessons: Lessons) -> dict[str, np.ndarray]:
        """Ridge to the reference's vector, with the penalty that is best on validation."""
        features, targets, training = [], [], list[bool]()
        for split in (lessons.train, lessons.validation):
            rows = remembered(distinct(split), _TOPIC_ROWS)
            training += [split is lessons.train] * len(rows)
            with kit.progress("embedding the references", len(rows)) as bar:
                for batch in map(split.batch, kit.chunked(rows.tolist(), _PIECE)):
                    features.append(self._features(batch))
                    targets.append(self._codec.encode([one.text for one in batch.references]))
                    bar.advance(len(batch))
        vectors, chosen = np.concatenate(targets).astype(float), np.array(training)
        path = ridge_path(np.concatenate(features), vectors[chosen], chosen)
        best = min(path, key=lambda one: np.square(one.scores - vectors[~chosen]).mean())
        return {"topic.weights": best.weights.astype("f"), "topic.bias": best.bias.astype("f")}

    def load(self, weights: Mapping[str, np.ndarray]) -> None:
        self._weights = weights
        self.provenance = {"encoder": self._codec.encoder_revision}

    @cached_property
    def _trained(self) -> tuple[Prompt, Any]:
        state = without_prefix("prompt", as_tensors(self._weights))
        rank = next((len(one) for name, one in self._weights.items() if ".lora_A." in name), 0)
        prompt, model = self._parts_of(len(state["bias"]), rank, 0)
        prompt.load_state_dict(state)
        if rank:
            model.set_adapter(self._weights)
        return prompt, model

    def load_published(self, name: str) -> None:
        self._published = PublishedOracle(self.subject, name, *self._asked, self.sampling)
        self.reads, self.sites, self.label = ("activations",), [self._published.site], None
        self.provenance = {"adapter": self._published.revision}

    def decode(self, batch: Batch) -> list[str]:
        if self._published:
            return self._published.answer(batch)
        (prompt, model), count = self._trained, self.drafts
        with torch.no_grad():
            _, own = prompt.requests(model, batch, [()] * len(batch))
        requests = [
            replace(request, seed=kit.derive_seed(seed, draft))
            for request, seed in zip(own, batch.seeds, strict=True)
            for draft in range(count)
        ]
        texts = [one.text for one in model.generate(requests, self.sampling)]
        if count == 1:
            return texts
        topics = (
            self._features(batch) @ self._weights["topic.weights"] + self._weights["topic.bias"]
        )
        return best_drafts(texts, count, self._codec, normalize(torch.from_numpy(topics)))
