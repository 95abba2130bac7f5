"""Where paragraphs start and end in text."""

import re

BREAK = re.compile(r"\n[^\S\n]*\n")
"""A blank line: it may hold spaces, or the carriage return of a Windows line end."""


def paragraph_spans(text: str, start: int = 0) -> list[tuple[int, int]]:
    """The character range of each paragraph from `start` on, without surrounding white space."""
    spans = []
    for end in [*(match.start() for match in BREAK.finditer(text, start)), len(text)]:
        piece = text[start:end]
        if piece.strip():
            spans.append((end - len(piece.lstrip()), start + len(piece.rstrip())))
        start = end
    return spans


def first_paragraph(text: str) -> str:
    return BREAK.split(text.strip(), maxsplit=1)[0].strip()
