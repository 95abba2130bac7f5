"""Numbers as people write them, with separators, currencies, percentages and units."""

import math
from decimal import Decimal

import regex

from psc_maps.outcomes.grading.statements import without_markup

_SEPARATOR = r"(?:,\\!\s?|\{,\}|\\,|[,\u00a0\u2009\u202f ])"
DIGITS = (
    rf"(?:[1-9]\d{{0,2}}(?:{_SEPARATOR}\d{{3}}(?!\d))+(?:\.\d+)?"
    r"|[1-9]\d?(?:,\d\d)+,\d{3}(?!\d)(?:\.\d+)?"  # As in India: 1,00,000.
    r"|[1-9]\d{0,2}(?:\.\d{3})+,\d{1,2}(?!\d)"  # As in Germany: 1.000,50.
    r"|(?<!\d,)\d+,\d{1,2}(?!\d|,\d)"
    r"|\d+(?:\.\d+)?(?:[eE][-+]?\d{1,3}(?!\d))?"
    r"|(?<![\w.])\.\d+)"
)
"""A number without its sign: with thousands' separators, with a decimal comma, or plain."""
SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12, "\u4e07": 4, "\u4ebf": 8}
SCALE = "|".join(SCALES)
_UNIT = (
    r"(?!(?:pi|or|and|sqrt|sin|cos|tan|log|ln)\b)"
    r"(?:(?<=[\s/~,;])(?:(?:[kmM]?(?:Hz|Pa|eV|[JLNVW])|[Kmgsh])\b|[a-z]{2,})"
    r"|[a-z]{4,}|[ckm]m|[km]g|ml|ft|st|nd|rd|th|\p{Han}+)"
)
"""A word after a number. Without a space, a few letters are variables, as in 2xy."""
_QUANTITY = regex.compile(
    rf"""(?P<sign>[-+]?)\s?(?:\\?\p{{Sc}}\s?)?(?P<sign_after>-?)(?P<digits>{DIGITS})
    \s*(?P<scale>{SCALE})?
    (?P<percent>\\?%|per\ ?cent)?
    (?:\s?\p{{Sc}})?
    (?:(?:\s|\\[,;\ ]|~)*{_UNIT}(?:(?:\ +|/){_UNIT}){{0,2}}(?:\^\{{?[23]\}}?)?)?""",
    regex.X,
)
_UP_TO_NINETEEN = """zero one two three four five six seven eight nine ten eleven twelve thirteen
fourteen fifteen sixteen seventeen eighteen nineteen""".split()  # noqa: SIM905
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_WORD_VALUES = {word: value for value, word in enumerate(_UP_TO_NINETEEN)} | {
    word: 10 * tens for tens, word in enumerate(_TENS, 2)
}
_BELOW_100 = (
    rf"(?:(?:{'|'.join(_TENS)})(?:[- ](?:{'|'.join(_UP_TO_NINETEEN[1:10])})\b)?"
    rf"|(?:{'|'.join(_UP_TO_NINETEEN)})\b)"
)
_BELOW_1000 = rf"{_BELOW_100}(?: hundred(?:(?: and)? {_BELOW_100})?)?"
IN_WORDS = rf"{_BELOW_1000}(?: thousand(?:(?: and)? {_BELOW_1000})?)?"
"""A number below a million, spelt out in English."""
_IN_A_BASE = regex.compile(r"\(?(?P<digits>-?[\dA-F.]+)\)?_\{?\(?(?P<base>\d+|[a-z]{3,})\)?\}?")


def number_values(text: str) -> list[Decimal]:
    """Return the values of a text that is one number, or else none.

    50% is 0.5 or 50, and 4 million is 4000000 or 4, since a question may ask for either.
    """
    text = without_markup(text)
    if regex.fullmatch(IN_WORDS, text.lower()):
        return [Decimal(_value_of_words(text.lower()))]
    quantity = _QUANTITY.fullmatch(text)
    if not quantity:
        return []
    digits = quantity["digits"]
    if regex.search(r",\d{1,2}$", digits):
        digits = digits.replace(".", "").replace(",", ".")
    value = Decimal(regex.sub(_SEPARATOR, "", digits))
    if "-" in (quantity["sign"], quantity["sign_after"]):
        value = value.copy_negate()
    if quantity["scale"]:
        return [value.scaleb(SCALES[quantity["scale"]]), value]
    return [value.scaleb(-2), value] if quantity["percent"] else [value]


def _value_of_words(text: str) -> int:
    thousands = 0
    rest = 0
    for word in regex.split(r" and |[- ]", text):
        if word == "thousand":
            thousands = rest
            rest = 0
        elif word == "hundred":
            rest *= 100
        else:
            rest += _WORD_VALUES[word]
    return 1000 * thousands + rest


def digits_and_base(text: str) -> tuple[str, str] | None:
    """Return the two parts of a numeral such as 52_8, or None for any other text."""
    numeral = _IN_A_BASE.fullmatch(without_markup(text))
    if not numeral:
        return None
    base = numeral["base"]
    return numeral["digits"], str(_WORD_VALUES.get(base, base))


def are_same_number(gold: list[Decimal], answer: list[Decimal]) -> bool:
    """Compare two lists of `number_values`. A second value counts only beside a plain number."""
    if len(gold) == len(answer):
        return _are_close(gold[0], answer[0])
    return any(_are_close(expected, given) for expected in gold for given in answer)


def _are_close(expected: Decimal, given: Decimal) -> bool:
    """Decimals may differ from the seventh place on, as in math-verify, unless they are tiny."""
    if expected == given:
        return True
    return abs(expected - given) < Decimal("5e-7") and math.isclose(expected, given, rel_tol=1e-5)
