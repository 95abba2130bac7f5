"""Grades an answer that is a number or a formula: finds the response's result, and compares it."""

from typing import NamedTuple

import regex

from psc_maps.outcomes.grading import math_process
from psc_maps.outcomes.grading.latex import FUNCTION, as_latex, for_math_verify, squeezed
from psc_maps.outcomes.grading.numbers import (
    DIGITS,
    IN_WORDS,
    SCALE,
    are_same_number,
    digits_and_base,
    number_values,
)
from psc_maps.outcomes.grading.statements import Statement, statements, without_markup

_ENDING = 4000
"""The characters at the end of a response in which an unmarked result is sought."""

_PROSE = regex.compile(
    rf"(?<![\\\p{{Latin}}])(?!{FUNCTION}(?!\p{{Latin}}))\p{{Latin}}{{3,}}"
    r"|(?<![\\\w])(?:[Ii][fnst]|[Ss]o|[Ww]e|[Hh]e|[Aa][nst]|[Oo][fnr]|[Tt]o|b[ey]|up)(?![\w^])"
    r"|[^\P{L}\p{Latin}\p{Greek}]+"
)
_ENVIRONMENT = regex.compile(r"\\(?:begin|end)\{(?:align|equation|gather|split)[a-z]*\*?\}")
_NAMED = regex.compile(r"\\(?:begin|end|operatorname)\{\w+\*?\}")
_DELIMITED = (
    r"\$\$(?P<formula>[^$]+)\$\$|\\\[(?P<formula>.+?)(?<!\\)\\\]|\\\((?P<formula>.+?)\\\)"
    # Prices are not formulas: "$5 and $6", "$5+$6" and "5$ or 6$".
    r"|(?<![\\\d])\$(?!\s)(?P<formula>(?:\\\$|[^$\n])+?)(?<![\s\\])\$(?!\.?\d)"
    r"|(?<![\\\d])\$ (?P<formula>[^$\n]+?) \$(?! ?\d)"
)
_BRACED = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
_FACTOR = rf"(?:\\[dt]?frac{_BRACED}{_BRACED}|\\?sqrt(?:{_BRACED}|\([^()]*\))|\\pi\b|(?<=\d)pi\b)"
_POWER = r"\^(?:\{[^{}]*\}|\(-?[\d./]+\)|-?\d+)"
_TERM = rf"(?:{DIGITS}(?: \d+(?=/\d))?(?:{_POWER})?(?: ?{_FACTOR})*|{_FACTOR}+)"
_NUMBER = (
    r"(?:(?<![\p{Latin}\d)])[-\u2013])?(?:\\?\p{Sc}-?)?"
    r"(?<![\d^_]|\^[{(-]|_\{|\p{Latin}|\d\.)"
    rf"{_TERM}(?: ?(?:[x*]|\\times) *10{_POWER})?(?: ?/ ?{_TERM})?(?::\d\d)?"
    rf"(?: ?(?:\\?%|per ?cent|{SCALE}))?"
)
_NUMBERS = regex.compile(rf"{_DELIMITED}|(?P<number>{_NUMBER}(?: ?\\approx *-?{DIGITS})?)", regex.S)
_FORMULAS = regex.compile(
    rf"{_DELIMITED}|(?:{_PROSE.pattern})(*SKIP)(*FAIL)"
    rf"|(?P<bare>(?![\s,])(?:(?!{_PROSE.pattern}|\\[([]|\.(?!\d)|\*\*|: )[^\n$;?\u3002])+)",
    regex.S,
)
_OPERATOR = r"(?:[-+*x\u00f7\u00b7]|\\times|\\cdot|\\div)"
_AFTER_OPERATOR = regex.compile(rf"(?<=[\d)] ?{_OPERATOR} *\(?)")
_BEFORE_OPERATOR = regex.compile(rf"\)? ?{_OPERATOR} *[(\p{{Sc}}]?\d")
_CALCULATION = regex.compile(rf"[\d.,]+(?:\s*{_OPERATOR}\s*[\d.,]++(?!\^))+")
_AFTER_CALCULATION = regex.compile(rf"(?<=(?:{_OPERATOR}|/)[^=\n]{{1,40}}= *)")
_CONCLUSION = regex.compile(r"[,;:=]\s|\b(?:so|and|but|then|which|or|is|are|leav\w+|giv\w+)\b")
_CONJUNCTION = regex.compile(r",? (?:and|or) (?:[a-z] ?= ?)?")
_COMMA = regex.compile(r", (?:[a-z] ?= ?)?")
_SENTENCE_END = regex.compile(r"[.!?]\**\s|[\n\u3002]")
_DENIED = regex.compile(r"(?<=\b(?:not|(?:rather|greater|less|fewer) than|instead of) \}? ?)")
_CONFIDENCE = regex.compile(r"^\W*confidence\b.*", regex.I | regex.M)
_CHOICE_WITH_VALUE = regex.compile(r"\([A-E]\)(?:\s|\\ )+(?P<value>[^-+*/^].*|-\d.*)")
_NUMBER_WORD = regex.compile(rf"(?<![\w-])(?!one\b(?! hundred| thousand))(?>{IN_WORDS})(?![\w-])")
"""The word "one" is more often a pronoun."""
_POINT_OR_ALGEBRA = regex.compile(
    r"\A[([][^()[\]]+, ?[^()[\]]+[)\]]\Z"
    r"|(?<![\\a-zA-Z]|\d )[a-z](?:\^| [-+] |[-+]\d)|[\d)] ?[-+] ?\d*[a-z](?![a-zA-Z])"
)
ASSIGNED = regex.compile(r"(?:\A|,|\band\b|\bor\b)\s*([a-zA-Z])\s*=")
"""The variable before a value, in a list such as `x = 1, y = 2`."""
_ANY_NUMBER = "0"
_ANY_FORMULA = "x"


