"""The logit lens: read a layer's stream as if it were the model's last."""

import numpy as np

from psc_core import Batch, Decoder, PscError, Subject, block_sites


class LogitLens(Decoder):
    reads = ("activations",)

    def __init__(self, subject: Subject, layers: int = 4, words: int = 8) -> None:
        if min(layers, words) < 1:
            raise PscError("logit-lens needs layers and words of 1 or more.")
        self.subject = subject
        self.words = words
        self.sites = block_sites(subject.info.layers)[-layers:]

    def decode(self, batch: Batch) -> list[str]:
        return [self._top_words(streams) for streams in batch.activations]

    def _top_words(self, streams: np.ndarray) -> str:
        """Return the words that come nearest to the top in any of `[layers, d_model]` streams."""
        model = self.subject.model
        logits = model.unembed(streams)  # [layers, vocabulary]
        gap_to_top = logits.max(axis=1, keepdims=True) - logits
        smallest_gap = gap_to_top.min(axis=0)
        words = []
        for token in np.argsort(smallest_gap).tolist():
            piece = model.detokenize([token]).strip()
            if piece.isalpha():
                words.append(piece)
            if len(words) == self.words:
                break
        return " ".join(words)
