"""What each word of a language model's vocabulary means in the encoder's space."""

from typing import Any

import numpy as np
import torch
from huggingface_hub import cached_assets_path
from safetensors.numpy import load_file, save_file

from psc_core.files import atomic
from psc_core.provenance import digest
from psc_maps.autoencoders.sentence_encoder import SentenceEncoder

_SHORTLIST = 50


class Keywords:
    """Embedding the vocabulary takes some twenty seconds on a CPU, so it is cached on disk."""

    def __init__(self, encoder: SentenceEncoder, tokenizer: Any) -> None:
        self.pieces: list[str] = tokenizer.batch_decode(
            [[token] for token in range(len(tokenizer))]
        )
        spelt = [piece.strip().lower() for piece in self.pieces]
        whole = {w for w, p in zip(spelt, self.pieces, strict=True) if p.startswith(" ")}
        self._words = sorted(word for word in whole if word.isalpha() and len(word) > 2)
        # A folder's model can change under its name, but not without moving this sentence.
        sample = np.round(encoder.encode(["The tide went out at noon."])[0, :8], 2).tolist()
        name = digest(encoder.encoder, self._words, sample)
        file = cached_assets_path("psc", "keywords") / f"{name}.safetensors"
        if not file.exists():
            with atomic(file) as scratch:
                save_file({"vectors": encoder.encode(self._words, batch_size=512)}, scratch)
        vectors = torch.from_numpy(load_file(file)["vectors"])
        # All single words share a direction that says only "this is a single word".
        self._vectors = torch.nn.functional.normalize(vectors - vectors.mean(0))
        places = {word: place for place, word in enumerate(self._words)}
        self._word_of = torch.tensor([places.get(word, len(places)) for word in spelt])

    def relevance(self, vectors: torch.Tensor) -> torch.Tensor:
        """`[n, tokens]`: how far each token points along each vector. 0 for what is no word."""
        return torch.nn.functional.pad(vectors @ self._vectors.T, (0, 1))[:, self._word_of]

    def of(self, vector: torch.Tensor, count: int) -> list[str]:
        """Matching pursuit: each word is the best for what the earlier ones leave unsaid.

        Only among words that are near the vector themselves, or the later ones would fit noise.
        """
        shortlist = (
            (self._vectors @ vector).topk(min(_SHORTLIST, len(self._words))).indices.tolist()
        )
        words = []
        for _ in range(min(count, len(shortlist))):
            best = shortlist.pop(int((self._vectors[shortlist] @ vector).argmax()))
            vector = vector - (self._vectors[best] @ vector) * self._vectors[best]
            words.append(self._words[best])
        return words
