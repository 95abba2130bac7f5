"""The scorers that run a model, and so need `psc-eval[models]`."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from psc_core import PscError, Score, Scorer
from psc_core.kit import (
    MULTILINGUAL_ENCODER,
    chunked,
    find_device,
    in_halves,
    loading,
    mostly_latin,
    not_installed,
    note,
    pretrained,
    report_progress,
    revision_of,
    sentence_encoder,
)

_BATCH = 16
_ENGLISH = (
    "sentence-transformers/all-",
    "Elron/bleurt",
    "distilbert/distilgpt2",
    "openai-community/gpt2",
)


def models_installed() -> bool:
    return bool(find_spec("sentence_transformers"))


class _Neural(Scorer):
    batch_size, version = 512, 2

    def __init__(self, model: str) -> None:
        if not models_installed():
            raise not_installed(f"The scorer {type(self).__name__.lower()!r}", "psc-eval[models]")
        self.name, self._revision = model, revision_of(model)
        self.settings = {"model": model, "revision": self._revision}

    @classmethod
    def defaults_for(cls, language: str) -> Mapping[str, Any]:
        return {"model": None}

    def _score_if_readable(
        self, metric: str, value: float | None, tokenizer: Any, text: str, advice: str
    ) -> Score:
        """To a model of English, any two Thai sentences are the same row of unknown tokens."""
        if text.isascii():
            return Score({metric: value})
        tokens = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
        known = 2 * tokens.count(tokenizer.unk_token_id) <= len(tokens)
        if known and (mostly_latin(text) or not self.name.startswith(_ENGLISH)):
            return Score({metric: value})
        return Score({metric: None}, reason=f"{self.name} cannot read the script. {advice}")

    def _pretrained(self, kind: str) -> tuple[Any, Any]:
        import torch
        import transformers

        with loading(self.name):
            model = pretrained(getattr(transformers, kind), self.name, dtype=torch.float32)
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.name)
        return tokenizer, model.to(find_device(torch, self._device_name)).eval().requires_grad_(
            False
        )


def _by_length(items: Sequence[Any], size: Callable[[Any], int], run: Callable) -> list[Any]:
    """`run` on batches of distinct items of similar size, with the results in the items' order."""
    distinct = sorted(dict.fromkeys(items), key=size)
    results: dict[Any, Any] = {}
    for batch in chunked(distinct, _BATCH):
        results |= zip(batch, in_halves(run, batch), strict=True)
        report_progress((len(results) / len(distinct)) ** 2)  # The long ones come last.
    return [results[item] for item in items]


@lru_cache(maxsize=1)
def _sentence_transformer(name: str, revision: str, device: str) -> Any:
    import torch

    return sentence_encoder(name, find_device(torch, device))


def _windows(model: Any, text: str) -> list[str]:
    """A text in as few parts as the encoder reads to their end."""
    if len(text) < 2 or len(model.tokenizer(text, verbose=False).input_ids) <= model.max_seq_length:
        return [text]
    middle = text.find(" ", len(text) // 2, len(text) * 3 // 4) + 1 or len(text) // 2
    return _windows(model, text[:middle]) + _windows(model, text[middle:])


class Cosine(_Neural):
    def __init__(self, model: str = "sentence-transformers/all-mpnet-base-v2") -> None:
        super().__init__(model)

    @classmethod
    def defaults_for(cls, language: str) -> Mapping[str, Any]:
        return {"model": MULTILINGUAL_ENCODER}

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        model = _sentence_transformer(self.name, self._revision, self._device_name)
        parts = {text: _windows(model, text) for text in {*texts, *references}}
        windows = sorted({window for own in parts.values() for window in own})
        encoded = _by_length(
            windows,
            lambda text: len(model.tokenizer.tokenize(text)),
            lambda batch: model.encode(batch, normalize_embeddings=True, show_progress_bar=False),
        )
        vectors = dict(zip(windows, encoded, strict=True))

        def vector(text: str) -> np.ndarray:
            mean = sum((len(window) or 1) * vectors[window] for window in parts[text])
            return mean / np.linalg.norm(mean)

        advice = f"Use -O cosine.model={MULTILINGUAL_ENCODER}."
        scores = []
        for text, reference in zip(texts, references, strict=True):
            cosine = float(vector(text) @ vector(reference))
            scores.append(
                self._score_if_readable("cosine", cosine, model.tokenizer, reference, advice)
            )
        return scores


class Bleurt(_Neural):
    better = {"bleurt": "higher"}

    def __init__(self, model: str = "Elron/bleurt-large-512") -> None:
        super().__init__(model)

    @cached_property
    def _model(self) -> tuple[Any, Any]:
        tokenizer, model = self._pretrained("AutoModelForSequenceClassification")
        if model.config.num_labels != 1:
            raise PscError(f"{self.name} has {model.config.num_labels} outputs. BLEURT needs one.")
        return tokenizer, model

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        tokenizer, model = self._model
        limit = min(tokenizer.model_max_length, model.config.max_position_embeddings)

        def run(pairs: list[tuple[str, str]]) -> list[float]:
            first, second = map(list, zip(*pairs, strict=True))
            inputs = tokenizer(
                first, second, padding=True, truncation=True, max_length=limit, return_tensors="pt"
            )
            return model(**inputs.to(model.device)).logits[:, 0].tolist()

        pairs = list(zip(references, texts, strict=True))  # BLEURT takes the reference first.
        values = _by_length(pairs, lambda pair: sum(map(len, pair)), run)
        sizes = map(len, tokenizer(list(references), list(texts), verbose=False).input_ids)
        if cut := sum(size > limit for size in sizes):  # A pair cannot be read in parts.
            note(f"Warning: {self.name} read only the first {limit} tokens of {cut:,} long pairs.")
        advice = "Use a multilingual bleurt.model."
        return [
            self._score_if_readable("bleurt", value, tokenizer, reference, advice)
            for value, reference in zip(values, references, strict=True)
        ]


class Fluency(_Neural):
    """The perplexity of the guess alone. An empty guess has none."""

    better = {"perplexity": "lower"}

    def __init__(self, model: str = "distilbert/distilgpt2") -> None:
        super().__init__(model)

    @cached_property
    def _model(self) -> tuple[Any, Any]:
        return self._pretrained("AutoModelForCausalLM")

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        import torch

        tokenizer, model = self._model
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        limit = min(512, model.config.max_position_embeddings - 1)
        encoded = tokenizer(list(texts), add_special_tokens=False, verbose=False).input_ids
        parts = [list(map(tuple, chunked(tokens, limit))) for tokens in encoded]

        def run(rows: list[tuple[int, ...]]) -> list[float]:
            width = max(map(len, rows))
            padded = [[start, *row] + [start] * (width - len(row)) for row in rows]
            tokens = torch.tensor(padded, device=model.device)
            logits = model(tokens, use_cache=False).logits
            losses = (
                torch.nn.functional.cross_entropy(scores[: len(row)], true[1 : len(row) + 1])
                for row, scores, true in zip(rows, logits, tokens, strict=True)
            )
            return [loss.item() for loss in losses]

        windows = [window for own in parts for window in own]
        losses = dict(zip(windows, _by_length(windows, len, run), strict=True))
        advice = "Use a multilingual fluency.model."
        scores = []
        for text, text_windows in zip(texts, parts, strict=True):
            perplexity = None
            if text_windows:
                lengths = [len(window) for window in text_windows]
                loss = np.average([losses[window] for window in text_windows], weights=lengths)
                perplexity = math.exp(loss)
            scores.append(
                self._score_if_readable("perplexity", perplexity, tokenizer, text, advice)
            )
        return scores
