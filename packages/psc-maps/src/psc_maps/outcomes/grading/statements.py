"""Finds the places where a text states its final answer, as in a box or after "The answer is"."""

from dataclasses import dataclass

import regex

_MOST_MARKS = 20
_ANY_CONTINUATION = "0"
_LONGEST = 2000
"""No more than this many characters of a statement are read."""

_BOX = regex.compile(r"\\(?:boxed|fbox|framebox)\s*(?:\{|(?<=\s)(?P<bare>[^\s$]{1,40}))")
_BRACE = regex.compile(r"\\.|[{}]")
_BETWEEN_BOXES = regex.compile(
    r"(?:[\s$,;]|\\[][(),; ]|\\q?quad|(?:\\text\{\s*)?(?:and|or)(?:\s*\})?|\w\s*=)+"
)
_JOINER = regex.compile(r"(?<!\\)[,;]|and|or")
_OPENING_TAG = r"<answer>|<\|begin_of_box\|>"
_TAG = regex.compile(
    rf"(?:{_OPENING_TAG})\s*(?P<text>(?:(?!{_OPENING_TAG}).){{1,{_LONGEST}}}?)"
    r"(?:</answer>|<\|end_of_box\|>)",
    regex.S,
)
_HASHES = regex.compile(
    r"(?<!#)####[ \t]*(?P<text>[^\s#][^\n]{0,80}(?=\s*\Z)"
    r"|[-\p{Sc}]*\d[\d,./%]*(?=[ \t\r]*\n))"
)
"""GSM8K's mark. Before the last line only a number may follow it, or it is a Markdown heading."""
_PHRASE = regex.compile(
    r"""(?:
        \b(?:the|my|our|final|correct|right|best)\ (?:answer|choice|option)
            (?:\ (?:to|for)\ [^\n.:]{1,60}?)?\**\ (?:is|would\ be|should\ be|must\ be)\b
        | (?<!\b(?:incorrect|wrong|your|the)\ )(?:\b|_)answer[*"]*[ \t]*[:=]
        | \b(?:correct|right|best)\ (?:choice|option)\**[ \t]*:
        | ^[#*\ ]*(?:final\ )?answer[*\ \r]*$
        | \u7b54\u6848[\u662f\u4e3a:]  # Chinese for "the answer is".
    )
    (?![\s*]*(?:not|simple|complicated|clear|unclear|correct|right|wrong|based|that\ it)\b)
    (?:[\s:]|\*+(?=[\s:]))*""",
    regex.I | regex.M | regex.X,
)
_SUPPOSITION = regex.compile(
    r"(?<=\b(?:if|had|otherwise)\b[^.\n]{0,200}would be\W*)|(?<=would be\W*)[^.\n]{0,200}\bif\b",
    regex.I,
)
"""It matches after "the answer would be", in a sentence about a question that was not asked."""
_SENTENCE = regex.compile(
    r"(?:\$\$.*?\$\$|\\\[.*?\\\]"
    r"|(?!(?<!\b[A-Z]|\b(?:Mrs?|Ms|Dr|St|Mt|Jr|Sr|vs?))[.!?][*]*\s+\p{Lu})[^\n\u3002])*",
    regex.S,
)
_TEXT_COMMAND = regex.compile(r"\\(?:text(?:bf|it|rm)?|math(?:rm|bf|it)|mbox)\s*\{([^{}]*)\}")
_FULL_WIDTH = {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
_PLAIN_SIGNS = _FULL_WIDTH | {0xFF0C: ", ", 0x2212: "-"}


@dataclass(frozen=True)
class Statement:
    text: str
    enclosed: bool
    """Whether the mark shows where the answer ends, as a box does. Else the text is a sentence."""


def with_plain_signs(text: str) -> str:
    """Return the text with ASCII in place of full-width characters and the minus sign."""
    return text.translate(_PLAIN_SIGNS)


def without_markup(text: str) -> str:
    """Strip LaTeX's text commands and dollars, Markdown's bold and a full stop from an answer."""
    text = _TEXT_COMMAND.sub(r"\1", text)
    text = regex.sub(r"(?<!\\)\$|(?<!\\)\\[][()]|`|(?<!\w)\*\*|\*\*(?!\w)", "", text)
    return text.strip().rstrip(".\u3002").strip()


def statements(text: str) -> list[Statement]:
    """Return the marked answers of a text, from the last to the first."""
    placed = _boxes(text)
    for mark in _last_matches(_TAG, text) + _last_matches(_HASHES, text):
        if not _BOX.search(mark["text"]):
            placed.append((mark.start(), Statement(mark["text"].strip(), enclosed=True)))
    for mark in _last_matches(_PHRASE, text):
        sentence = _SENTENCE.match(text, mark.end(), mark.end() + _LONGEST)[0].strip()
        follows_an_answer = any(position < mark.start() for position, _ in placed)
        if follows_an_answer and _SUPPOSITION.match(text, mark.end()):
            continue
        if sentence and not (_BOX.search(sentence) or regex.search(_OPENING_TAG, sentence)):
            placed.append((mark.end(), Statement(sentence, enclosed=False)))
    placed.sort(key=lambda pair: pair[0], reverse=True)
    return [statement for _, statement in placed]


def marked_in_full(text: str) -> str:
    """Return, as a response, only those marked answers of a cut-off text that it did not cut."""
    unchanged = statements(text + _ANY_CONTINUATION)
    lines = [
        f"<answer>{statement.text}</answer>"
        if statement.enclosed
        else f"The answer is {statement.text}"
        for statement in reversed(statements(text))
        if statement in unchanged
    ]
    return "\n".join(lines)


def _last_matches(pattern: regex.Pattern[str], text: str) -> list[regex.Match[str]]:
    return list(pattern.finditer(text))[-_MOST_MARKS:]


def _boxes(text: str) -> list[tuple[int, Statement]]:
    """Return each box with its position. Boxes joined by a comma, "and" or "or" are one answer."""
    groups: list[tuple[int, list[str]]] = []
    previous_end = 0
    for box in _last_matches(_BOX, text):
        content = box["bare"] or _up_to_closing_brace(text, box.end())
        if not content.strip() or _BOX.search(content):
            continue
        between = text[previous_end : box.start()]
        if groups and _BETWEEN_BOXES.fullmatch(between) and _JOINER.search(between):
            groups[-1][1].append(content.strip())
        else:
            groups.append((box.start(), [content.strip()]))
        previous_end = box.end() if box["bare"] else box.end() + len(content) + 1
    return [
        (position, Statement(", ".join(dict.fromkeys(contents)), enclosed=True))
        for position, contents in groups
    ]


def _up_to_closing_brace(text: str, start: int) -> str:
    depth = 1
    for brace in _BRACE.finditer(text, start, start + _LONGEST):
        if brace[0] == "{":
            depth += 1
        elif brace[0] == "}":
            depth -= 1
        if depth == 0:
            return text[start : brace.start()]
    return ""
