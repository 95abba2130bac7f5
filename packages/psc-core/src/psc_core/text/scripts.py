"""Words in any script, and whether a model of English can be expected to read a text."""

import unicodedata

import regex

IDEOGRAPHIC = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc"
UNSPACED = IDEOGRAPHIC + r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""The scripts that put no spaces between words, and so count by character."""
WORD = rf"[{UNSPACED}]|[[\p{{L}}\p{{M}}\p{{Nd}}]--[{UNSPACED}]]+"
_WORD = regex.compile(WORD, regex.V1)
_LATIN, _OTHER = regex.compile(r"\p{Latin}"), regex.compile(r"[\p{L}--\p{Latin}]", regex.V1)


def words_of(text: str) -> list[str]:
    """In lower case, and the same however an accent is encoded."""
    return _WORD.findall(unicodedata.normalize("NFC", text).lower())


def mostly_latin(text: str) -> bool:
    """A formula's few Greek letters do not count against it."""
    return text.isascii() or len(_OTHER.findall(text)) <= max(2, len(_LATIN.findall(text)))


def encodable(text: str) -> str:
    """With U+FFFD for each lone surrogate, which a server may send and no file can hold."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
