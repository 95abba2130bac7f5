"""How the report spells a scan's scores and labels."""

from typing import Any

from psc_eval.report.excerpts import LABEL_LENGTH, one_line
from psc_eval.report.wording import number


def score_text(score: float) -> str:
    """Format a score. One that is next to 0 has no sign."""
    return number(round(score, 3) or 0.0)


def label_text(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return one_line(f"{value:g}" if isinstance(value, float) else str(value), LABEL_LENGTH)