class _Candidate(NamedTuple):
    """A number or a formula that could be a response's result."""

    start: int
    text: str


def is_formula(text: str) -> bool:
    """Return whether a text is free of prose."""
    return not _PROSE.search(_NAMED.sub("", text))


def is_right(gold: str, response: str) -> bool:
    """Return whether the response's result equals the gold, which is a number or LaTeX."""
    gold = as_latex(gold)
    result = _result(as_latex(response), gold)
    if result is None:
        return False
    # "1/3 \approx 0.33" states its result in two ways.
    last_two_forms = result.split(r"\approx")[-2:]
    return any(_are_equal(gold, form) for form in [*last_two_forms, result])


def likely_result(response: str) -> str | None:
    """Return the result that `is_right` would compare with a gold answer of the same form.

    It is a number, unless that is only a piece of a point or a formula that the response ends in.
    """
    latex = as_latex(response)
    number = _result(latex, _ANY_NUMBER)
    formula = _result(latex, _ANY_FORMULA)
    if formula is None:
        return number
    if number is not None and not number_values(number):
        solves_a_system = "," in number and len(set(ASSIGNED.findall(formula))) > 1
        return formula if solves_a_system else number
    if number is None:
        return None if _is_unworked(formula, latex) else formula
    stated = _right_side(formula).strip()
    return formula if number in stated and _POINT_OR_ALGEBRA.search(stated) else number


def _is_unworked(formula: str, response: str) -> bool:
    """Return whether a formula that holds no number as a result is no result either."""
    if any(formula in statement.text for statement in statements(response)):
        return False
    return not (_POINT_OR_ALGEBRA.search(formula) or "\\pi" in formula)


def _result(response: str, gold: str) -> str | None:
    """Return the last marked answer, or else the last number or formula."""
    marked = statements(response)
    has_enclosed = any(statement.enclosed for statement in marked)
    for statement in marked:
        labelled = _CHOICE_WITH_VALUE.fullmatch(without_markup(statement.text))
        if labelled:
            return labelled["value"]
        if _is_only_a_result(statement):
            return without_markup(statement.text)
        candidates = _candidates(statement.text, gold)
        if statement.enclosed:
            if len(candidates) == 1 and number_values(gold):
                return candidates[0].text
            return statement.text
        if candidates and _opens_statement(statement.text[: candidates[0].start]):
            return candidates[0].text
        if candidates and not has_enclosed:
            return _choose_result(statement.text, candidates, gold)

    ending = _CONFIDENCE.sub("", response[-_ENDING:]).strip()
    if "\n" not in ending and number_values(ending):
        return ending
    candidates = _candidates(ending, gold)
    if candidates:
        return _choose_result(ending, candidates, gold)
    spelt_out = _NUMBER_WORD.findall(ending)
    return spelt_out[-1] if spelt_out else None


def _is_only_a_result(statement: Statement) -> bool:
    text = statement.text
    bare = without_markup(text)
    if number_values(bare):
        return True
    has_a_remark = regex.search(r"[\d%] \(", bare)  # As in "0.75 (75%)".
    is_exclaimed = regex.fullmatch(r"\d+!", bare) and not statement.enclosed and bare == text
    return bool(bare) and is_formula(bare) and not (has_a_remark or is_exclaimed)


def _opens_statement(before: str) -> bool:
    """Return whether a result opens its statement, given the text before it."""
    hedges = r"\b(?:about|approximately|exactly|therefore|thus|then|that|simply|just)\b"
    return not regex.search(r"\p{L}{2}", regex.sub(hedges, "", before))


