"""The scorers that run a model, and so need `psc-eval[models]`."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from psc_core import PscError, Score, Scorer
from psc_core.internal import (
    MULTILINGUAL_ENCODER,
    chunked,
    loading,
    mostly_latin,
    not_installed,
    report_progress,
)
from psc_core.kit import find_device, in_halves, note, pretrained, revision_of, sentence_encoder

_BATCH_SIZE = 16
_LONGEST_FLUENCY_WINDOW = 512
_KEPT_VECTORS = 16384
_ENGLISH_ONLY_MODELS = (
    "sentence-transformers/all-",
    "Elron/bleurt",
    "distilbert/distilgpt2",
    "openai-community/gpt2",
)
"""The starts of the names of models that are known to read only the Latin script."""


def models_installed() -> bool:
    return bool(find_spec("sentence_transformers"))


class _ModelScorer(Scorer):
    """A scorer whose option `model` names a folder, or a repository on the hub."""

    batch_size = 512
    version = 2

    def __init__(self, model: str) -> None:
        if not models_installed():
            raise not_installed(f"The scorer {type(self).__name__.lower()!r}", "psc-eval[models]")
        self.model_name = model
        self._revision = revision_of(model)
        self.settings = {"model": model, "revision": self._revision}

    @classmethod
    def defaults_for(cls, language: str) -> Mapping[str, Any]:
        return {"model": None}

    def _score_if_readable(
        self, metric: str, value: float | None, tokenizer: Any, text: str, advice: str
    ) -> Score:
        """Keep the value only if the model can read the text's script.

        To a model of English, any two Thai sentences are the same row of unknown tokens.
        """
        if self._can_read(tokenizer, text):
            return Score({metric: value})
        return Score({metric: None}, reason=f"{self.model_name} cannot read the script. {advice}")

    def _can_read(self, tokenizer: Any, text: str) -> bool:
        if text.isascii():
            return True
        tokens = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
        if tokens.count(tokenizer.unk_token_id) > len(tokens) / 2:
            return False
        return mostly_latin(text) or not self.model_name.startswith(_ENGLISH_ONLY_MODELS)

    def _load(self, auto_class: str) -> tuple[Any, Any]:
        """Return the tokeniser, and the model as the named class of transformers opens it."""
        import torch
        import transformers

        with loading(self.model_name):
            kind = getattr(transformers, auto_class)
            model = pretrained(kind, self.model_name, dtype=torch.float32)
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.model_name)
        model = model.to(find_device(torch, self._device_name))
        return tokenizer, model.eval().requires_grad_(False)


def _run_in_batches(
    run: Callable[..., Any], inputs: Sequence[Any], length_of: Callable[[Any], int]
) -> dict[Any, Any]:
    """Return the output of `run` for each distinct input. Similar lengths share a batch."""
    distinct = sorted(dict.fromkeys(inputs), key=length_of)
    outputs: dict[Any, Any] = {}
    for batch in chunked(distinct, _BATCH_SIZE):
        outputs.update(zip(batch, in_halves(run, batch), strict=True))
        report_progress((len(outputs) / len(distinct)) ** 2)  # The long inputs come last.
    return outputs


@lru_cache(maxsize=1)
def _load_encoder(name: str, revision: str, device: str) -> Any:
    """`revision` is only part of the cache's key, so that a changed folder is loaded again."""
    import torch

    return sentence_encoder(name, find_device(torch, device))


