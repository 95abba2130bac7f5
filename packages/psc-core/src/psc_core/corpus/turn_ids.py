"""The ids of a conversation's turns, such as `chat~t2` for the third of the row `chat`."""

import re

TURN_SUFFIX = r"~t(\d+)$"
"""How the id of a turn ends, as a pattern for Python and for SQL. Its group is the turn."""


def turn_id(conversation: str, turn: int) -> str:
    return f"{conversation}~t{turn}"


def conversation_of(document: str) -> str:
    """Return the id of the corpus's row that a document is from."""
    return re.sub(TURN_SUFFIX, "", document)


def turn_of(document: str) -> int | None:
    """Return the turn that a document's id names, or None if it is its row's only document."""
    suffix = re.search(TURN_SUFFIX, document)
    return int(suffix[1]) if suffix else None
