"""The encoding half of the open autoencoders."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch

from psc_core import Autoencoder
from psc_core.internal import MULTILINGUAL_ENCODER
from psc_core.kit import Floats, find_device, in_halves, revision_of, sentence_encoder

# Not all-mpnet-base-v2: that one scores, and nothing may be fitted to its own judge.
DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_BATCH_CHARACTERS = 16384
_MIN_BATCH_SIZE = 32
_MAX_BATCH_SIZE = 512


@lru_cache(maxsize=2)
def _load_encoder(name: str, revision: str, device: torch.device, dtype: torch.dtype) -> Any:
    """Load the model. `revision` only keeps a model that has changed out of the cache."""
    return sentence_encoder(name, device).to(dtype)


class SentenceEncoder(Autoencoder):
    """Encodes with a model of sentence-transformers, and leaves `decode` to a subclass."""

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
        """Return `[texts, width]` unit vectors in float32, computed in `dtype`."""
        longest = max([1, *map(len, texts)])
        batch_size = min(max(_BATCH_CHARACTERS // longest, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
        model = _load_encoder(self.encoder, self.encoder_revision, self.device, dtype)

        def encode(part: list[str]) -> Any:
            size = min(batch_size, max(1, len(part)))
            return model.encode(part, batch_size=size, show_progress_bar=False)

        vectors = np.array(in_halves(encode, list(texts)))
        return torch.nn.functional.normalize(torch.from_numpy(vectors).float(), dim=-1)

    def truncated(self, texts: Sequence[str]) -> list[bool]:
        model = _load_encoder(self.encoder, self.encoder_revision, self.device, torch.float32)
        sequences = model.tokenizer(list(texts), verbose=False).input_ids
        return [len(tokens) > model.max_seq_length for tokens in sequences]
