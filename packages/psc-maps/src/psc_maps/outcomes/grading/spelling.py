"""Gives a number or a formula the one spelling that it shares with all that equal it."""

from collections.abc import Iterable
from decimal import Context, Decimal, Inexact, localcontext
from fractions import Fraction
from functools import lru_cache

import regex

from psc_maps.outcomes.grading import math_process, mathematics, words
from psc_maps.outcomes.grading.gold import DATE_TIME_OR_SCORE
from psc_maps.outcomes.grading.latex import for_math_verify, squeezed
from psc_maps.outcomes.grading.numbers import SCALES, digits_and_base, number_values
from psc_maps.outcomes.grading.statements import without_markup

_MOST_DIGITS = 60
"""A fraction with more decimal digits than this stays a fraction."""
_TERM = r"\d{1,100}(?:\.\d{1,100})?"
_FRACTION = regex.compile(
    r"(?P<sign>-?) ?(?:"
    rf"(?:(?P<whole>\d{{1,100}}) )?(?P<above>{_TERM}) ?/ ?(?P<below>{_TERM})"
    r"|(?P<whole>\d{1,100})? ?\\[dt]?frac ?"
    rf"(?:\{{(?P<above>-?{_TERM})\}}|(?P<above>\d))(?:\{{(?P<below>{_TERM})\}}|(?P<below>\d)))"
)
_VARIABLE = regex.compile(r"(?<![\\a-zA-Z])[a-zA-Z](?![a-zA-Z])")
_COORDINATE = regex.compile(r"(?<![\\a-zA-Z])[xyz](?![a-zA-Z]| ?\d)")


@lru_cache(maxsize=65536)
def spell_mathematics(result: str) -> str:
    """Return the spelling of a result in LaTeX. Only a formula goes to math-verify.

    Nothing is rounded, and 50% is neither 0.5 nor 50, since both would then be one answer.
    """
    result = _value_of(without_markup(result))
    plain = _spell_plain(result)
    if plain is not None:
        return plain
    if len(set(mathematics.ASSIGNED.findall(result))) > 1:
        return _spell_system(result)
    items = [_spell_plain(_value_of(item)) for item in regex.split(r", |,? (?:and|or) ", result)]
    if None not in items:
        return _spell_set(map(str, items))
    percentage = regex.fullmatch(r"(.+?)\s*\\?%", result)
    if percentage:
        return f"{spell_mathematics(percentage[1])}%"

    try:
        members = math_process.simplest_form(for_math_verify(result, []))
    except math_process.UndecidedError:
        members = None
    if not members:
        return squeezed(result)
    return _spell_set(_spell_plain(member) or member for member in members)


def _spell_system(result: str) -> str:
    """Spell the values of several variables, each of which keeps its name."""
    _, *parts = mathematics.ASSIGNED.split(result)
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return _spell_set(f"{name} = {spell_mathematics(value.strip(' ,'))}" for name, value in pairs)


def _value_of(result: str) -> str:
    r"""Return the value that a result states: 3 for `x = 3`, and 1/3 for `1/3 \approx 0.33`."""
    forms = [_without_left_side(form).strip() for form in result.split(r"\approx")[-2:]]
    is_exact = len(forms) == 2 and regex.search(r"\d", forms[0]) and not _VARIABLE.search(forms[0])
    return forms[0] if is_exact else forms[-1]


def _without_left_side(result: str) -> str:
    """Return the right side of an equation, unless the equation is a curve's, or one of several."""
    sides = regex.split(r"(?<![<>!])=", result)
    is_curve = len(sides) == 2 and len(set(_COORDINATE.findall(sides[0]))) > 1
    is_one_of_several = len(sides) > 2 and regex.search(r",(?!\d{3})|\b(?:and|or)\b", result)
    if is_curve or is_one_of_several:
        return result
    is_assignment = regex.fullmatch(r"\s*(?:[a-zA-Z]|\\[a-z]+)(?:\([a-z]\))?\s*", sides[0])
    if is_assignment or not _VARIABLE.search(sides[-1]):
        return sides[-1]
    return result


def _spell_plain(text: str) -> str | None:
    """Return the spelling of one number, date or time, and None for any other text."""
    values = number_values(text)
    if len(values) == 1:
        return _spell_decimal(values[0])
    if values:
        scaled, written = values
        exponent = scaled.adjusted() - written.adjusted()
        scale = next((f" {name}" for name in SCALES if SCALES[name] == exponent), "%")
        return _spell_decimal(written) + scale
    fraction = _FRACTION.fullmatch(text)
    if fraction and Fraction(fraction["below"]):
        value = Fraction(fraction["above"]) / Fraction(fraction["below"])
        value += int(fraction["whole"] or 0)
        return _spell_fraction(-value if fraction["sign"] else value)
    numeral = digits_and_base(text)
    if numeral:
        return "_".join(numeral)
    return words.phrase_spelling(text) if DATE_TIME_OR_SCORE.fullmatch(text) else None


def _spell_decimal(value: Decimal) -> str:
    if not value:
        return "0"
    digits = f"{value:f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _spell_fraction(value: Fraction) -> str:
    if value.denominator == 1:
        return str(value)
    with localcontext(Context(prec=_MOST_DIGITS, traps=[Inexact])):
        try:
            return _spell_decimal(Decimal(value.numerator) / value.denominator)
        except Inexact:
            return str(value)


def _spell_set(members: Iterable[str]) -> str:
    return ", ".join(sorted(set(members)))
