"""Meta's SONAR, the autoencoder of the ParaScopes post.

Its weights are for non-commercial use (CC-BY-NC-4.0). It is an optional extra, so its packages are
imported on first use.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from psc_core import Autoencoder, PscError
from psc_core.internal import report_progress
from psc_core.kit import Count, Floats, find_device, first_line, in_halves

_LANGUAGES = {
    "ar": "arb_Arab",
    "bg": "bul_Cyrl",
    "bn": "ben_Beng",
    "ca": "cat_Latn",
    "cs": "ces_Latn",
    "da": "dan_Latn",
    "de": "deu_Latn",
    "el": "ell_Grek",
    "es": "spa_Latn",
    "fa": "pes_Arab",
    "fi": "fin_Latn",
    "fr": "fra_Latn",
    "he": "heb_Hebr",
    "hi": "hin_Deva",
    "hu": "hun_Latn",
    "id": "ind_Latn",
    "it": "ita_Latn",
    "ja": "jpn_Jpan",
    "ko": "kor_Hang",
    "nl": "nld_Latn",
    "no": "nob_Latn",
    "pl": "pol_Latn",
    "pt": "por_Latn",
    "ro": "ron_Latn",
    "ru": "rus_Cyrl",
    "sv": "swe_Latn",
    "sw": "swh_Latn",
    "th": "tha_Thai",
    "tr": "tur_Latn",
    "uk": "ukr_Cyrl",
    "vi": "vie_Latn",
    "zh": "zho_Hans",
}
"""SONAR's name for each of the commoner languages, by its ISO 639 code."""


class Sonar(Autoencoder):
    """SONAR's two pipelines, whose fairseq2 asset cards `encoder` and `decoder` name.

    With `no_repeat_ngram` above 0, no run of that many tokens is written twice. Without that,
    SONAR may write rows of asterisks, as it did in the ParaScopes post.
    """

    def __init__(
        self,
        encoder: str = "text_sonar_basic_encoder",
        decoder: str = "text_sonar_basic_decoder",
        language: str = "eng_Latn",
        beam_size: Annotated[int, Field(ge=1, le=64)] = 5,
        max_new_tokens: Annotated[int, Field(ge=1, le=100_000)] = 256,
        no_repeat_ngram: Annotated[int, Field(ge=0, le=100_000)] = 0,
        batch_size: Count = 32,
    ) -> None:
        if not find_spec("sonar"):
            raise PscError(
                "The sonar autoencoder needs psc-maps[sonar]. In a clone of psc, run:\n"
                "uv run --no-group current --group sonar psc ..."
            )
        self.encoder = f"{encoder} {language}"
        self._encoder_card = encoder
        self._decoder_card = decoder
        self.language = language
        self.beam_size = beam_size
        self.max_new_tokens = max_new_tokens
        self.no_repeat_ngram = no_repeat_ngram
        self.batch_size = batch_size

    @classmethod
    def defaults_for(cls, language: str) -> Mapping[str, Any]:
        return {"language": _LANGUAGES.get(language)}

    def _load(self, pipeline_class: Callable[..., Any], card: str) -> Any:
        device = find_device(torch, self._device_name)
        try:
            return pipeline_class(card, card, device=device)  # The model's, and the tokeniser's.
        except Exception as error:  # fairseq2's asset, download and load errors share no base.
            raise PscError(
                f"Could not load the SONAR model {card}: {first_line(error)}\n"
                "Check the network, or use --autoencoder keyword-writer."
            ) from error

    @cached_property
    def _to_vectors(self) -> Any:
        return self._load(_import_pipelines().TextToEmbeddingModelPipeline, self._encoder_card)

    @cached_property
    def _to_text(self) -> Any:
        return self._load(_import_pipelines().EmbeddingToTextModelPipeline, self._decoder_card)

    def encode(self, texts: Sequence[str]) -> Floats:
        if not texts:  # The pipeline raises on an empty list.
            return self.encode([""])[:0]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*the length was truncated")  # See `truncated`.
            # It sorts by length itself. It must get a list: a bare string is taken for a path.
            vectors = in_halves(self._encode, [texts] if isinstance(texts, str) else list(texts))
        return np.stack(vectors)

    def _encode(self, texts: list[str]) -> Any:
        size = min(self.batch_size, len(texts))
        vectors = self._to_vectors.predict(texts, source_lang=self.language, batch_size=size)
        return vectors.float().cpu().numpy()

    def truncated(self, texts: Sequence[str]) -> list[bool]:
        tokenize = self._to_vectors.tokenizer.create_encoder(lang=self.language)
        limit = self._to_vectors.model.encoder_frontend.pos_encoder.max_seq_len
        return [len(tokenize(text)) > limit for text in texts]

    def decode(self, vectors: Floats, seeds: Sequence[int]) -> list[str]:
        pipeline = self._to_text
        from fairseq2.generation.step_processor import NGramRepeatBlockProcessor

        if not np.isfinite(vectors).all():
            raise PscError("SONAR cannot decode a vector that holds NaN or infinity.")

        def write(batch: Floats) -> list[str]:
            step_processors = None
            if self.no_repeat_ngram:
                step_processors = [NGramRepeatBlockProcessor(self.no_repeat_ngram)]
            return pipeline.predict(
                torch.tensor(batch).to(pipeline.model.dtype),
                target_lang=self.language,
                batch_size=self.batch_size,
                beam_size=self.beam_size,
                # By default it allows a token for each of the vector's dimensions, and 128 more.
                max_gen_len=(0, self.max_new_tokens),
                step_processors=step_processors,
            )

        texts: list[str] = []
        for start in range(0, len(vectors), self.batch_size):
            texts += in_halves(write, vectors[start : start + self.batch_size])
            report_progress(len(texts) / len(vectors))
        return texts


def _import_pipelines() -> Any:
    try:
        from sonar.inference_pipelines import text
    except (OSError, RuntimeError, ImportError) as error:
        if "libsndfile" in str(error):
            raise PscError(
                "SONAR needs the system library libsndfile.\n"
                "Install it: `sudo apt install libsndfile1`, or `brew install libsndfile`."
            ) from error
        raise PscError(f"SONAR failed to import: {first_line(error)}") from error
    return text
