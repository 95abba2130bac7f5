"""Reads gold answers in the forms in which data sets publish them."""

import ast
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import regex

from psc_core import internal
from psc_maps.outcomes.grading import mathematics, words
from psc_maps.outcomes.grading.numbers import number_values
from psc_maps.outcomes.grading.statements import statements, with_plain_signs, without_markup

Check = Callable[[str], bool]
"""A check says whether a response gives one of the accepted answers."""

_LONGEST_PHRASE = 30
"""A text of more words than this is a worked solution, which has to mark its answer."""
_ANSWER_KEYS = ("value", "text", "answer", "answers", "aliases", "normalized_aliases")
_TRUTH_VALUES = {"yes": True, "true": True, "no": False, "false": False}
_CHOICE = regex.compile(
    r"(?i:(?:option|choice) )?"
    r"(?:[([](?P<letter>[A-Ja-j])[)\]]\.?|(?P<letter>[A-Ja-j])(?:\)|$)|(?P<letter>[A-J])[.:])"
    # What follows is the choice's text, unless the letter is an initial, as in C. S. Lewis.
    r"(?: +(?![A-Z]\.)(?P<text>[^-+*/^(\\].*))?"
)
DATE_TIME_OR_SCORE = regex.compile(
    r"\d+([-/.:])\d+\1\d+|\d\d?:\d\d|\d\d?(?::\d\d)? *(?i:[ap]\.?m)|\d+[-\u2013]\d+"
    r"|\d+(?:st|nd|rd|th) (?i:century)"
)
_YEAR = regex.compile(r"1\d{3}|20\d\d")
_QUOTED = r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\""


class UnreadableGoldError(Exception):
    """A value is there, but no answer can be taken from it."""


def read_gold(value: Any) -> list[Check]:
    """Return a check for each answer that the value accepts. A missing value has none."""
    value = _from_cell(value)
    answers = list(dict.fromkeys(map(_final_answer, _texts(value))))
    checks = [check for answer in answers for check in _checks(answer)]
    if isinstance(value, list | dict):
        # Aliases come from trivia, where a response may name other numbers after the right one.
        has_names = any(not mathematics.is_formula(answer) for answer in answers)
        for answer in answers:
            if number_values(answer) and (has_names or _YEAR.fullmatch(answer)):
                checks.append(partial(words.is_right_phrase, answer))
    return checks


def _from_cell(value: Any) -> Any:
    """Parse aliases that are spelt as JSON or as pandas writes them. `[1, 2]` is an interval."""
    if not (isinstance(value, str) and regex.match(r"\s*[\[{][\s\[{]*(?:['\"]|[\]}]\s*$)", value)):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    python = regex.sub(r"array\((\[.*?\]),?\s*(?:dtype=[^)]*)?\)", r"\1", value, flags=regex.S)
    # numpy puts no commas between the elements of an array.
    python = regex.sub(rf"(?P<string>{_QUOTED})(?P<gap>\s+(?=['\"]))?", _with_comma_in_gap, python)
    try:
        return ast.literal_eval(python.strip())
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise UnreadableGoldError from None


def _with_comma_in_gap(match: regex.Match[str]) -> str:
    if match["gap"]:
        return f"{match['string']},"
    return match["string"]


def _texts(value: Any) -> list[str]:
    if isinstance(value, list | tuple | set):
        return [text for alias in value for text in _texts(alias)]
    if isinstance(value, dict):
        answers = [inner for key, inner in value.items() if str(key).lower() in _ANSWER_KEYS]
        if value and not answers:
            raise UnreadableGoldError
        return _texts(answers)
    spelling = internal.label_spelling(value)
    if _always_means_missing(spelling):
        return []
    return [with_plain_signs(value).strip() if isinstance(value, str) else spelling]


def _always_means_missing(spelling: str) -> bool:
    """Return whether a spelling is missing even among words, as `N/A` is and `None` is not."""
    among_words = internal.LabelClasses({spelling: 1, "a word": 1})
    return among_words.name(spelling) is None


def _final_answer(text: str) -> str:
    """Return the answer of a worked solution, or the text itself if it is only an answer."""
    marked = statements(text)
    enclosed = [statement for statement in marked if statement.enclosed]
    if enclosed:
        return enclosed[0].text
    if marked:
        return marked[0].text
    is_prose = not mathematics.is_formula(without_markup(text))
    is_long = len(internal.words_of(text)) > _LONGEST_PHRASE
    if is_prose and (is_long or (regex.search(r"[.!?]\s*\n", text) and "\\begin" not in text)):
        raise UnreadableGoldError
    return text


def _checks(answer: str) -> list[Check]:
    """Return the checks that suit an answer's form: yes or no, a choice, a phrase or a formula."""
    bare = without_markup(answer)
    if not bare:
        raise UnreadableGoldError
    if bare.lower() in _TRUTH_VALUES:
        return [partial(words.is_right_truth, _TRUTH_VALUES[bare.lower()])]
    choice = _CHOICE.fullmatch(bare)
    if choice:
        checks: list[Check] = [partial(words.is_right_choice, choice["letter"])]
        if choice["text"] and bare[1] == ".":  # The letter may be part of a name, as in E. coli.
            checks.append(partial(words.is_right_phrase, bare))
        elif choice["text"]:
            checks += _checks(choice["text"])
        elif bare.islower() and len(bare) == 1:  # It may be a constant, such as e or i.
            checks.append(partial(mathematics.is_right, bare))
        return checks

    as_phrase = partial(words.is_right_phrase, answer)
    as_mathematics = partial(mathematics.is_right, answer)
    if DATE_TIME_OR_SCORE.fullmatch(bare):
        return [as_phrase]
    if regex.fullmatch(r"-?\d+,\d{1,2}", bare):  # Two roots, or a decimal comma.
        return [as_mathematics, partial(mathematics.is_right, bare.replace(",", ", "))]
    as_list = regex.sub(r",? +(?:and|or) +", ", ", bare)
    if as_list != bare and mathematics.is_formula(as_list) and regex.search(r"\d", bare):
        return [partial(mathematics.is_right, as_list)]
    if bare[0].isalpha() and number_values(bare):  # As in "five".
        return [as_phrase, as_mathematics]
    if number_values(bare) or regex.search(r"\\[a-zA-Z]|[\^=]", bare):
        return [as_mathematics]
    if not mathematics.is_formula(bare):
        return [as_phrase]
    could_be_a_name = regex.fullmatch(r"\p{L}{2,}|[\w .&'-]*\p{Lu}[\w .&'#+-]*", bare)
    return [as_phrase] if could_be_a_name and "$" not in answer else [as_mathematics]
