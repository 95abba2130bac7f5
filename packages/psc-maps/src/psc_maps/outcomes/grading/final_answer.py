"""Reads a response's final answer without a gold one, and spells it.

The grader's rules find the answer. They need to know its form, which the grader takes from the gold
answer, and which is told here from the prompt and the response. The spelling depends on that answer
alone, so equal spellings are an equivalence, whatever the order in which responses are read.
"""

import regex

from psc_core import internal
from psc_maps.outcomes.grading import mathematics, words
from psc_maps.outcomes.grading.gold import DATE_TIME_OR_SCORE
from psc_maps.outcomes.grading.numbers import number_values
from psc_maps.outcomes.grading.spelling import spell_mathematics
from psc_maps.outcomes.grading.statements import (
    Statement,
    with_plain_signs,
    without_markup,
)

_WORDS_OF_A_NAME = 4
_ENDING = 400
"""A name that is not marked is sought in this many of a response's last characters."""

_LISTED_LETTER = regex.compile(r"^[-*\s]*\(?([A-J])[).:]\s|(?<=\s)\(?([A-J])\)", regex.M)
_LOOSE_LETTER = regex.compile(r"(?<!\S)[(\[]?([A-Ja-j])[)\].:]\s")
"""Two of these could be "Train A:" and "Train B:", or the parts of a question."""
_NAMES_YES_OR_NO = regex.compile(r"\b(?:yes|true)\W{0,3}(?:or|/)\W{0,3}(?:no|false)\b", regex.I)
_LAST_QUESTION = regex.compile(r"(?r)(?:[^?.:\n]|\.(?=\d)){1,500}\?")
_ASKS_A_NUMBER = regex.compile(r"\bhow (?:many|much)\b", regex.I)
_CLOSED_QUESTION = regex.compile(
    r"(?!(?:.*,)?\s*(?:how|what|which|who|where|why)\b)"
    r"(?:.*,)?\s*(?:is|are|was|were|do|does|did|has|have|can|could|will|would|should) (?!you\b)",
    regex.I,
)
_CHOICE = regex.compile(
    r"(?i:(?:option|choice|letter) )?"
    # A bare e or i is a constant, and the letter of "C. S. Lewis" or "E. coli" is an initial.
    r"(?:[([][A-Ja-j][)\]](?:\W*|[,:.]? \p{L}.*)|[A-Ja-j]\)(?: .*)?|[A-Ja-dfghj]"
    r"|[A-J](?:: |\. (?![A-Z]\.|\p{Ll})|, (?=\p{Ll}{2})| (?=because\b)).*)"
)
_REASON = regex.compile(r"(?:,? (?:because|since)|, (?:as|which|who))\b.*| \(.*", regex.S)
_NAME = r"\p{Lu}[\w.'+#-]*(?: (?:of |the )?\p{Lu}[\w.'+#-]*){0,3}"
_TITLE = regex.compile(rf"(?:the )?{_NAME}")
_CLOSING_NAME = regex.compile(
    r"(?:\b(?:is|was|are|were) (?:the )?|\*\*(?:[Tt]he )?)"
    rf"(?P<name>{_NAME})[*.!\s]*\Z"
)


def final_answer(response: str, prompt: str = "") -> str:
    """Return the one spelling of a response's answer, and of all that are equivalent to it."""
    response = with_plain_signs(response).strip()
    answer = _asked_for(response, prompt) or _stated(response) or _unmarked(response)
    if answer == internal.UNFINISHED:
        return f'"{answer}"'
    return answer or internal.NO_ANSWER


def _asked_for(response: str, prompt: str) -> str | None:
    """Return the choice, or the yes or no, if the prompt asks for one and the response gives it."""
    offered = _offered_letters(prompt)
    if offered:
        letter = words.chosen_letter(response)
        if letter in offered:
            return letter
    return _yes_or_no(response) if _asks_yes_or_no(prompt) else None


def _asks_yes_or_no(prompt: str) -> bool:
    last_question = _LAST_QUESTION.search(prompt)
    question = last_question[0] if last_question else ""
    if _ASKS_A_NUMBER.search(question):
        return False
    return bool(_NAMES_YES_OR_NO.search(prompt) or _CLOSED_QUESTION.match(question))


def _offered_letters(prompt: str) -> set[str]:
    """Return the letters of a prompt's choices, if it has any."""
    listed = {"".join(groups) for groups in _LISTED_LETTER.findall(prompt)}
    loose = {letter.upper() for letter in _LOOSE_LETTER.findall(prompt)}
    return listed | loose if {"A", "B"} <= listed or {"A", "B", "C"} <= loose else set()


def _stated(response: str) -> str | None:
    """Return a marked answer in words, or that of a response which is nothing but its answer."""
    statement = words.deciding_statement(response)
    if statement is None and "\n" not in response:
        statement = Statement(response, enclosed=False)
    if statement is None:
        return None
    text = without_markup(statement.text)
    if _CHOICE.fullmatch(text):
        return words.chosen_letter(f"<answer>{text[:_ENDING]}</answer>")
    if DATE_TIME_OR_SCORE.fullmatch(text):
        return words.phrase_spelling(text)

    claim = _REASON.sub("", text)
    if words.opens_with_truth(claim) and not _has_number(claim):
        return _yes_or_no(claim)
    if mathematics.is_formula(claim) and not regex.fullmatch(r"\p{Lu}[\p{L}.+#]+", claim):
        return None
    if _has_number(claim):
        return None
    is_short = len(claim.split()) <= _WORDS_OF_A_NAME and not claim.endswith(":")
    is_name = is_short and (" " not in claim or _TITLE.fullmatch(claim))
    return words.phrase_spelling(claim) if statement.enclosed or is_name else None


def _unmarked(response: str) -> str | None:
    """Return the number or formula that the grader would compare, or else an answer in words."""
    name = _CLOSING_NAME.search(response[-_ENDING:])
    has_digits = bool(regex.search(r"\d", response))
    marked = words.deciding_statement(response)
    if name and not has_digits and not marked:
        closing = name["name"].rstrip(".")
        return closing if regex.fullmatch("[A-J]", closing) else words.phrase_spelling(closing)
    result = mathematics.likely_result(response)
    if result is not None:
        return spell_mathematics(result)
    if marked:
        return words.phrase_spelling(_REASON.sub("", marked.text))
    return _yes_or_no(response) if words.opens_with_truth(without_markup(response)) else None


def _has_number(text: str) -> bool:
    return bool(regex.search(r"\d|\\[a-z]", text) or number_values(text))


def _yes_or_no(response: str) -> str | None:
    truth = words.stated_truth(response)
    if truth is None:
        return None
    return "yes" if truth else "no"
