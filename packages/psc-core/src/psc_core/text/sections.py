"""Sections: which stretches of a response are reasoning, and which are the answer."""

import re
from typing import NamedTuple

from psc_core.contracts.errors import PscError


class Markers(NamedTuple):
    """What opens and closes a model's reasoning."""

    open: str = "<think>"
    close: str = "</think>"

    @classmethod
    def parse(cls, text: str) -> "Markers":
        parts = text.split("...")
        if len(parts) != 2 or not all(parts) or parts[0] == parts[1]:
            raise PscError(f"Cannot read --markers {text}: write it like '<think>...</think>'.")
        return cls(*parts)


class Section(NamedTuple):
    name: str
    start: int
    end: int


def find_sections(text: str, start: int, markers: Markers) -> list[Section]:
    """Those of the response, which is `text[start:]`. The markers lie between them.

    Inside a line of the answer, a marker is only mentioned, and stays text.
    """
    name = "reasoning" if text[:start].rstrip().endswith(markers.open) else "answer"
    sections: list[Section] = []
    either = re.compile("|".join(map(re.escape, sorted(markers, key=len, reverse=True))))
    for marker in either.finditer(text, start):
        before = text[start : marker.start()].rpartition("\n")[2]
        opens, alone = marker[0] == markers.open, not before.strip()
        if name == "answer" and not opens and not sections:
            # A transcript may lack the opening marker, which its template had written.
            if not (alone or re.match(r"[ \t\r]*(\n|\Z)", text[marker.end() :])):
                continue
            name = "reasoning"
        elif (name == "answer" or opens) and not alone:
            continue
        sections.append(Section(name, start, marker.start()))
        name, start = "reasoning" if opens else "answer", marker.end()
    return [*sections, Section(name, start, len(text))]
