"""SONAR's real pipelines, on a tiny random SONAR, and on the real weights wherever they are."""

import builtins
import io
import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch

from psc_core import PscError, decode
from psc_maps import fit_map, load_autoencoder
from support import tiny
from support.tables import rows_of

needs_sonar = pytest.mark.skipif(not find_spec("sonar"), reason="needs the sonar environment")


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    """Serves the tiny parts under the real cards' names, and lists the models asked for."""
    import sentencepiece
    from fairseq2.models.nllb import NllbTokenizerConfig, load_nllb_tokenizer
    from sonar.inference_pipelines import text
    from sonar.models import sonar_text as models

    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(tiny.paragraphs(0, 200)),
        model_writer=pieces,
        vocab_size=36,
        minloglevel=2,
    )
    (tmp_path / "pieces.model").write_bytes(pieces.getvalue())
    tokenizer = load_nllb_tokenizer(
        tmp_path / "pieces.model", NllbTokenizerConfig(langs=["eng_Latn"], default_lang="eng_Latn")
    )
    shape = {
        "model_dim": 32,
        "max_seq_len": 512,
        "vocab_info": tokenizer.vocab_info,
        "ffn_inner_dim": 64,
    }
    shape |= {
        f"num_{side}_{what}": 2
        for side in ("encoder", "decoder")
        for what in ("layers", "attn_heads")
    }
    encoder = replace(models.SonarTextEncoderConfig(**shape, pooling="mean"), _from_fairseq=True)
    off = dict.fromkeys(
        ("no_scale_embedding", "no_token_positional_embeddings", "learned_pos"), False
    )
    off |= dict.fromkeys(("emb_dropout_p", "attention_dropout_p", "activation_dropout_p"), 0.0)
    decoder = models.SonarTextDecoderConfig(
        **shape, **off, activation_fn="ReLU", normalize_before=True
    )
    factories = {
        "text_sonar_basic_encoder": models.SonarTextEncoderFactory(encoder),
        "text_sonar_basic_decoder": models.SonarTextDecoderFactory(decoder),
    }
    asked = []

    def load_model(card, **settings):
        asked.append(card)
        torch.manual_seed(0)
        return factories[card].create_model()

    monkeypatch.setattr(text, "load_model", load_model)
    monkeypatch.setattr(text, "load_tokenizer", lambda card: tokenizer)
    return asked


@needs_sonar
def test_encoding_is_the_same_in_any_batch_and_loads_no_decoder(loaded):
    sonar, texts = (
        load_autoencoder("sonar"),
        ["the tide gull rope salt mast.", "fog", "tide " * 600],
    )
    assert loaded == []
    together = sonar.encode(texts)
    np.testing.assert_allclose(
        together, np.concatenate([sonar.encode([one]) for one in texts]), atol=1e-4
    )
    assert sonar.truncated(texts) == [False, False, True]
    assert sonar.encode([]).shape == (0, 32)
    assert loaded == ["text_sonar_basic_encoder"]


@needs_sonar
def test_decoding_is_capped_and_can_be_kept_from_repeating(loaded):
    vectors = np.random.default_rng(0).standard_normal(
        (3, 32)
    )  # float64, which SONAR would not cast
    short, long = (
        load_autoencoder("sonar", max_new_tokens=n).decode(vectors, range(3)) for n in (4, 24)
    )
    varied = load_autoencoder("sonar", max_new_tokens=24, no_repeat_ngram=2).decode(
        vectors, range(3)
    )
    assert max(map(len, short)) < max(map(len, long)) <= 24 * len(" harbour")
    assert len(set("".join(varied))) > len(set("".join(long)))
    assert set(loaded) == {"text_sonar_basic_decoder"}


@needs_sonar
def test_sonar_is_the_default_and_a_nan_row_spoils_only_itself(
    loaded, planted, tmp_path, monkeypatch
):
    fitted = fit_map(planted, tmp_path / "map.safetensors", options={"max_new_tokens": 4})
    assert fitted.header.autoencoder == "sonar"
    real = type(planted).read

    def spoilt(*arguments):
        streams = real(*arguments)
        streams[0] = np.nan
        return streams

    monkeypatch.setattr(type(planted), "read", spoilt)
    decode(
        planted,
        "map",
        tmp_path / "out.jsonl",
        options={"checkpoint": tmp_path / "map.safetensors"},
        limit=3,
    )
    assert [bool(row["skipped"]) for row in rows_of(tmp_path / "out.jsonl")] == [True, False, False]


@needs_sonar
def test_the_error_for_a_missing_libsndfile_says_how_to_install_it(monkeypatch):
    real = builtins.__import__

    def without(name, *rest, **settings):
        if name.startswith("sonar"):
            raise OSError("fairseq2 requires libsndfile.")
        return real(name, *rest, **settings)

    monkeypatch.setattr(builtins, "__import__", without)
    with pytest.raises(PscError, match="apt install libsndfile1"):
        load_autoencoder("sonar").encode(["tide"])


@pytest.mark.skipif(bool(find_spec("sonar")), reason="needs an environment without sonar")
def test_the_error_for_a_missing_sonar_extra_says_how_to_install_it():
    with pytest.raises(PscError, match="uv run --no-group current --group sonar"):
        load_autoencoder("sonar")


@needs_sonar
def test_real_sonar_weights_decode_a_sentence_from_its_vector():
    cache = Path(os.environ.get("FAIRSEQ2_CACHE_DIR", "~/.cache/fairseq2")).expanduser()
    if not os.environ.get("PSC_TEST_SONAR") and not any(cache.rglob("sonar_text_decoder*")):
        pytest.skip("the weights are not here; PSC_TEST_SONAR=1 downloads them")
    sonar, sentence = load_autoencoder("sonar"), "The harbour is quiet in the morning."
    vectors = sonar.encode([sentence])
    assert vectors.shape == (1, 1024)
    assert "morning" in sonar.decode(vectors, [0])[0]
