"""What the tables of earlier releases do not record, and how it is told from what they do."""


def was_graded(target: str) -> bool:
    """Return whether a forecast whose settings lack `graded` is of an outcome with gold answers."""
    return target.startswith("correct:")
