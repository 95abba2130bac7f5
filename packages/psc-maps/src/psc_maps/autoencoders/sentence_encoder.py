"""The encoding half of the open autoencoders."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch

from psc_core import Autoencoder
from psc_core.kit import (
    MULTILINGUAL_ENCODER,
    Floats,
    find_device,
    in_halves,
    revision_of,
    sentence_encoder,
)

# Not all-mpnet-base-v2: that one scores, and nothing may be fitted to its own judge.
DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_BATCH_CHARACTERS = 16384


@lru_cache(maxsize=2)
def _load(name: str, revision: str, device: torch.device, dtype: torch.dtype) -> Any:
    return sentence_encoder(name, device).to(dtype)


class SentenceEncoder(Autoencoder):
    encoder: str

    @classmethod
    def defaults_for(cls, language: str) -> Mapping[str, Any]:
        return {"encoder": MULTILINGUAL_ENCODER}

    @cached_property
    def encoder_revision(self) -> str:  # type: ignore[override]
        return revision_of(self.encoder)

    @property
    def device(self) -> torch.device:
        return find_device(torch, self._device_name)

    def encode(self, texts: Sequence[str]) -> Floats:
        return self._encode_in(torch.float32, texts).numpy()

    def _encode_in(self, dtype: torch.dtype, texts: Sequence[str]) -> torch.Tensor:
        """`[texts, width]` unit vectors in float32, whatever they are computed in."""
        size = max(32, _BATCH_CHARACTERS // max([32, *map(len, texts)]))
        model = _load(self.encoder, self.encoder_revision, self.device, dtype)

        def encode(some: list[str]) -> Any:
            return model.encode(some, batch_size=min(size, len(some) or 1), show_progress_bar=False)

        vectors = np.array(in_halves(encode, list(texts)))
        return torch.nn.functional.normalize(torch.from_numpy(vectors).float(), dim=-1)

    def truncated(self, texts: Sequence[str]) -> list[bool]:
        model = _load(self.encoder, self.encoder_revision, self.device, torch.float32)
        tokens = model.tokenizer(list(texts), verbose=False).input_ids
        return [len(one) > model.max_seq_length for one in tokens]
