"""Cheap stores for the calibration: tiny random models, into whose streams facts can be planted."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from psc_capture import capture
from psc_core import Store, internal

FILLER = [f"{start}{vowel}n" for start in "bdfghklmprst" for vowel in "aeiou"]
MOODS = ["awful", "poor", "fair", "good", "superb"]
SIGNALS = [f"Wait{letter}" for letter in "ABCDEFGHIJ"]
_OTHER_TOKENS = [*"0123456789", ".", "\n", " ", "order", "briefly", "fully", "user", "assistant"]
_TEMPLATE = (
    "{% for message in messages %}<s>{{ message.role }}\n{{ message.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
_WIDTH = 64


def word_tokenizer() -> transformers.PreTrainedTokenizerFast:
    """Return a tokeniser with one token for each word, digit and sign that the cases use."""
    words = [*FILLER, *MOODS, *SIGNALS, *_OTHER_TOKENS]
    tokens = ["<s>", "</s>", "<unk>", *words, *(f" {word}" for word in words)]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(r" ?[A-Za-z]+| ?\d|[\s\S]"), "isolated")
    backend.decoder = decoders.Fuse()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=_TEMPLATE
    )


def write_rows(path: Path, rows: Iterable[dict]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def capture_with_random_model(corpus: Path, folder: Path, seed: int) -> Store:
    """Capture a corpus with a new Llama of two layers and random weights."""
    tokenizer = word_tokenizer()
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=_WIDTH,
        intermediate_size=2 * _WIDTH,
        num_hidden_layers=2,
        num_attention_heads=4,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(seed)
    transformers.LlamaForCausalLM(config).save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")
    capture(corpus, str(folder / "model"), folder / "store")
    return Store(folder / "store")


def plant(store: Store, facts: Sequence[np.ndarray], draw: np.random.Generator) -> Store:
    """Return a copy of a store whose last layer also holds each fact, along a random direction.

    A fact has a value for each example, with a variance of 1. It adds as much variance to the
    stream as that had before.
    """
    streams = store.activations()
    spread = streams[:, -1].std(0)
    for fact in facts:
        streams[:, -1] += np.outer(fact, spread * draw.standard_normal(_WIDTH))
    settings = store.manifest.settings | {"planted": len(facts)}
    manifest = store.manifest.model_copy(update={"settings": settings})
    path = store.path.with_name("planted")
    output = internal.StoreOutput(path, manifest, labels=store.labels)
    shard_of_example = store.rows(["shard"])["shard"].to_numpy()
    for shard in store.shards:
        output.write(shard, (store.examples(shard), streams[shard_of_example == shard]))
    return Store(path)