def _split_to_fit(encoder: Any, text: str) -> list[str]:
    """Halve a text, at a space if there is one, until the encoder reads each piece to its end."""
    if len(text) < 2:
        return [text]
    if len(encoder.tokenizer(text, verbose=False).input_ids) <= encoder.max_seq_length:
        return [text]
    cut = len(text) // 2
    space = text.find(" ", cut, len(text) * 3 // 4)
    if space >= 0:
        cut = space + 1
    return _split_to_fit(encoder, text[:cut]) + _split_to_fit(encoder, text[cut:])


def _embed(encoder: Any, texts: set[str]) -> dict[str, np.ndarray]:
    """Return a unit vector for each text. That of a long text is its pieces' weighted mean."""
    pieces_of_text = {text: _split_to_fit(encoder, text) for text in texts}
    all_pieces = sorted({piece for pieces in pieces_of_text.values() for piece in pieces})
    piece_vectors = _run_in_batches(
        lambda batch: encoder.encode(batch, normalize_embeddings=True, show_progress_bar=False),
        all_pieces,
        length_of=lambda piece: len(encoder.tokenizer.tokenize(piece)),
    )
    vectors = {}
    for text, pieces in pieces_of_text.items():
        total = sum(max(len(piece), 1) * piece_vectors[piece] for piece in pieces)
        vectors[text] = total / np.linalg.norm(total)
    return vectors


class Cosine(_ModelScorer):
    """The cosine between the sentence embeddings of the guess and the reference."""

    def __init__(self, model: str = "sentence-transformers/all-mpnet-base-v2") -> None:
        super().__init__(model)
        self._vectors: dict[str, np.ndarray] = {}
        """Those of the latest texts, since a text may be in many pairs. The oldest come first."""

    @classmethod
    def defaults_for(cls, language: str) -> Mapping[str, Any]:
        return {"model": MULTILINGUAL_ENCODER}

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        encoder = _load_encoder(self.model_name, self._revision, self._device_name)
        vectors = self._vectors_of(encoder, {*texts, *references})
        advice = f"Use -O cosine.model={MULTILINGUAL_ENCODER}."
        scores = []
        for text, reference in zip(texts, references, strict=True):
            cosine = float(vectors[text] @ vectors[reference])
            scores.append(
                self._score_if_readable("cosine", cosine, encoder.tokenizer, reference, advice)
            )
        return scores

    def _vectors_of(self, encoder: Any, texts: set[str]) -> dict[str, np.ndarray]:
        vectors = {text: self._vectors.pop(text) for text in texts if text in self._vectors}
        vectors |= _embed(encoder, texts - vectors.keys())
        self._vectors |= vectors
        for text in list(self._vectors)[:-_KEPT_VECTORS]:
            del self._vectors[text]
        return vectors


class Bleurt(_ModelScorer):
    """BLEURT, a model that is trained to rate a text against its reference as people do."""

    better = {"bleurt": "higher"}
    max_rollouts = 8

    def __init__(self, model: str = "Elron/bleurt-large-512") -> None:
        super().__init__(model)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        tokenizer, model = self._load("AutoModelForSequenceClassification")
        outputs = model.config.num_labels
        if outputs != 1:
            raise PscError(f"{self.model_name} has {outputs} outputs. BLEURT needs one.")
        return tokenizer, model

    @property
    def _token_limit(self) -> int:
        tokenizer, model = self._loaded
        return min(tokenizer.model_max_length, model.config.max_position_embeddings)

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        tokenizer, _ = self._loaded
        pairs = list(zip(references, texts, strict=True))  # BLEURT takes the reference first.
        ratings = _run_in_batches(self._rate, pairs, length_of=lambda pair: sum(map(len, pair)))
        self._warn_of_truncation(texts, references)
        advice = "Use a multilingual bleurt.model."
        return [
            self._score_if_readable(
                "bleurt", ratings[reference, text], tokenizer, reference, advice
            )
            for reference, text in pairs
        ]

    def _rate(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        tokenizer, model = self._loaded
        inputs = tokenizer(
            [reference for reference, _ in pairs],
            [text for _, text in pairs],
            padding=True,
            truncation=True,
            max_length=self._token_limit,
            return_tensors="pt",
        )
        return model(**inputs.to(model.device)).logits[:, 0].tolist()

    def _warn_of_truncation(self, texts: Sequence[str], references: Sequence[str]) -> None:
        """A pair cannot be rated in pieces, as a single text can be embedded."""
        tokenizer, _ = self._loaded
        encoded_pairs = tokenizer(list(references), list(texts), verbose=False).input_ids
        truncated = sum(len(tokens) > self._token_limit for tokens in encoded_pairs)
        if truncated:
            note(
                f"Warning: {self.model_name} read only the first {self._token_limit} tokens of "
                f"{truncated:,} long pairs."
            )


class Fluency(_ModelScorer):
    """The perplexity of the guess alone. An empty guess has none."""

    better = {"perplexity": "lower"}
    max_rollouts = 1

    def __init__(self, model: str = "distilbert/distilgpt2") -> None:
        super().__init__(model)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        return self._load("AutoModelForCausalLM")

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        tokenizer, _ = self._loaded
        windows_of_texts = [self._windows(text) for text in texts]
        all_windows = [window for windows in windows_of_texts for window in windows]
        losses = _run_in_batches(self._mean_losses, all_windows, length_of=len)
        advice = "Use a multilingual fluency.model."
        scores = []
        for text, windows in zip(texts, windows_of_texts, strict=True):
            perplexity = None
            if windows:
                lengths = [len(window) for window in windows]
                loss = np.average([losses[window] for window in windows], weights=lengths)
                perplexity = math.exp(loss)
            scores.append(
                self._score_if_readable("perplexity", perplexity, tokenizer, text, advice)
            )
        return scores

    def _windows(self, text: str) -> list[tuple[int, ...]]:
        """Return the text's tokens in runs that fit into the model after a start token."""
        tokenizer, model = self._loaded
        width = min(_LONGEST_FLUENCY_WINDOW, model.config.max_position_embeddings - 1)
        tokens = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
        return [tuple(window) for window in chunked(tokens, width)]

    def _mean_losses(self, windows: Sequence[tuple[int, ...]]) -> list[float]:
        """Return each window's cross-entropy per token."""
        import torch

        tokenizer, model = self._loaded
        start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        width = max(map(len, windows))
        # Padding on the right needs no mask, since no token sees a later one.
        padded = [[start, *window] + [start] * (width - len(window)) for window in windows]
        tokens = torch.tensor(padded, device=model.device)
        logits = model(tokens, use_cache=False).logits
        losses = []
        for row, window in enumerate(windows):
            next_tokens = tokens[row, 1 : len(window) + 1]
            loss = torch.nn.functional.cross_entropy(logits[row, : len(window)], next_tokens)
            losses.append(loss.item())
        return losses
