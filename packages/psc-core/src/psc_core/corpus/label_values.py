"""What a label's value is: which spellings are one class, and which mean that it is missing."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

MOST_CLASSES = 100

_MISSING_WORDS = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", "none"})
_TRUTH_VALUES = {"false": "0", "true": "1"}
_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]{0,99})(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]{1,2})?")
"""`007` is a code, and no spelling of 7."""
_VERSION = re.compile(r"[1-9][0-9]*\.10")
"""Version 3.10 is not version 3.1."""


def label_spelling(value: Any) -> str:
    """A value as text, without the differences that a reader cannot see."""
    is_nan = value != value
    if value is None or is_nan:
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    visible = _INVISIBLE.sub("", unicodedata.normalize("NFC", str(value)))
    return " ".join(visible.split())


def label_key(value: Any) -> str:
    """The text that all spellings of one class share, such as yes and Yes, or 1, 1.0 and true."""
    text = label_spelling(value).lower().replace("\u2019", "'")
    if text in _TRUTH_VALUES:
        return _TRUTH_VALUES[text]
    if not _NUMBER.fullmatch(text) or _VERSION.fullmatch(text):
        return text
    if Decimal(text) == 0:
        return "0"
    digits = f"{Decimal(text):f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def is_missing_among_numbers(value: Any) -> bool:
    """Whether the value is blank, or is a word that programs write for an unknown number."""
    text = label_spelling(value).lower()
    return not text or text in _MISSING_WORDS


class LabelClasses:
    """The classes of one label, from the count of each `label_spelling` of its values.

    Among numbers, truth values, or yes and no, a word such as NA is missing. Among other words it
    is missing too, unless it fits in with them or `keep_words` is set.
    """

    def __init__(self, counts: Mapping[str, int], keep_words: bool = False) -> None:
        present = [spelling for spelling in counts if not is_missing_among_numbers(spelling)]
        has_words = not all(_is_number_or_truth(spelling) for spelling in present)
        has_codes = any(_is_code(spelling) for spelling in present)

        self.missing: list[str] = []
        """The words that stand for a missing value."""
        counts_by_key: dict[str, Counter[str]] = defaultdict(Counter)
        for spelling, count in counts.items():
            if not spelling:
                continue
            is_word = has_words and (keep_words or _may_be_a_class(spelling, has_codes))
            if is_missing_among_numbers(spelling) and not is_word:
                self.missing.append(spelling)
            else:
                counts_by_key[label_key(spelling)][spelling] = count

        spelt_as_truth = any(spelling.lower() in _TRUTH_VALUES for spelling in present)
        as_truth = spelt_as_truth and counts_by_key.keys() <= set(_TRUTH_VALUES.values())
        self.spellings: dict[str, Counter[str]] = {}
        """By the name of each class, how often it is spelt in each way."""
        self._names: dict[str, str] = {}
        for key, spellings in counts_by_key.items():
            name = _class_name(key, spellings, as_truth)
            self.spellings[name] = spellings
            self._names |= dict.fromkeys(spellings, name)

    def name(self, spelling: str) -> str | None:
        """The class that a spelling belongs to, or None if it stands for a missing value."""
        return self._names.get(spelling)

    @property
    def is_tidy(self) -> bool:
        """Whether each class has one spelling, and only an empty value is missing."""
        return not self.missing and len(self._names) == len(self.spellings)


def _is_number_or_truth(spelling: str) -> bool:
    key = label_key(spelling)
    return key in ("yes", "no") or bool(_NUMBER.fullmatch(key))


def _is_code(spelling: str) -> bool:
    return spelling.isupper() and 2 <= len(spelling) <= 5 and not _is_number_or_truth(spelling)


def _may_be_a_class(spelling: str, has_codes: bool) -> bool:
    """None is a severity, Na is sodium, and NA beside EU is North America."""
    return spelling.lower() == "none" or spelling == "Na" or (spelling == "NA" and has_codes)


def _class_name(key: str, spellings: Counter[str], as_truth: bool) -> str:
    if as_truth:
        return "true" if key == "1" else "false"
    # Of two spellings that are equally common, the one in lower case sorts last.
    commonest = max(spellings, key=lambda spelling: (spellings[spelling], spelling))
    if commonest.lower() in _TRUTH_VALUES:
        return commonest.lower()
    return key if _NUMBER.fullmatch(key) else commonest
