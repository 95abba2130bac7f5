"""Refuses a regular expression that would fill the memory before any time limit applies.

Compiling spells each repeat out as often as it must match, so repeats within repeats multiply.
"""

from math import prod

import regex

from psc_core import PscError

ESCAPE_OR_CLASS = regex.compile(r"\\.|\[\^?\]?(?:\\.|[^]])*\]")
_COUNT = r"\{(?P<count>[\d\s]*\d)\s*(?:,[\d\s]*)?\}"
_FLAGS = regex.compile(r"\(\?[a-zA-Z01-]*\)")
_PIECE = regex.compile(rf"{_COUNT}|\S")
_REPEAT_OF_ANY_GROUP = regex.compile(rf"{_COUNT}|(?<=[)\s])\+")
_HIDES_BRACKETS = regex.compile(r"\(\?#|\(\?[\w-]*(?:x|V1)|\[:")
"""In comments and in classes within classes, a bracket may mean nothing."""
_MOST_ITEMS = 100_000


def require_modest_repeats(source: str) -> None:
    if _HIDES_BRACKETS.search(source):
        size = prod(map(_copies, _REPEAT_OF_ANY_GROUP.finditer(source)))
    else:
        size = _spelt_out_size(_FLAGS.sub("", ESCAPE_OR_CLASS.sub("_", source)))
    if size > _MOST_ITEMS:
        raise PscError(
            f"In matches:{source:.80}, the repeats multiply to more than {_MOST_ITEMS:,}. Use "
            "smaller counts, or * in their place."
        )


def _spelt_out_size(operators: str) -> int:
    open_groups = [0]
    """The size so far of the whole pattern, and of each group that is open."""
    repeated = 0
    for piece in _PIECE.finditer(operators):
        if piece[0] == "(":
            open_groups.append(0)
        elif piece[0] == ")" and len(open_groups) > 1:
            repeated = open_groups.pop()
            open_groups[-1] += repeated
        elif piece[0] == "+" or piece["count"]:
            open_groups[-1] += repeated * (_copies(piece) - 1)
        else:
            repeated = 1
            open_groups[-1] += 1
        if open_groups[-1] > _MOST_ITEMS:
            break
    return sum(open_groups)


def _copies(repeat: regex.Match[str]) -> int:
    """One copy for each match that a repeat needs, and one for any more."""
    digits = "".join((repeat["count"] or "1").split()).lstrip("0")
    return int(digits[:10] or 0) + 1
