"""`TokenText`, against decoding every prefix of the tokens."""

from itertools import accumulate

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from psc_core.internal import TokenText


def byte_level():
    vocabulary = {byte: n for n, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def byte_fallback():
    """As Llama 2's: a word's space is part of its token, and the text's first space is dropped."""
    spellings = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", "▁a", "b"]
    vocabulary = {spelling: n for n, spelling in enumerate(spellings)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=1),
        ]
    )
    return tokenizer


SPACE, A, B = 256, 257, 258
CASES = [
    (byte_level(), byte_level().encode("tide 潮水.\n\n🌊 é").ids),
    (byte_level(), np.random.default_rng(0).integers(256, size=400).tolist()),
    (byte_fallback(), [SPACE, A, B, SPACE, SPACE, A, A, B]),
]


@pytest.mark.parametrize(("tokenizer", "tokens"), CASES)
def test_text_and_ends_are_those_of_decoding_each_prefix(tokenizer, tokens):
    prefixes = [tokenizer.decode(tokens[: count + 1]) for count in range(len(tokens))]
    decoded = TokenText(tokenizer.decode)
    for token, prefix in zip(tokens, prefixes, strict=True):
        decoded.add(token)
        assert decoded.text == prefix
    assert decoded.ends == list(accumulate(map(len, prefixes), max))


def test_the_bytes_of_a_character_end_where_it_does_under_byte_fallback():
    decoded = TokenText(byte_fallback().decode, [A, *"潮水🌊".encode(), B])
    assert decoded.text == "a潮水🌊b"
    assert decoded.ends == [1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5]


def test_a_stray_byte_revises_the_text_as_the_tokeniser_does():
    tokenizer, tokens = byte_fallback(), [A, *"潮水".encode(), 0x80, B, A]
    decoded = TokenText(tokenizer.decode, tokens)
    assert decoded.was_revised
    assert decoded.text == tokenizer.decode(tokens)
    assert decoded.ends == sorted(decoded.ends)
    assert decoded.ends[-1] == len(decoded.text)


def test_each_token_is_decoded_a_few_times_however_long_the_text():
    tokenizer, lengths = byte_level(), []

    def detokenize(tokens):
        lengths.append(len(tokens))
        return tokenizer.decode(tokens)

    decoded = TokenText(detokenize, tokenizer.encode("tide 潮水 " * 200).ids)
    assert sum(lengths) < 6 * len(decoded.tokens)
