"""An open autoencoder that writes new text, with no training.

A vector's keywords prompt a small language model. As the model writes, every continuation is
embedded again, and those that come nearest to the vector are kept.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat

from psc_core.internal import has_bfloat16, loading, report_progress
from psc_core.kit import Floats, in_halves, pretrained, revision_of
from psc_maps.autoencoders.beam_search import BeamSearch, SearchSettings
from psc_maps.autoencoders.sentence_encoder import DEFAULT_ENCODER, SentenceEncoder
from psc_maps.autoencoders.vocabulary import Vocabulary

_PROMPT = "Write a paragraph about {}."
_BATCH_SIZE = 64


@lru_cache(maxsize=1)
def _load_writer(
    name: str, revision: str, device: torch.device, dtype: torch.dtype
) -> tuple[Any, Any]:
    """Load the model and its tokeniser. `revision` only keeps a changed model out of the cache."""
    # transformers takes seconds to import, and a map that is only fitted needs no writer.
    from transformers import AutoModelForCausalLM, AutoTokenizer

    with loading(name):
        tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    model = pretrained(AutoModelForCausalLM, name, dtype=dtype)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return model.to(device).eval(), tokenizer


class KeywordWriter(SentenceEncoder):
    """Decodes a vector by having the model `writer` write towards it.

    More `beams` and `proposals` come nearer and take longer. More `fluency` reads better.
    `dtype` is the precision of the search. `encode` is always in float32.
    """

    def __init__(
        self,
        encoder: str = DEFAULT_ENCODER,
        writer: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
        keywords: Annotated[int, Field(ge=1, le=50)] = 2,
        beams: Annotated[int, Field(ge=1, le=64)] = 1,
        proposals: Annotated[int, Field(ge=1, le=256)] = 6,
        fluency: NonNegativeFloat = 0.006,
        max_new_tokens: Annotated[int, Field(ge=1, le=100_000)] = 40,
        dtype: Literal["auto", "float32", "bfloat16"] = "auto",
    ) -> None:
        self.encoder = encoder
        self.writer = writer
        self.keywords = keywords
        self._search_settings = SearchSettings(
            beams=beams, proposals=proposals, fluency=fluency, max_new_tokens=max_new_tokens
        )
        self._precision = dtype

    @property
    def _dtype(self) -> torch.dtype:
        if self._precision == "auto":
            return torch.bfloat16 if has_bfloat16(torch, self.device) else torch.float32
        return torch.bfloat16 if self._precision == "bfloat16" else torch.float32

    @cached_property
    def provenance(self) -> dict[str, str]:  # type: ignore[override]
        return {"writer": revision_of(self.writer), "dtype": str(self._dtype)}

    @cached_property
    def _search(self) -> BeamSearch:
        model, tokenizer = _load_writer(
            self.writer, self.provenance["writer"], self.device, self._dtype
        )
        encode = partial(self._encode_in, self._dtype)
        pieces = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
        return BeamSearch(model, tokenizer, Vocabulary(self, pieces), encode, self._search_settings)

    def decode(self, vectors: Floats, seeds: Sequence[int]) -> list[str]:
        paragraphs: list[str] = []
        unit_vectors = torch.nn.functional.normalize(torch.tensor(vectors).float())
        for targets in unit_vectors.split(_BATCH_SIZE):
            paragraphs += in_halves(self._write, targets)
            report_progress(len(paragraphs) / len(vectors))
        return paragraphs

    def _write(self, targets: torch.Tensor) -> list[str]:
        prompts = [self._prompt(target) for target in targets]
        return self._search.write(prompts, targets)

    def _prompt(self, target: torch.Tensor) -> str:
        keywords = self._search.vocabulary.keywords(target, self.keywords)
        request = _PROMPT.format(" and ".join(keywords))
        tokenizer = self._search.tokenizer
        if not tokenizer.chat_template:
            return request
        # Without a system message, a template inserts a long one of its own.
        messages = [{"role": "system", "content": ""}, {"role": "user", "content": request}]
        return tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
