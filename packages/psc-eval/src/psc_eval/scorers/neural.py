"""The scorers that run a model, and so need `psc-eval[models]`."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from importlib.util import find_spec
from typing import Any

from psc_core import PscError, Score, Scorer
from psc_core.kit import chunked, loading, not_installed, report_progress

_BATCH = 16


def models_installed() -> bool:
    return bool(find_spec("sentence_transformers"))


class _Neural(Scorer):
    batch_size = 512

    def __init__(self, model: str) -> None:
        if not models_installed():
            raise not_installed(f"The scorer {type(self).__name__.lower()!r}", "psc-eval[models]")
        self.name = model

    def _pretrained(self, kind: str) -> tuple[Any, Any]:
        import torch
        import transformers

        with loading(self.name):
            model = getattr(transformers, kind).from_pretrained(self.name, dtype=torch.float32)
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.name)
        device = "cuda" if torch.cuda.is_available() else "cpu"
        return tokenizer, model.to(device).eval().requires_grad_(False)


def _by_length(items: Sequence[Any], size: Callable[[Any], int], run: Callable) -> list[Any]:
    """`run` on batches of distinct items of similar size, with the results in the items' order."""
    distinct = sorted(dict.fromkeys(items), key=size)
    results: dict[Any, Any] = {}
    for batch in chunked(distinct, _BATCH):
        results |= zip(batch, run(batch), strict=True)
        report_progress((len(results) / len(distinct)) ** 2)  # The long ones come last.
    return [results[item] for item in items]


@lru_cache(maxsize=1)
def _sentence_transformer(name: str) -> Any:
    from sentence_transformers import SentenceTransformer

    with loading(name):
        return SentenceTransformer(name)


class Cosine(_Neural):
    def __init__(self, model: str = "sentence-transformers/all-mpnet-base-v2") -> None:
        super().__init__(model)

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        model = _sentence_transformer(self.name)
        vectors = _by_length(
            [*texts, *references],
            lambda text: len(model.tokenizer.tokenize(text[:4000])),
            lambda batch: model.encode(batch, normalize_embeddings=True, show_progress_bar=False),
        )
        pairs = zip(vectors[: len(texts)], vectors[len(texts) :], strict=True)
        return [Score({"cosine": float(guess @ true)}) for guess, true in pairs]


class Bleurt(_Neural):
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
        return [Score({"bleurt": value}) for value in values]


class Fluency(_Neural):
    """The perplexity of the guess alone. An empty guess has none."""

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
        encoded = tokenizer(
            list(texts), add_special_tokens=False, truncation=True, max_length=limit
        )

        def run(rows: list[tuple[int, ...]]) -> list[float | None]:
            width = max(map(len, rows))
            padded = [[start, *row] + [start] * (width - len(row)) for row in rows]
            tokens = torch.tensor(padded, device=model.device)
            logits = model(tokens, use_cache=False).logits
            losses = (
                torch.nn.functional.cross_entropy(scores[: len(row)], true[1 : len(row) + 1])
                for row, scores, true in zip(rows, logits, tokens, strict=True)
            )
            return [None if loss.isnan() else loss.exp().item() for loss in losses]

        values = _by_length(list(map(tuple, encoded.input_ids)), len, run)
        return [Score({"perplexity": value}) for value in values]
