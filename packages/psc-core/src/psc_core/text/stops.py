"""A line respelt for sentencex, whose rules know neither mathematics nor Markdown.

The copy is as long as the line. A stop that sentencex would miss becomes an exclamation mark, and
one that it would wrongly take becomes a comma. It still decides about quotations and brackets.
"""

from functools import lru_cache

import regex
from sentencex import get_sentence_boundaries

from psc_core.text.initials import letter_ends_sentence, opens_sentence

_BEFORE = 200
_AFTER = 40
"""How many characters around a stop are read."""

_LETTER = regex.compile(
    r"(?<![^\s(\[*=+/<>,\u00b0\u00d7\u00b7\u2212-]|\p{L}{2}-|\.-)(?<letter>[\p{Lu}\p{Ll}])"
    r"[*_]*+(?<stop>\.)(?=[*_]*+\h++(?<next>\S))"
)
_WORD_OR_ABBREVIATION = regex.compile(
    r"""\b (?: arc | art | cal | det | exp | fed | fig | hr | ill | may | me | min | miss | mm | no
             | ok | ore | reps? | sec | No | Ok | May | [Yy]um | (?![DM]R|MRS|ST|VS)[A-Z]{2,3} )
    (?<stop>\.) (?=\h++[*_]*+\p{Lu})""",
    regex.VERBOSE,
)
"""sentencex takes these for abbreviations, though a capital after them opens a sentence."""
_DOTTED = regex.compile(r"\b\p{L}\.\p{L}(?<stop>\.)(?=\h++(?<next>\S))")
_ELLIPSIS = regex.compile(r"(?<=\p{L})(?<stop>\u2026)(?=\h++\p{Lu})")
_NO_END = regex.compile(
    r"""
    # A factorial, where the formula or the sentence goes on.
      (?<= \d | [)}$] | (?<!\p{L})\p{L} | [\d)]\*{1,2} ) (?<stop>!{1,2})
      (?= \h++ (?: [("*]{0,2}\p{Ll} | \(\d | \d++! | \\[a-z]
                    | [-*\u2212\u2013]\s | [^\P{Sm}~] | \u00b7 ) )
    # The dots of a series.
    | (?<=[-,*\p{Sm}\u00b7][ ]?) (?<stop>\.{3,4}+) (?!\h++(?:\p{Lu}\p{Ll}|[AI][ ]))
    | (?<stop>\.\.\.) (?=\h++(?:[-*\p{Sm}\u00b7]\s|\(\p{Ll}))
    # A mark that is quoted.
    | (?<=[ ]['"]) (?<stop>[.!?]) (?=['"])
    # An abbreviation before its number.
    | \b (?: [Aa]pprox | [Ee]qn?s? | Thm | Prop | Lem | Cor | Def | Ch(?:ap)?
           | Sect | Vol | Ex | Figs )
      (?<stop>\.) (?=\h++[(\d$])
    # A time before its zone or its day, and a country before a name such as `First Army`.
    | \b (?i:[ap]\.m) (?<stop>\.)
      (?= \h++ (?: Eastern | Central | Mountain | Pacific | [A-Z]{1,3}T | UTC
                 | (?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day ) \b )
    | \b \p{Lu}\.\p{Lu} (?<stop>\.) (?=\h++(?:First|Second|Third)\b(?!,|[ ]\p{Ll}|[ ]I\b))
    # A double first name, and initials and abbreviations in Cyrillic.
    | \b \p{Lu}\.-\p{Lu} (?<stop>\.)
    | \b \p{Cyrillic} (?<stop>\.) (?=[ ]\p{Cyrillic}\.)
    | (?<= \b\p{Cyrillic}\.[ ]? ) \p{Cyrillic} (?<stop>\.)
    """,
    regex.VERBOSE,
)
_ENCLOSED = regex.compile(
    r"""(?<stop>[.!?\u2026]) (?<closers>(?:\[\d{1,3}\]|[*_~$)\]"\u201d\u2019]){1,8}+)
    (?= \h++ (?<next> [*_~("\u201c\u00bf\u00a1]{0,4} (?:[\p{Lu}\p{Lo}\d$]|[b-z][ ]) ) )""",
    regex.VERBOSE,
)
_BOLD = regex.compile(r"\*\*[^*]+\*\*")
_LIST_NUMBER = regex.compile(
    r"(?<=^|[:.!?;][*_]{0,2} )[*_]{0,2}(?:Step )?(?<number>\d{1,2})(?<stop>\.)[*_]{0,2} "
)
_LIST_LETTER = regex.compile(r"(?<=^|[ *])(?<letter>[a-hA-H])(?<stop>\.)[*_]{0,2} ")
_BRACKET_OR_STOP = regex.compile(r"[()\[\]{}<>]|[.!?](?=\s)|[\u3002\uff01\uff1f]")
_FORMULA_STOP = regex.compile(
    r"""(?r) (?: (?<!\.\s?|\\right|\\left)\. | (?<![=\s])\? )
    (?: [\s}] | \\[,;! ] | \\q?quad | \\\\ )*
    (?: ` | \$\$? | \\[)\]]
      | \\end\{\w+\*?\} (?:\s*(?:\$\$?|\\\]))? ) \Z""",
    regex.VERBOSE,
)


def respell_formula(formula: str) -> str:
    """A formula or code as a number between dollar signs, with its closing stop if it has one."""
    ending = ".$" if _FORMULA_STOP.search(formula[-_AFTER:]) else "$"
    return "$".ljust(len(formula) - len(ending), "0") + ending


