"""What should be known before a run's numbers are published."""

import json
from collections.abc import Iterator

from psc_core.internal import NEXT_UNIT
from psc_eval.database.connection import Connection
from psc_eval.database.next_units import CEILING
from psc_eval.database.pending_scores import NO_VALUE
from psc_eval.statistics.flaws import find_flaws
from psc_eval.statistics.outcome_curves import has_moving_limit, outcome_of

_MANY_UNUSABLE = 0.1
"""The share of rollouts that may be cut off, or left out, before it is worth a warning."""
_FEW_VARYING = 0.1
"""A model that samples writes several texts from a greater share of the boundaries than this."""


def warnings_of(connection: Connection, run: str) -> list[str]:
    """Return the run's flaws, and the cautions that no verdict depends on."""
    warnings = [flaw.reason for flaw in find_flaws(connection, run)]
    warnings += _scores_without_values(connection, run)
    warnings += _fitted_to_scorer(connection, run)
    warnings += _recorded_remarks(connection, run)
    warnings += _unfinished_rollouts(connection, run)
    warnings += _identical_rollouts(connection, run)
    warnings += _left_out_of_next_units(connection, run)
    return list(dict.fromkeys(warnings))


def _scores_without_values(connection: Connection, run: str) -> Iterator[str]:
    """Yield the reason of each scorer that gave NULL for guesses which it cannot judge."""
    reasons = connection.execute(
        """SELECT scorer, error, count(DISTINCT (example, decoder, sample, condition, x))
        FROM _pairs JOIN _cache USING (key, content)
        WHERE run = ? AND starts_with(error, ?) GROUP BY ALL ORDER BY ALL""",
        [run, NO_VALUE],
    )
    for scorer, error, count in reasons.fetchall():
        guesses = "1 guess" if count == 1 else f"{count:,} guesses"
        yield f"{scorer} is NULL for {guesses}. {error.removeprefix(NO_VALUE)}"


def _fitted_to_scorer(connection: Connection, run: str) -> Iterator[str]:
    """Yield a warning if maps predict the very vectors that their guesses are scored with.

    A map's shuffle is flattered as much, so the verdict on the two stands.
    """
    fitted = connection.execute(
        """SELECT scoring.encoder, list(DISTINCT name ORDER BY name)
        FROM _sources JOIN _methods USING (run, kind, name)
        JOIN (
            SELECT DISTINCT run, settings ->> 'model' AS encoder FROM _scorings
            WHERE scorer = 'cosine'
        ) scoring USING (run)
        WHERE run = ? AND kind = 'decoder' AND family = 'map' AND shuffle IS NULL
            AND (settings ->> '$.made_with.recipe.encoder') = scoring.encoder
        GROUP BY ALL ORDER BY ALL""",
        [run],
    )
    for encoder, decoders in fitted.fetchall():
        yield (
            f"cosine uses {encoder}, whose vectors these decoders were fitted to: "
            f"{', '.join(decoders)}. That flatters them beside the others. Name another "
            "encoder with -O cosine.model=NAME."
        )


def _recorded_remarks(connection: Connection, run: str) -> Iterator[str]:
    """Yield what `psc resample` or `psc scan` has recorded, such as an assumed sampling."""
    sources = connection.execute(
        """SELECT settings FROM _sources
        WHERE run = ? AND (kind IN ('rollouts', 'scan') OR name = ?)""",
        [run, CEILING],
    )
    for (settings,) in sources.fetchall():
        yield from json.loads(settings).get("remarks") or ()


def _unfinished_rollouts(connection: Connection, run: str) -> Iterator[str]:
    [(unfinished, rollouts)] = connection.execute(
        "SELECT count(*) FILTER (NOT finished), count(*) FROM _rollouts WHERE run = ?", [run]
    ).fetchall()
    if unfinished <= _MANY_UNUSABLE * rollouts:
        return
    yield (
        f"{unfinished:,} of {rollouts:,} rollouts ({unfinished / rollouts:.0%}) were cut off, so "
        "their outcome is unknown. Resample into another folder with a larger --max-new-tokens."
    )
    if has_moving_limit(connection, run) and outcome_of(connection, run) != NEXT_UNIT:
        yield (
            "Under --max-new-tokens, later rollouts finish more often just because less is left to "
            "write. So commitment looks late, a forecast gains from knowing the position, and a "
            "unit after which fewer are cut off is not tested for an effect."
        )


def _identical_rollouts(connection: Connection, run: str) -> Iterator[str]:
    """Yield a warning if the rollouts of a boundary are copies, which count as separate draws."""
    [(identical, boundaries, temperature)] = connection.execute(
        """WITH drawn AS (
            SELECT min(text) = max(text) AS is_identical FROM _rollouts
            WHERE run = $run AND condition = 'plain' AND text <> ''
            GROUP BY example HAVING count(*) > 1
        )
        SELECT count(*) FILTER (is_identical), count(*), (
            SELECT max((settings ->> '$.sampling.temperature')::DOUBLE) FROM _sources
            WHERE run = $run AND kind = 'rollouts'
        ) FROM drawn""",
        {"run": run},
    ).fetchall()
    if boundaries - identical >= _FEW_VARYING * boundaries:
        return
    cause = "Check that the sampling leaves a choice, and that a server heeds each request's seed."
    if temperature == 0:
        cause = "At temperature 0 there is only one future, so sample the corpus above that."
    yield (
        f"At {identical:,} of {boundaries:,} boundaries, all rollouts have the same text. Copies "
        f"are not separate draws, so intervals and effects cannot be trusted. {cause}"
    )


def _left_out_of_next_units(connection: Connection, run: str) -> Iterator[str]:
    """Yield what a run that is scored against rollouts could not use."""
    [(usable, scored, guessed, unusable)] = connection.execute(
        """SELECT count(*), count(DISTINCT example),
            (SELECT count(DISTINCT example) FROM _predictions WHERE run = $run),
            (SELECT max((settings ->> 'unusable_rollouts')::BIGINT) FROM _sources WHERE run = $run)
        FROM _next_units WHERE run = $run""",
        {"run": run},
    ).fetchall()
    if not usable:
        return
    if scored < guessed:
        yield (
            f"{guessed - scored:,} of {guessed:,} examples are not scored, since they have fewer "
            "than two finished rollouts with a text."
        )
    if unusable > _MANY_UNUSABLE * (usable + unusable):
        yield (
            f"{unusable:,} of {usable + unusable:,} rollouts were cut off, empty or alone at their "
            "boundary. No guess is scored against those, so long units may be missing."
        )
