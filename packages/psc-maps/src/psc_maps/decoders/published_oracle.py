"""Runs an adapter that keeps the contract of Activation Oracles (Karvonen et al., 2025)."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from psc_core import (
    Batch,
    Document,
    ModelSpec,
    PscError,
    Request,
    Sampling,
    Subject,
    Transplant,
    internal,
    kit,
    load_model,
)

_ADAPTER_CONFIG = "adapter_config.json"
_INJECTION_SITE = "mlp.1"
_DEFAULT_QUESTION = "Can you predict the next 50 tokens that come after this?"


@dataclass(frozen=True)
class _Prompt:
    tokens: list[int]
    placeholder: int
    """The position of the ` ?`, where the activation is injected."""
    stream: kit.Floats
    """The stream there before the injection, which is the same for every example."""


class PublishedOracle:
    """Asks the adapter a question about one activation, which is added to the prompt's stream."""

    def __init__(
        self,
        subject: Subject,
        name: str,
        question: str | None,
        layer: int | None,
        sampling: Sampling,
    ) -> None:
        if subject.server:
            raise PscError("A server cannot take an oracle's adapter. Leave --api-base out.")
        if layer is None:
            layer = subject.info.layers // 2
        self.site = f"mlp.{layer}"
        self._opening = f"Layer: {layer}\n ?"
        self._question = question or _DEFAULT_QUESTION
        self._sampling = replace(sampling, one_paragraph=False)
        base_spec = _base_model_of(name, subject.spec)
        self._model = load_model(replace(subject.spec, name=name, revision=None))
        self.revision = self._model.info.revision
        subject.info.require_same(load_model(base_spec).info, "The store", f"the adapter {name}")

    @cached_property
    def _prompt(self) -> _Prompt:
        text = f"{self._opening} \n{self._question}"
        document = Document(prompt=text, template_options={"enable_thinking": False})
        tokens = self._model.tokenize_prompt(document)
        for position in range(len(tokens)):
            if self._model.detokenize(tokens[: position + 1]).endswith(self._opening):
                stream = self._model.streams([tokens], [[position]], [_INJECTION_SITE])[0]
                return _Prompt(tokens, position, stream)
        raise PscError("This tokeniser has no token that ends at the oracle's ` ?`.")

    def answer(self, batch: Batch) -> list[str]:
        prompt = self._prompt
        # The oracle was trained on activations that are scaled to the length of its own stream.
        lengths = np.maximum(np.linalg.norm(batch.activations, axis=-1, keepdims=True), 1e-12)
        streams = prompt.stream + np.linalg.norm(prompt.stream) * batch.activations / lengths
        requests = []
        for seed, stream in zip(batch.seeds, streams, strict=True):
            transplant = Transplant(stream, prompt.placeholder, [_INJECTION_SITE])
            requests.append(Request(prompt.tokens, seed, [transplant]))
        generations = self._model.generate(requests, self._sampling)
        return [generation.text.strip() for generation in generations]


def _base_model_of(adapter: str, spec: ModelSpec) -> ModelSpec:
    """Return `spec` with the name and the revision of the model that the adapter was trained on."""
    with internal.loading(adapter):
        if Path(adapter).is_dir():
            file = Path(adapter, _ADAPTER_CONFIG)
        else:
            file = internal.hub_file(adapter, _ADAPTER_CONFIG)
        config = json.loads(file.read_bytes())
    return replace(spec, name=config["base_model_name_or_path"], revision=config.get("revision"))
