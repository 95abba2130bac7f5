"""Whether a single letter with a full stop ends a sentence, or is an initial or an abbreviation."""

import regex

_OPENING_WORDS = frozenset(
    """a about according actually add adding after again ah all also alright alternatively although
    an and another answer any apply applying are as assume assuming at based because before both but
    by calculate call can check checking choose clearly combine combining compare compute
    consequently consider convert correct count define determine did divide dividing do does done
    draw each either evaluate every expand expanding express factor factoring finally find first for
    from further furthermore given good got great hence here hmm hold how however i if in indeed
    instead is it its just let likewise look maybe meanwhile moreover multiply multiplying next no
    nobody note nothing notice now observe oh ok okay on once one option or otherwise our perfect
    perhaps plug plugging point prove rearranging recall remember rewrite second set setting she
    show similarly simplify simplifying since so solve solving squaring start step substitute
    substituting subtract subtracting suppose take taking thanks that the their then there therefore
    these they this those thus to try two use using verify wait we well what when where which while
    why with without write yes yet you""".split()  # noqa: SIM905
)
"""English words that often open a sentence, and are hardly ever a surname."""

_NAMES_A_LETTER = regex.compile(
    r"""(?r)(?: [=+*/^<>\u00d7\u00b7\u2212\u2264\u2265\u2208] | \S\ - | \b\d{1,3}
      | \b\p{Lu},?\ (?:and|or)
      | \b (?i: (?:answer|choice|option)s? (?:\ is|\ was|\ (?:\w+\ )?be|:) | equals? | call\ it
            | points? | lines? | angle | side | vertex | centre | center | circle | plane | triangle
            | set | matrix | vector | function | variable | constant | value | event | graph | node
            | option | choice | answer | plan | case | type | class | grade | group | team | box
            | vitamin | hepatitis | appendix | figure | table | section | part | war | letter
            | solve\ for | sum | area | radius | length | volume | number | integer ) )
    [ *_]+ \Z""",
    regex.VERBOSE,
)
"""The text before a letter that stands for a thing, and so for no name."""
_NAME = regex.compile(r"(?r)(?:\b\p{Lu}\p{L}*\.?|^|[.!?:])[ *_\"\u201c(]*\Z")
"""The text before an initial: a first name, another initial, or the start of a sentence."""
_NO_SURNAME = regex.compile(
    r"""\p{Lu}+\b | \p{L}{5,}ly, | \p{L}{3,} (?:[ts]ion|ity|[ae]nce|ment|ness|ture)s?\b
    | \p{L}+ \  (?:an?|the|both|it|this|[A-Z]{2,3}) \b  # It takes an object, as in `Drop a line`.
    """,
    regex.VERBOSE,
)
_MATHEMATICS = regex.compile(
    r"""[=<>] | \$0*\$ | (?<![\w.'\u2019-]) (?![aAI]\b) [A-Za-z] (?![\w.'\u2019-])
    | \b (?i: let | denote[sd]? | call(?:ed)? | suppose | maps? | intersects? | tangent | circle
            | triangle | segment | midpoint | parallel | perpendicular | equation | matrix | subset
            | (?: force | current | resistance | voltage | mass | speed | velocity | temperature
                | pressure | energy | total | sum | area | volume | radius | length | height | width
                | result | value | point | probability | constant | period | limit ) \ (?:is|was)
          ) \b""",
    regex.VERBOSE,
)
"""A sentence with a formula, a lone letter or one of these words is about symbols."""
_CREDIT = regex.compile(
    r"(?r)(?:(?:due|ccording) to|(?:proved|shown|work|paper|theorem) (?:by|of)) \Z"
)
_FORMULA = regex.compile(r"\$|\\[(\[a-z]|[(\d]*\p{L}(?:\(\w\)|_\w|\^\w)? ?[=+<>^]|\d+ ?[=+*/^]")
_WORD = regex.compile(r"[*_\"\u201c(]*(\p{L}+)(?=\P{L})")
"""A word that is known to be whole. While a model writes, `So` may yet become `Soto`."""
_ABBREVIATION = regex.compile(r"\p{L}{1,2}\.")
_BEFORE_A_NUMBER = "bcdfprsvS"
"""As in `p. 4` and `c. 1900`."""
_BEFORE_A_WORD = "pvz"
"""As in `p. ex.`"""


def opens_sentence(after: str) -> bool:
    """Whether a text starts with a capitalised word that opens sentences and is no name."""
    word = _WORD.match(after)
    if not word or not word[1][0].isupper():
        return False
    is_initial = len(word[1]) == 1 and after[word.end()] == "."
    return word[1].lower() in _OPENING_WORDS and not is_initial


def letter_ends_sentence(before: str, letter: str, after: str) -> bool:
    """Judges a letter with a stop by the text around it. `after` starts at the next word."""
    if opens_sentence(after) or _FORMULA.match(after):
        return True
    if after[0].isdigit():
        return letter not in _BEFORE_A_NUMBER
    word = _WORD.match(after)
    if not word:
        return False
    if letter.isupper():
        return word[1][0].isupper() and _is_symbol(before, after)
    if _NAMES_A_LETTER.search(before):
        return word[1][0].isupper() or letter not in _BEFORE_A_WORD
    if _ABBREVIATION.match(after) or regex.search(r"(?r)\b\p{L}\. \Z", before):
        return False  # The German `z. B.` and the French `p. ex.`
    if letter == "v" and _NAME.search(before):
        return False  # Roe v. Wade
    return word[1][0].isupper() or (len(word[1]) == 1 and word[1] != "a")


def _is_symbol(before: str, after: str) -> bool:
    """A capital before a capitalised word is an initial unless its context says otherwise."""
    if _NAMES_A_LETTER.search(before):
        return True
    if _NAME.search(before) or _ABBREVIATION.match(after):
        return False
    if _NO_SURNAME.match(after):
        return True
    sentence = before.rpartition(". ")[2]
    return bool(_MATHEMATICS.search(sentence)) and not _CREDIT.search(sentence)
