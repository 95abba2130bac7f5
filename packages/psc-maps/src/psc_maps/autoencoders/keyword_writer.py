"""An open autoencoder that writes new text, with no training.

A vector is taken apart into keywords, a small model writes sentences around them, and the
paragraph is put together from the sentences that bring its own embedding nearest to the vector.
"""

from collections.abc import Sequence
from functools import cached_property

from pydantic import PositiveInt

from psc_core.models import Floats
from psc_core.parts import chunked
from psc_core.provenance import derive_seed
from psc_core.terminal import report_progress
from psc_maps.autoencoders.keywords import Keywords
from psc_maps.autoencoders.sentence_encoder import DEFAULT_ENCODER, SentenceEncoder
from psc_maps.autoencoders.sentence_writing import write_sentences

_BATCH = 128
_MOST_SENTENCES = 4
_LEAST_GAIN = 0.005


class KeywordWriter(SentenceEncoder):
    def __init__(
        self,
        encoder: str = DEFAULT_ENCODER,
        writer: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
        keywords: PositiveInt = 8,
        drafts: PositiveInt = 4,
    ) -> None:
        self.encoder, self.writer, self.keywords, self.drafts = encoder, writer, keywords, drafts

    @cached_property
    def _vocabulary(self) -> Keywords:
        return Keywords(self)

    def decode(self, vectors: Floats, seeds: Sequence[int]) -> list[str]:
        paragraphs: list[str] = []
        for rows in chunked(range(len(vectors)), max(1, _BATCH // self.drafts)):
            words = {row: self._vocabulary.of(vectors[row], self.keywords) for row in rows}
            drafts = [(row, derive_seed(seeds[row], n)) for row in rows for n in range(self.drafts)]
            written = write_sentences(
                self.writer, [words[row] for row, _ in drafts], [seed for _, seed in drafts]
            )
            for row, own in zip(rows, chunked(written, self.drafts), strict=True):
                sentences = list(dict.fromkeys(one for draft in own for one in draft))
                paragraphs.append(self._compose(vectors[row], sentences))
            report_progress(len(paragraphs) / len(vectors))
        return paragraphs

    def _compose(self, vector: Floats, sentences: list[str]) -> str:
        """Adds the best sentence, for as long as that brings the paragraph nearer."""
        paragraph, nearness = "", -float("inf")
        for _ in range(min(_MOST_SENTENCES, len(sentences))):
            longer = [f"{paragraph} {sentence}".strip() for sentence in sentences]
            scores = self.encode(longer) @ vector / (vector @ vector + 1e-12) ** 0.5
            best = int(scores.argmax())
            if scores[best] < nearness + _LEAST_GAIN:
                break
            paragraph, nearness = longer[best], scores[best]
            del sentences[best]
        return paragraph
