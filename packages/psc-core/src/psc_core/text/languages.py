"""Which language a set of texts is mostly in, so that a model which reads it can be chosen."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from hashlib import blake2b
from typing import Any

import regex

from psc_core.base.errors import PscError, first_line

ENGLISH = "en"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_SAMPLE_SIZE = 1000
_MAX_CHARACTERS = 1000
"""How much of each text is read. More would only take longer."""
_MIN_PASSAGE_BYTES = 60
"""Shorter texts are joined before they are classified. A Chinese character has three bytes."""
_MIN_LAST_PASSAGE_BYTES = 20
_MIN_PROBABILITY = 0.3
_MIN_ODDS = 100
"""How much likelier than English another language must be."""
_MIN_FOREIGN_SHARE = 0.2
"""The share of all texts that must be foreign, so that a few words among formulas are too few."""
_NO_LANGUAGE = "zxx"  # ISO 639's code for "no linguistic content".
_ENGLISH_VARIETIES = (ENGLISH, "pcm")  # Nigerian Pidgin.

_CODE_OR_MATHS = regex.compile(
    r"```.*?(?:```|\Z)|`[^`\n]*`|\$\$.*?\$\$|\\\[.*?\\\]|\\\(.*?\\\)|\$[^$\n]*[\\^_=][^$\n]*\$",
    regex.DOTALL,
)
_SEPARATOR = regex.compile(r"\s+|[\p{P}--\p{ASCII}--[\u2019]]", regex.V1)
_WORD = regex.compile(r"""[("'*]*(\p{L}[\p{L}\p{M}'\u2019-]*[\p{L}\p{M}])[)"'*.,;:!?]*""")
_UNSPACED_RUN = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]+"
)


def language_of(texts: Iterable[str]) -> str:
    """Return the ISO 639 code of the texts' language, which is `en` unless most are in another.

    Code, formulas and numbers are in no language. Neither order nor repeats change the result.
    """
    sample = heapq.nsmallest(_SAMPLE_SIZE, set(texts), key=_hash)
    votes = Counter[str]()
    for passage, count in _passages(sample):
        votes[_classify(passage)] += count
    votes.pop(_NO_LANGUAGE, None)
    english_votes = votes.pop(ENGLISH, 0)
    foreign_votes = votes.total()
    if foreign_votes <= english_votes or foreign_votes < _MIN_FOREIGN_SHARE * len(sample):
        return ENGLISH
    return votes.most_common(1)[0][0]


def _hash(text: str) -> bytes:
    return blake2b(text.encode(errors="replace"), digest_size=8).digest()


def _passages(texts: Iterable[str]) -> Iterator[tuple[str, int]]:
    """Yield stretches of prose that are long enough to classify, each with its count of texts."""
    short_texts: list[str] = []
    for text in texts:
        prose = _prose_of(text)
        if len(prose.encode()) >= _MIN_PASSAGE_BYTES:
            yield prose, 1
        elif prose:
            short_texts.append(prose)
        joined = " ".join(short_texts)
        if len(joined.encode()) >= _MIN_PASSAGE_BYTES:
            yield joined, len(short_texts)
            short_texts = []
    rest = " ".join(short_texts)
    if len(rest.encode()) >= _MIN_LAST_PASSAGE_BYTES:
        yield rest, len(short_texts)


def _prose_of(text: str) -> str:
    """Keep a text's words, and leave out its code, formulas, numbers and addresses."""
    kept = []
    for line in _CODE_OR_MATHS.sub(" ", text[:_MAX_CHARACTERS]).splitlines():
        words = _words_of(line)
        word_bytes = len("".join(words).encode())
        line_bytes = len("".join(line.split()).encode())
        if 2 * word_bytes >= line_bytes:  # Else it is code or a formula without its marks.
            kept += words
    return " ".join(kept)


def _words_of(line: str) -> list[str]:
    words = []
    for token in _SEPARATOR.split(line):
        if word := _WORD.fullmatch(token):
            words.append(word[1])
        else:
            words += _UNSPACED_RUN.findall(token)
    return words


@lru_cache(maxsize=4 * _SAMPLE_SIZE)  # Each stage of a study asks about the same texts.
def _classify(passage: str) -> str:
    ranking = _identifier().rank(passage)
    language, probability = ranking[0]
    english_probability = dict(ranking)[ENGLISH]
    if language in _ENGLISH_VARIETIES:
        return ENGLISH
    if probability < max(_MIN_PROBABILITY, _MIN_ODDS * english_probability):
        return _NO_LANGUAGE
    return language


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    try:
        return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    except OSError as error:  # py3langid unpacks its model into a temporary file.
        raise PscError(
            f"Could not unpack the model that tells languages apart: {first_line(error)}\n"
            "Free some space in the temporary folder, or name another in TMPDIR."
        ) from error
