"""Chooses the rollouts whose text goes into the page."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from psc_eval.database.queries import fetch
from psc_eval.findings.run_results import RunResults

_OF_DOCUMENTS = "run = $run AND document IN (SELECT unnest($documents))"
_LEAST_SIZE = 30
"""What a rollout counts as, in characters, beside its text."""
_TALLIES = f"""
    SELECT example, condition, outcome, count(*) AS count, count(text) AS texts FROM _rollouts
    WHERE {_OF_DOCUMENTS} GROUP BY ALL ORDER BY count DESC, outcome"""
# Each outcome of a condition takes its turn, the commonest first, and so does each condition.
_SAMPLE = f"""
    WITH distinct_texts AS (
        SELECT example, condition, outcome, inserted, text, finished, count(*) AS times,
            min(sample) AS sample
        FROM _rollouts WHERE {_OF_DOCUMENTS} AND text IS NOT NULL GROUP BY ALL
    ), within_outcome AS (
        SELECT *, row_number() OVER (same_outcome ORDER BY times DESC, sample) AS turn,
            sum(times) OVER same_outcome AS of_outcome
        FROM distinct_texts WINDOW same_outcome AS (PARTITION BY example, condition, outcome)
    ), within_condition AS (
        SELECT *, row_number() OVER (
            PARTITION BY example, condition ORDER BY turn, of_outcome DESC, sample
        ) AS place
        FROM within_outcome
    )
    SELECT example, condition, outcome, inserted, text, finished, times FROM within_condition
    QUALIFY place = 1 OR $characters >= sum(least(length(text), $length) + {_LEAST_SIZE}) OVER (
        PARTITION BY example ORDER BY place, condition DESC
    )
    ORDER BY place, condition DESC"""


@dataclass(frozen=True)
class Tally:
    """How many of a boundary's rollouts of one condition had one outcome."""

    condition: str
    outcome: str
    count: int
    texts: int
    """Those whose text is recorded. Imported ones may have none."""


@dataclass(frozen=True)
class ShownRollout:
    """A rollout whose text goes into the page."""

    condition: str
    outcome: str
    inserted: str | None
    text: str
    finished: bool | None
    times: int
    """How many rollouts are the same in all of this."""


class RolloutSample:
    """By example, the tallies of all rollouts, and the texts of some."""

    def __init__(
        self, results: RunResults, documents: Sequence[str], characters: int, length: int
    ) -> None:
        """Sample about so many `characters` at each boundary, if each text is cut to `length`."""
        chosen = {"run": results.run, "documents": list(documents)}
        self.tallies: dict[str, list[Tally]] = defaultdict(list)
        for row in fetch(results.db, _TALLIES, chosen):
            example = row.pop("example")
            self.tallies[example].append(Tally(**row))
        self.rollouts: dict[str, list[ShownRollout]] = defaultdict(list)
        limits = {"characters": characters, "length": length}
        for row in fetch(results.db, _SAMPLE, chosen | limits):
            example = row.pop("example")
            self.rollouts[example].append(ShownRollout(**row))
