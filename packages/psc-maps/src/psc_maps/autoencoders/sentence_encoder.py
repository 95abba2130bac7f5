"""The encoding half of the open autoencoders."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from psc_core.autoencoders import Autoencoder
from psc_core.hub import loading
from psc_core.models import Floats
from psc_core.packed_weights import pack_weights

# Not all-mpnet-base-v2: that one scores, and nothing may be fitted to its own judge.
DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_BATCH_CHARACTERS = 16384


@lru_cache(maxsize=1)
def _load(name: str) -> Any:
    from sentence_transformers import SentenceTransformer

    with loading(name):
        return pack_weights(SentenceTransformer(name))


class SentenceEncoder(Autoencoder):
    encoder: str

    @property
    def model(self) -> Any:
        return _load(self.encoder)

    def encode(self, texts: Sequence[str]) -> Floats:
        size = max(32, _BATCH_CHARACTERS // max([32, *map(len, texts)]))
        return self.model.encode(
            list(texts), batch_size=size, normalize_embeddings=True, show_progress_bar=False
        )

    def truncated(self, texts: Sequence[str]) -> list[bool]:
        tokens = self.model.tokenizer(list(texts), verbose=False).input_ids
        return [len(one) > self.model.max_seq_length for one in tokens]
