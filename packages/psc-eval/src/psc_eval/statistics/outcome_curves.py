"""Each response's outcome curve, the effects of its units, and its commitment point."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pyarrow as pa

from psc_core import internal
from psc_core.internal import NEXT_UNIT, UNFINISHED, OutcomeCounts, Row, UnitEffects
from psc_eval.database.connection import Connection

_COUNTED_BOUNDARIES = """
    WITH tallies AS (
        SELECT example, outcome, count(*) AS count FROM _rollouts
        WHERE run = $run AND condition = 'plain' GROUP BY ALL
    ), drawn AS (
        SELECT example, list((outcome, count)) AS counts FROM tallies GROUP BY example
    )
    SELECT example, document, written, remaining, actual, settles, counts
    FROM _futures LEFT JOIN drawn USING (example) WHERE run = $run ORDER BY "row" """
_COMMITMENTS = pa.schema(
    dict.fromkeys(("document", "example", "outcome"), pa.string())
    | {"units": pa.int32(), "progress": pa.float64()}
)
_NEGLIGIBLE_FALL = 0.05
"""By how much the probability of being cut off may fall at a unit that is still tested."""


@dataclass(frozen=True)
class CurveTables:
    """The rows of the views `outcome_curves`, `unit_effects` and `commitments`."""

    curves: pa.Table
    effects: pa.Table
    commitments: pa.Table


def outcome_of(connection: Connection, run: str) -> str | None:
    """Return the outcome that a run's rollouts were read for, or None if it has none."""
    names = connection.execute(
        "SELECT name FROM _sources WHERE run = ? AND kind = 'rollouts'", [run]
    ).fetchall()
    return names[0][0] if names else None


def has_moving_limit(connection: Connection, run: str) -> bool:
    """Return whether each rollout had as many tokens, so that later ones could get further."""
    [(limit,)] = connection.execute(
        """SELECT max(settings ->> 'max_new_tokens') FROM _sources
        WHERE run = ? AND kind = 'rollouts'""",
        [run],
    ).fetchall()
    return limit is not None


def fetch_counts(connection: Connection, run: str) -> list[OutcomeCounts]:
    """Return the counts of each document that has plain rollouts. Texts are not counted."""
    if outcome_of(connection, run) in (None, NEXT_UNIT):
        return []
    result = connection.execute(_COUNTED_BOUNDARIES, {"run": run})
    columns = [column[0] for column in result.description]
    rows = [dict(zip(columns, row, strict=True)) for row in result.fetchall()]
    documents = []
    for _, of_document in groupby(rows, lambda row: row["document"]):
        boundaries = list(of_document)
        drawn = [dict(row.pop("counts") or ()) for row in boundaries]
        if not any(drawn):
            continue
        documents.append(OutcomeCounts.from_tallies(boundaries, drawn))
    return documents


def curve_tables(documents: list[OutcomeCounts], moving_limit: bool) -> CurveTables | None:
    if not documents:
        return None
    stretches, effects, curves, commitments = [], [], [], []
    for document in documents:
        for number, stretch in enumerate(document.stretches()):
            of_units = _effects(stretch, moving_limit)
            stretches.append(stretch)
            effects.append(of_units)
            curve = of_units.curve
            draws = np.broadcast_to(stretch.counts.sum(axis=1, keepdims=True), stretch.counts.shape)
            curves.append(
                _long_table(
                    stretch,
                    n=draws,
                    count=stretch.counts,
                    probability=curve.probability,
                    ci_low=curve.low,
                    ci_high=curve.high,
                )
            )
            if number == 0:
                commitments.append(_commitment(document, curve.probability))
    return CurveTables(
        curves=pa.concat_tables(curves).combine_chunks(),
        effects=pa.concat_tables(_effect_tables(stretches, effects)).combine_chunks(),
        commitments=pa.Table.from_pylist(commitments, _COMMITMENTS),
    )


def _effect_tables(
    stretches: list[OutcomeCounts], effects: list[UnitEffects]
) -> Iterator[pa.Table]:
    """Yield the effects in each stretch, with false discoveries controlled over all of them.

    A stretch's last unit has none, since no rollouts follow it that ask the same question.
    """
    flags = internal.significant_effects(effects)
    for stretch, of_units, significant in zip(stretches, effects, flags, strict=True):
        yield _long_table(
            stretch,
            effect=of_units.effect,
            ci_low=of_units.low,
            ci_high=of_units.high,
            significant=significant,
        )


def _effects(stretch: OutcomeCounts, moving_limit: bool) -> UnitEffects:
    effects = internal.unit_effects(stretch.counts)
    if not moving_limit or UNFINISHED not in stretch.outcomes:
        return effects
    # Any unit brings the end within the limit's reach, whatever it says, so that is not tested.
    falls = effects.effect[:, stretch.outcomes.index(UNFINISHED)] < -_NEGLIGIBLE_FALL
    return replace(effects, evidence=np.where(falls[:, None], np.nan, effects.evidence))


def _commitment(document: OutcomeCounts, probability: np.ndarray) -> Row:
    """Return a document's row of `commitments`, from the curve of its first stretch."""
    units = len(probability)
    last = document.boundaries[units - 1]
    row = {"document": last["document"], "outcome": last["actual"]}
    if last["actual"] in (None, *internal.NOT_KNOWN):
        return row
    point = internal.commitment_point(probability, document.outcomes.index(last["actual"]))
    if point is None:
        return row
    example = document.boundaries[point]["example"]
    return row | {"example": example, "units": point, "progress": _progress(document, point, units)}


def _progress(document: OutcomeCounts, point: int, units: int) -> float:
    """Return the share of the first stretch, of so many units, that comes before a boundary.

    It is a share of the tokens. Without a store their number is unknown, so it is of the units.
    """
    boundaries = document.boundaries
    last = boundaries[units - 1]
    if last["remaining"] is None:
        return point / units
    if units < len(boundaries):
        tokens = boundaries[units]["written"]
    else:
        tokens = last["written"] + last["remaining"]
    return boundaries[point]["written"] / max(tokens, 1)


def _long_table(stretch: OutcomeCounts, **columns: np.ndarray) -> pa.Table:
    """Lay out `[boundaries, outcomes]` arrays, which may lack the last boundary, as rows."""
    count = len(next(iter(columns.values())))
    rows = [row for row in stretch.boundaries[:count] for _ in stretch.outcomes]
    keys = {
        "document": pa.array([row["document"] for row in rows], pa.string()),
        "example": pa.array([row["example"] for row in rows], pa.string()),
        "outcome": pa.array(stretch.outcomes * count, pa.string()),
    }
    return pa.table(keys | {name: values.ravel() for name, values in columns.items()})