def respell_stops(line: str) -> str:
    """A line whose formulas are respelt already, with its stops as a reader takes them."""
    line = _BOLD.sub(_with_chinese_stop_outside, line)
    if regex.match(r'[^"]*+(?<=\d)"', line):  # Inches, which open no quotation.
        line = regex.sub(r'(?<=\d)"', "0", line)
    characters = list(line)
    labels = _inline_labels(line)
    for stop in _missed_stops(line):
        characters[stop] = "!"
    for enclosed in _ENCLOSED.finditer(line):
        if enclosed.start() not in labels and _ends_inside(line, enclosed):
            characters[enclosed.start() : enclosed.end()] = enclosed["closers"] + "!"
    for stop in labels:
        characters[stop] = ","
    for no_end in _NO_END.finditer(line):
        characters[no_end.start("stop") : no_end.end("stop")] = "," * len(no_end["stop"])
    return _with_only_brackets_around_stops("".join(characters))


def _with_only_brackets_around_stops(line: str) -> str:
    """Respell every bracket but those around a stop, which keep it from ending a sentence.

    sentencex would take `a < b` for an opening bracket, and `(x + y)` for the item `y)` of a list.
    """
    characters = list(line)
    openings: list[int] = []
    last_stop = -1
    for mark in _BRACKET_OR_STOP.finditer(line):
        place = mark.start()
        if mark[0] in "<>":
            characters[place] = "="
        elif mark[0] in "([{":
            characters[place] = "#"
            openings.append(place)
        elif mark[0] in ")]}":
            characters[place] = "0"
            opening = openings.pop() if openings else len(line)
            if opening < last_stop:
                characters[opening], characters[place] = "(", ")"
        else:
            last_stop = place
    return "".join(characters)


def _with_chinese_stop_outside(bold: regex.Match[str]) -> str:
    return regex.sub(r"([\u3002\uff01\uff1f])\*\*", r"**\1", bold[0])


def _missed_stops(line: str) -> list[int]:
    """The places of the stops that end a sentence after what may be an abbreviation."""
    ends = [*_WORD_OR_ABBREVIATION.finditer(line), *_ELLIPSIS.finditer(line)]
    for dotted in _DOTTED.finditer(line):
        if opens_sentence(_after(line, dotted)) and dotted[0] not in ("s.t.", "P.S.", "N.B."):
            ends.append(dotted)
    for letter in _LETTER.finditer(line):
        is_enclosed = not line[letter.end()].isspace()
        if not is_enclosed and _letter_ends(line, letter):
            ends.append(letter)
    return [end.start("stop") for end in ends]


def _letter_ends(line: str, letter: regex.Match[str]) -> bool:
    return letter_ends_sentence(_before(line, letter), letter["letter"], _after(line, letter))


def _ends_inside(line: str, enclosed: regex.Match[str]) -> bool:
    """Whether a stop before closing bold, italics, a formula's end or a bracket ends a sentence."""
    stop = enclosed["stop"]
    closers = enclosed["closers"]
    before = _before(line, enclosed)
    if not closers.strip('"\u201d\u2019'):
        return False  # sentencex knows quotations.
    if closers[0] == "$":
        return stop == "."
    if closers[0] in ")]":
        if before.count("(") + before.count("[") <= before.count(")") + before.count("]"):
            return False  # The number of an item, as in `2.)`
        is_sentence = regex.search(r"(?r)(?:^|[.!?] )[*_]*[(\[][^(\[]*\Z", before)
        return bool(is_sentence) or opens_sentence(_after(line, enclosed))
    if stop != ".":
        return True
    letter = _LETTER.match(line, max(0, enclosed.start() - 1))
    if letter:
        return _letter_ends(line, letter)
    if regex.search(r"(?r)\*Step \d+\Z", before):
        return False
    word = regex.search(r"(?r)[\p{L}.]*\Z", before)
    if word and _is_abbreviation(word[0]):
        return opens_sentence(_after(line, enclosed))
    return True


@lru_cache(maxsize=4096)
def _is_abbreviation(word: str) -> bool:
    if len(word) < 2 or _WORD_OR_ABBREVIATION.match(f"{word}. A"):
        return False
    return len(get_sentence_boundaries("en", f"Ask the {word}. Smith is there.")) == 1


def _inline_labels(line: str) -> set[int]:
    """The stops after the numbers or letters of a list that runs on in one line."""
    numbers = [(int(label["number"]), label.start("stop")) for label in _LIST_NUMBER.finditer(line)]
    letters = []
    for label in _LIST_LETTER.finditer(line):
        rank = "abcdefgh".index(label["letter"].lower()) + 1
        just_before = line[max(0, label.start() - 4) : label.start()].rstrip(" *")
        may_open_list = not just_before or just_before.endswith((":", "?"))
        if rank > 1 or may_open_list:
            letters.append((rank, label.start("stop")))
    return _counting_from_one(numbers) | _counting_from_one(letters)


def _counting_from_one(labels: list[tuple[int, int]]) -> set[int]:
    """The places of the labels that count 1, 2 and so on. A 1 that stands alone is no label."""
    places: set[int] = set()
    previous_rank = 0
    previous_place = 0
    for rank, place in labels:
        if rank > 1:
            if rank != previous_rank + 1:
                continue
            places |= {previous_place, place}
        previous_rank = rank
        previous_place = place
    return places


def _before(line: str, match: regex.Match[str]) -> str:
    return line[max(0, match.start() - _BEFORE) : match.start()]


def _after(line: str, match: regex.Match[str]) -> str:
    return line[match.start("next") : match.start("next") + _AFTER]
