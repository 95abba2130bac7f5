"""What each word of a language model's vocabulary means in an autoencoder's space."""

from collections.abc import Sequence

import numpy as np
import torch
from huggingface_hub import cached_assets_path

from psc_core import Autoencoder, PscError
from psc_core.kit import digest, read_tensors, write_tensors

_SHORTLIST = 50


class Vocabulary:
    """`pieces` is the text of each token. Embedding them takes a while, so it is cached on disk."""

    def __init__(self, encoder: Autoencoder, pieces: Sequence[str]) -> None:
        self.pieces = pieces
        spelt = [piece.strip().lower() for piece in pieces]
        starts = torch.tensor([piece.startswith(" ") for piece in pieces])
        whole = {word for word, piece in zip(spelt, pieces, strict=True) if piece.startswith(" ")}
        self.words = sorted(word for word in whole if word.isalpha() and len(word) > 2)
        if len(self.words) < 2:
            raise PscError("The model's vocabulary has no whole words to steer it by.")
        # A folder's model can change under its name, but not without moving this sentence.
        sample = np.round(encoder.encode(["The tide went out at noon."])[0, :8], 2).tolist()
        name = digest(encoder.encoder, self.words, sample)
        file = cached_assets_path("psc", "keywords") / f"{name}.safetensors"
        try:
            vectors = torch.from_numpy(read_tensors(file)[0]["vectors"])
        except (PscError, KeyError):  # It is missing or damaged.
            vectors = torch.from_numpy(np.asarray(encoder.encode(self.words), np.float32))
            write_tensors(file, {"vectors": vectors.numpy()})
        # All single words share a direction that says only "this is a single word".
        self.vectors = torch.nn.functional.normalize(vectors - vectors.mean(0))
        places = {word: place for place, word in enumerate(self.words)}
        self._word_of = torch.tensor([places.get(word, len(places)) for word in spelt])
        self._whole_word_of = self._word_of.where(starts, len(places))

    def relevance(self, vectors: torch.Tensor) -> torch.Tensor:
        """`[n, tokens]`: how far each token points along each vector. 0 for what is no word."""
        return torch.nn.functional.pad(vectors @ self.vectors.T, (0, 1))[:, self._word_of]

    def by_word(self, logits: torch.Tensor) -> torch.Tensor:
        """From `[n, tokens]` to `[n, words]`: the highest of each word's spellings."""
        best = logits.new_full((len(logits), len(self.words) + 1), -torch.inf)
        return best.scatter_reduce(1, self._whole_word_of.expand_as(logits), logits, "amax")[:, :-1]

    def tokens(self, word: int) -> list[int]:
        """The spellings of one of `words`."""
        return (self._word_of == word).nonzero()[:, 0].tolist()

    def keywords(self, vector: torch.Tensor, count: int) -> list[str]:
        """Matching pursuit: each word is the best for what the earlier ones leave unsaid.

        Only among words that are near the vector themselves, or the later ones would fit noise.
        """
        shortlist = (self.vectors @ vector).topk(min(_SHORTLIST, len(self.words))).indices.tolist()
        words = []
        for _ in range(min(count, len(shortlist))):
            best = shortlist.pop(int((self.vectors[shortlist] @ vector).argmax()))
            vector = vector - (self.vectors[best] @ vector) * self.vectors[best]
            words.append(self.words[best])
        return words
