"""What each word of a language model's vocabulary means in an autoencoder's space."""

from collections.abc import Sequence

import numpy as np
import torch
from huggingface_hub import cached_assets_path

from psc_core import Autoencoder, PscError
from psc_core.kit import digest, read_tensors, write_tensors

_MIN_WORD_LENGTH = 3
_KEYWORD_SHORTLIST = 50


class Vocabulary:
    """The whole `words` among a model's tokens, in lower case, and a unit vector for each."""

    def __init__(self, encoder: Autoencoder, pieces: Sequence[str]) -> None:
        """`pieces` is the text of each token."""
        self.pieces = pieces
        spellings = [piece.strip().lower() for piece in pieces]
        after_space = {piece.strip().lower() for piece in pieces if piece.startswith(" ")}
        self.words = sorted(
            word for word in after_space if word.isalpha() and len(word) >= _MIN_WORD_LENGTH
        )
        if len(self.words) < 2:
            raise PscError("The model's vocabulary has no whole words to steer it by.")
        vectors = _embed_words(encoder, self.words)
        # All single words share a direction that says only "this is a single word".
        self.vectors = torch.nn.functional.normalize(vectors - vectors.mean(0))

        # A token that is no word has the index after the last word's.
        no_word = len(self.words)
        index_of = {word: index for index, word in enumerate(self.words)}
        self._word_of_token = torch.tensor([index_of.get(word, no_word) for word in spellings])
        starts_word = torch.tensor([piece.startswith(" ") for piece in pieces])
        self._word_of_spaced_token = self._word_of_token.where(starts_word, no_word)

    def relevance(self, vectors: torch.Tensor) -> torch.Tensor:
        """Return how far each token points along each vector, `[n, tokens]`. A non-word gets 0."""
        by_word = torch.nn.functional.pad(vectors @ self.vectors.T, (0, 1))
        return by_word[:, self._word_of_token]

    def by_word(self, logits: torch.Tensor) -> torch.Tensor:
        """Turn `[n, tokens]` into `[n, words]`, by the highest of each word's spellings."""
        highest = logits.new_full((len(logits), len(self.words) + 1), -torch.inf)
        words = self._word_of_spaced_token.expand_as(logits)
        return highest.scatter_reduce(1, words, logits, "amax")[:, :-1]

    def tokens(self, word: int) -> list[int]:
        """Return the tokens that spell the word with this index."""
        return (self._word_of_token == word).nonzero()[:, 0].tolist()

    def keywords(self, vector: torch.Tensor, count: int) -> list[str]:
        """Choose words by matching pursuit: each is the best for what the earlier leave unsaid.

        Only words near the vector itself are considered, or the later ones would fit noise.
        """
        shortlist_size = min(_KEYWORD_SHORTLIST, len(self.words))
        shortlist = (self.vectors @ vector).topk(shortlist_size).indices.tolist()
        unsaid = vector
        keywords = []
        for _ in range(min(count, shortlist_size)):
            best = shortlist.pop(int((self.vectors[shortlist] @ unsaid).argmax()))
            unsaid = unsaid - (self.vectors[best] @ unsaid) * self.vectors[best]
            keywords.append(self.words[best])
        return keywords


def _embed_words(encoder: Autoencoder, words: list[str]) -> torch.Tensor:
    """Return `[words, width]`. Embedding a vocabulary takes a while, so it is cached on disk."""
    # A folder's model can change under its name, but not without moving this sentence's vector.
    fingerprint = np.round(encoder.encode(["The tide went out at noon."])[0, :8], 2).tolist()
    name = digest(encoder.encoder, words, fingerprint)
    file = cached_assets_path("psc", "keywords") / f"{name}.safetensors"
    try:
        tensors, _ = read_tensors(file)
        vectors = tensors["vectors"]
    except (PscError, KeyError):  # The file is missing or damaged.
        vectors = np.asarray(encoder.encode(words), np.float32)
        write_tensors(file, {"vectors": vectors})
    return torch.from_numpy(vectors)
