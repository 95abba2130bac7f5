"""Text in any script: its words, whether it is in Latin letters, and whether it can be saved."""

import unicodedata

import regex

IDEOGRAPHIC = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc"
UNSPACED = IDEOGRAPHIC + r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""The scripts that put no spaces between words, and so count by character."""
WORD = rf"[{UNSPACED}]|[[\p{{L}}\p{{M}}\p{{Nd}}]--[{UNSPACED}]]+"
_WORD = regex.compile(WORD, regex.V1)
_LATIN_LETTER = regex.compile(r"\p{Latin}")
_OTHER_LETTER = regex.compile(r"[\p{L}--\p{Latin}]", regex.V1)


def words_of(text: str) -> list[str]:
    """The words of a text in lower case, and the same however an accent is encoded."""
    return _WORD.findall(unicodedata.normalize("NFC", text).lower())


def mostly_latin(text: str) -> bool:
    """Whether most letters of a text are Latin. A formula's few Greek letters do not count."""
    if text.isascii():
        return True
    return len(_OTHER_LETTER.findall(text)) <= max(2, len(_LATIN_LETTER.findall(text)))


def encodable(text: str) -> str:
    """A text with U+FFFD for each lone surrogate, which a server may send and no file can hold."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
