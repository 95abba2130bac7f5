"""Finds the few words whose embeddings add up to a paragraph's."""

import numpy as np
from huggingface_hub import cached_assets_path
from safetensors.numpy import load_file, save_file

from psc_core.files import atomic
from psc_core.models import Floats
from psc_core.provenance import digest
from psc_maps.autoencoders.sentence_encoder import SentenceEncoder


class Keywords:
    """Over the whole words in the encoder's own vocabulary, whose embeddings are cached on disk."""

    def __init__(self, encoder: SentenceEncoder) -> None:
        tokenizer = encoder.model.tokenizer
        words = {tokenizer.decode([token]).strip().lower() for token in range(len(tokenizer))}
        self.words = sorted(word for word in words if word.isalpha() and len(word) > 2)
        # A folder's model can change under its name, but not without moving this sentence.
        sample = np.round(encoder.encode(["The tide went out at noon."])[0, :8], 2).tolist()
        name = digest(encoder.encoder, self.words, sample)
        file = cached_assets_path("psc", "keywords") / f"{name}.safetensors"
        if not file.exists():
            with atomic(file) as scratch:
                save_file({"vectors": encoder.encode(self.words, batch_size=512)}, scratch)
        vectors = load_file(file)["vectors"]
        # All single words share a direction that says only "this is a single word".
        vectors = vectors - vectors.mean(axis=0)
        self._vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def of(self, vector: Floats, count: int) -> list[str]:
        """Orthogonal matching pursuit: each word is the best for what the others leave unsaid."""
        chosen: list[int] = []
        rest = vector
        for _ in range(min(count, len(self.words))):
            fit = self._vectors @ rest
            fit[chosen] = -np.inf
            chosen.append(int(fit.argmax()))
            basis = self._vectors[chosen].T
            rest = vector - basis @ np.linalg.lstsq(basis, vector, rcond=None)[0]
        return [self.words[index] for index in chosen]
