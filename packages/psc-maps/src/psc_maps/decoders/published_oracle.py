"""Runs an adapter that keeps the contract of Activation Oracles (Karvonen et al., 2025)."""

import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from psc_core import (
    Batch,
    Document,
    PscError,
    Request,
    Sampling,
    Subject,
    Transplant,
    kit,
    load_model,
)

_CONFIG, _INJECTED = "adapter_config.json", "mlp.1"
_QUESTION = "Can you predict the next 50 tokens that come after this?"


class PublishedOracle:
    def __init__(
        self,
        subject: Subject,
        name: str,
        question: str | None,
        layer: int | None,
        sampling: Sampling,
    ) -> None:
        layer = subject.info.layers // 2 if layer is None else layer
        self.site, self._opening = f"mlp.{layer}", f"Layer: {layer}\n ?"
        self._question, self._sampling = (
            question or _QUESTION,
            replace(sampling, one_paragraph=False),
        )
        with kit.loading(name):
            file = Path(name, _CONFIG) if Path(name).is_dir() else kit.hub_file(name, _CONFIG)
            config = json.loads(file.read_bytes())
        self._model = load_model(replace(subject.spec, name=name, revision=None))
        self.revision = self._model.info.revision
        base = replace(
            subject.spec, name=config["base_model_name_or_path"], revision=config.get("revision")
        )
        subject.info.require_same(load_model(base).info, "The store", f"the adapter {name}")

    @cached_property
    def _prompt(self) -> tuple[list[int], int, kit.Floats]:
        """Its tokens, the place of the ` ?`, and the stream there, which no vector can change."""
        model, text = self._model, f"{self._opening} \n{self._question}"
        asked = Document(prompt=text, template_options={"enable_thinking": False})
        tokens = model.tokenize_prompt(asked)
        ends = (
            n
            for n in range(len(tokens))
            if model.detokenize(tokens[: n + 1]).endswith(self._opening)
        )
        if (place := next(ends, None)) is None:
            raise PscError("This tokeniser has no token that ends at the oracle's ` ?`.")
        return tokens, place, model.streams([tokens], [[place]], [_INJECTED])[0]

    def answer(self, batch: Batch) -> list[str]:
        (tokens, place, stream), vectors = self._prompt, batch.activations
        lengths = np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
        injected = stream + np.linalg.norm(stream) * vectors / lengths
        requests = [
            Request(tokens, seed, [Transplant(one, place, [_INJECTED])])
            for seed, one in zip(batch.seeds, injected, strict=True)
        ]
        return [one.text.strip() for one in self._model.generate(requests, self._sampling)]
