"""Brings the mathematics in a text into the LaTeX that the grader and math-verify read."""

import unicodedata
from decimal import Decimal

import regex

from psc_maps.outcomes.grading.numbers import SCALE
from psc_maps.outcomes.grading.statements import without_markup

FUNCTION = r"(?:sqrt|pi|sin|cos|tan|cot|sec|csc|log|ln|exp|inf|infinity)"
_UNIT_AS_TEXT = regex.compile(
    r"(?<=[\d})]|\\pi|\\circ|\\Omega|\d[a-zA-Z]{2,3}|(?<![\\a-zA-Z])[a-zA-Z])"
    r"(?:(?:\\[,; ]|[ ~/]|\\cdot){0,4}\\(?:text|mbox|mathrm) ?\{"
    rf"(?![^{{}}]*(?:\b(?:or|and|not|per ?cent)\b|{SCALE})| ?[ei]\}})"
    r"(?:[\p{L} ./-]{1,40}(?:\^[23])?| ?\([\w ]{1,40}\))\}(?:\^(?:\d|\{-?\d\}))?){1,4}"
    r"(?= *(?:[}$,.\n]|\\[)\]]|\Z))"
)
"""A unit in LaTeX. Once its markup is gone, the N of 12 N could be a variable."""
_PLAIN_UNIT = regex.compile(
    rf"(?<=[\d}})]|\\pi) +(?!{FUNCTION}\b)(?:m|[ckm]m|kg|ft|in|(?:square |cubic )?[a-z]{{3,}})"
    r"(?:\^\{?[23]\}?)?$"
)
_REPEATING_DECIMAL = regex.compile(r"(\d*)\.(\d{0,20})\\(?:overline|bar)\{(\d{1,20})\}")
_SIGNS = {
    "\u03c0": r"\pi ",
    "\u00d7": r"\times ",
    "\u221e": r"\infty ",
    "\u2248": r"\approx ",
    "\u2264": r"\le ",
    "\u2265": r"\ge ",
    "\u222a": r"\cup ",
    "\u00b1": r"\pm ",
    "\u00b0": r"^\circ ",
}


def as_latex(text: str) -> str:
    """Return a text with its mathematical signs in LaTeX, and without units that are marked so."""
    text = regex.sub(r"<<[^<>\n]*>>", "", text)  # GSM8K's calls of a calculator.
    text = regex.sub(r"(?<=\\\\)\[[\d.]+(?:pt|ex|em|mm)\]", "", text)  # A gap between rows.
    text = regex.sub(r"(?<=\d)\^\{?\\(?:text|mathrm)\{(?:st|nd|rd|th)\}\}?", "th", text)
    text = text.replace(r"\degree", r"^\circ").replace(r"\varnothing", r"\emptyset")
    text = regex.sub(r"(?<=\d) ?per ?cent\b", "%", text)
    text = _REPEATING_DECIMAL.sub(_as_fraction, text)
    text = _UNIT_AS_TEXT.sub("", text)
    text = regex.sub(r"(?<!(?:\d|plus or) )\b(?:minus|negative) (?=\d)", "-", text)
    text = regex.sub(r"\u221a(\d+|\([^()]*\))", r"\\sqrt{\1}", text)
    text = regex.sub(
        r"[\u207b\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+",
        lambda power: "^{" + unicodedata.normalize("NFKC", power[0]).replace("\u2212", "-") + "}",
        text,
    )
    text = regex.sub(
        r"[\u00bc-\u00be\u2150-\u215e]",
        lambda sign: (
            r"\frac{" + unicodedata.normalize("NFKC", sign[0]).replace("\u2044", "}{") + "}"
        ),
        text,
    )
    return text.translate(str.maketrans(_SIGNS))


def _as_fraction(decimal: regex.Match[str]) -> str:
    whole, fixed, period = decimal.groups()
    numerator = int(whole + fixed + period) - int(whole + fixed or "0")
    denominator = "9" * len(period) + "0" * len(fixed)
    return rf"\frac{{{numerator}}}{{{denominator}}}"


def squeezed(latex: str) -> str:
    """Return LaTeX without markup, and without spaces except between digits."""
    return regex.sub(r"(?<!\d)\s+|\s+(?!\d)", "", without_markup(latex))


def for_math_verify(latex: str, values: list[Decimal]) -> str:
    """Return a result as math-verify can parse it, given its `number_values`."""
    if len(values) == 1:
        return f"{values[0]:f}"
    latex = _PLAIN_UNIT.sub("", latex)
    # These commas part thousands, and not the items of a list.
    latex = regex.sub(r"(?<=\d)\{,\}(?=\d{3})|(?<=(?<!\\)\{-?[\d,]+),(?=\d{3}[\d,]*\})", "", latex)
    latex = regex.sub(r"(?<![\\a-zA-Z])(sqrt|pi|sin|cos|tan|log|ln)(?![a-zA-Z])", r"\\\1", latex)
    latex = regex.sub(r"(?<=\d) (\d+)/(\d+)", r"\\frac{\1}{\2}", latex)  # As in "2 1/2".
    return regex.sub(r"(?<!\\)\$", "", latex).replace("**", "^")