def _choose_result(text: str, candidates: list[_Candidate], gold: str) -> str:
    """Choose the last sentence's result that is in bold, follows an equals sign, or comes last."""
    last_start = candidates[-1].start
    ends = [end.end() for end in _SENTENCE_END.finditer(text, 0, last_start)]
    sentence_start = ends[-1] if ends else 0
    in_sentence = [
        candidate for candidate in reversed(candidates) if candidate.start >= sentence_start
    ]
    for start, result in in_sentence:
        if _is_in_bold(text, start):
            return result
    for start, result in in_sentence:
        # In "3 * 30 = 90 miles in 30 days", what follows the result only qualifies it.
        ends_calculation = _AFTER_CALCULATION.match(text, start)
        if ends_calculation and not _CONCLUSION.search(text, start, last_start):
            return result
    for _, result in in_sentence:
        # In "there are 21 terms in $(x+y)^{20}$", the formula is not the number that was asked for.
        has_variables = regex.search(r"(?<![\\a-zA-Z])[a-zA-Z](?![a-zA-Z])", _right_side(result))
        if not (has_variables and number_values(gold)):
            return result
    return candidates[-1].text


def _is_in_bold(text: str, position: int) -> bool:
    """Return whether a position is in bold. A heading, such as "**Step 2:**", does not count."""
    line_start = text.rfind("\n", 0, position) + 1
    is_heading = regex.match(r"[^*\n]*(?::\*\*|\*\*:)", text, pos=position)
    return text.count("**", line_start, position) % 2 == 1 and not is_heading


def _candidates(text: str, gold: str) -> list[_Candidate]:
    """Return each number or formula that could be the result, with its position.

    Those that are joined by "and" or "or" are one result, so a guess at two numbers is not right.
    """
    wants_number = bool(number_values(gold))
    wants_list = not wants_number and "," in gold
    pattern = _NUMBERS if wants_number else _FORMULAS
    candidates: list[_Candidate] = []
    previous_end = 0
    for match in pattern.finditer(text):
        result = _as_result(match, wants_number)
        if not result or _DENIED.match(text, match.start()):
            continue
        between = text[previous_end : match.start()]
        is_joined = _CONJUNCTION.fullmatch(between) or (wants_list and _COMMA.fullmatch(between))
        if candidates and is_joined:
            earlier = candidates.pop()
            candidates.append(_Candidate(earlier.start, f"{earlier.text}, {result}"))
        else:
            candidates.append(_Candidate(match.start(), result))
        previous_end = match.start() + len(match[0].rstrip(", "))
    return candidates


def _as_result(match: regex.Match[str], wants_number: bool) -> str | None:
    """Return the match as a result, unless it is an unworked calculation, as in the question."""
    if match["formula"] is not None:
        formula = _ENVIRONMENT.sub("", match["formula"]).strip().rstrip(" \n.,")
        if not wants_number:
            return formula
        if not regex.search(r"\d", formula) or _CALCULATION.fullmatch(formula):
            return None
        return formula

    if wants_number:
        follows_operator = _AFTER_OPERATOR.match(match.string, match.start())
        precedes_operator = _BEFORE_OPERATOR.match(match.string, match.end())
        if follows_operator or precedes_operator:
            return None
        return regex.sub(r"(?<=\d) ?x ?(?=10\^)", r" \\times ", match[0]).replace("\u2013", "-")

    formula = match[0].strip(" ,:*")
    return formula if regex.search(r"[\d\\=^+/]", formula) else None


def _are_equal(gold: str, result: str) -> bool:
    if squeezed(gold) == squeezed(result):
        return True
    if digits_and_base(gold) and digits_and_base(result):  # math-verify ignores the base.
        return digits_and_base(gold) == digits_and_base(result)
    gold_values = number_values(gold)
    if gold_values and not regex.search(r", |\b(?:and|or)\b", result):
        result = _right_side(result)
    is_list = not gold_values and "," in gold
    if is_list and result.count(",") == gold.count(", "):  # 240,120 is then two numbers.
        result = regex.sub(r"(?<=\d),(?=\d)", ", ", result)
    result_values = [] if is_list else number_values(result)
    if gold_values and result_values:
        return are_same_number(gold_values, result_values)
    if not gold_values and gold.endswith("%"):  # The sign may be left out, as after a plain number.
        without_signs = [regex.sub(r"\\?%$", "", latex) for latex in (gold, result)]
        if _are_equal(*without_signs):
            return True
    return math_process.are_equal(
        for_math_verify(gold, gold_values), for_math_verify(result, result_values)
    )


def _right_side(equation: str) -> str:
    return regex.split(r"(?<![<>!])=", equation)[-1]
