"""Spares the tests work that hundreds of them would repeat, with the same result each time."""

import copy
import shutil
from pathlib import Path

import torch
from transformers import AutoTokenizer

from psc_capture.model import files
from psc_core.kit import atomic
from psc_core.store import opponent_cache, opponent_shape
from psc_eval.database import connection
from psc_maps.autoencoders.sentence_encoder import DEFAULT_ENCODER, SentenceEncoder


def remember_embeddings(patch):
    """The real default encoder reads each text once on the CPU, whichever test asks."""
    encode, vectors = SentenceEncoder._encode_in, {}

    def encode_new_texts(self, dtype, texts):
        is_real = self.encoder == DEFAULT_ENCODER and not Path(self.encoder).exists()
        if not (is_real and len(texts) and self.device.type == "cpu" and dtype == torch.float32):
            return encode(self, dtype, texts)
        new_texts = [text for text in dict.fromkeys(texts) if text not in vectors]
        if new_texts:
            vectors.update(zip(new_texts, encode(self, dtype, new_texts), strict=True))
        return torch.stack([vectors[text] for text in texts])

    patch.setattr(SentenceEncoder, "_encode_in", encode_new_texts)


def remember_tokenizer(patch, folder):
    """psc gets a copy of a large tokeniser, whose folder never changes, without parsing it."""
    load, tokenizer = files.AutoTokenizer.from_pretrained, AutoTokenizer.from_pretrained(folder)

    class Remembering:
        @staticmethod
        def from_pretrained(name, **options):
            if name == folder:
                return copy.copy(tokenizer)
            return load(name, **options)

    patch.setattr(files, "AutoTokenizer", Remembering)


def copy_new_databases(patch, template):
    """A new database starts as a copy of an empty one, in place of running every migration."""
    if not template.exists():
        with connection.writing(template):
            pass

    def copy_template(path):
        with atomic(path) as scratch:
            shutil.copyfile(template, scratch)

    patch.setattr(connection, "_create", copy_template)


def use_few_seeds(patch):
    """The untrained opponent is as few random models as a wide model's is."""
    patch.setattr(opponent_shape, "_MAX_SEEDS", opponent_shape._MIN_SEEDS)
    # A store that other tests share keeps these opponents apart from the usual ones.
    patch.setattr(opponent_cache, "RECIPE", "few seeds")
