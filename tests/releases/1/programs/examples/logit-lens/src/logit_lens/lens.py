"""The logit lens: read a layer's stream as if it were the model's last."""

from itertools import islice

import numpy as np

from psc_core import Batch, Decoder, PscError, Subject, block_sites


class LogitLens(Decoder):
    reads = ("activations",)

    def __init__(self, subject: Subject, layers: int = 4, words: int = 8) -> None:
        if min(layers, words) < 1:
            raise PscError("logit-lens needs layers and words of 1 or more.")
        self.subject, self.words = subject, words
        self.sites = block_sites(subject.info.layers)[-layers:]

    def decode(self, batch: Batch) -> list[str]:
        return [self._read(streams) for streams in batch.activations]

    def _read(self, streams: np.ndarray) -> str:
        """The words that come nearest to the top in any of `[layers, d_model]` streams."""
        model = self.subject.model
        logits = model.unembed(streams)
        nearness = (logits - logits.max(axis=1, keepdims=True)).max(axis=0)
        pieces = (model.detokenize([token]).strip() for token in np.argsort(-nearness).tolist())
        return " ".join(islice(filter(str.isalpha, pieces), self.words))
