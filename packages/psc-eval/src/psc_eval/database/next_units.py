"""Gives a run the units that could have followed its examples, to score its guesses against.

Some of these units also become the guesses of one more decoder, the ceiling.
"""

from dataclasses import dataclass

import pyarrow as pa

from psc_core import Futures, PscError, internal, kit
from psc_eval.database.connection import Connection
from psc_eval.database.methods import refresh_methods
from psc_eval.database.source_files import Source, require_same_store
from psc_eval.database.sources import record_source

CEILING = "another-rollout"
"""The decoder whose guess is a rollout. views.sql knows it by this name too."""

_CEILING_METHOD = internal.Method(
    role="ceiling",
    description="is the model's own next {noun} in one rollout, scored against the other rollouts",
)
_CEILING_PAIRS = 400
"""The most pairs of rollouts behind an example's ceiling. Up to 20 rollouts, that is all pairs."""
# A rollout is usable if it has finished a unit that is not blank, and so has another beside it.
_USABLE = """
    SELECT example, sample AS rollout, row_number() OVER (PARTITION BY example ORDER BY sample)
            AS place,
        count(*) OVER (PARTITION BY example) AS units, text
    FROM drawn WHERE finished AND regexp_matches(text, '[^\\s\\p{Z}]')
    QUALIFY units >= 2"""
# The ceiling takes its guesses from the end, and a costly scorer its references from the start.
_ADD_CEILING = """
    INSERT INTO _predictions BY NAME
    WITH examples AS (
        SELECT example, max(reference) AS reference, max(document) AS document,
            max(paragraph) AS paragraph, bool_or(repeats) AS repeats,
            if(bool_or(kind = 'first'), 'first', max(kind)) AS kind
        FROM _predictions WHERE run = $run GROUP BY example
    )
    SELECT run, $ceiling AS decoder, units - place AS sample, text, examples.*,
        md5(length(text) || ':' || text || reference) AS content
    FROM _next_units JOIN examples USING (example)
    WHERE run = $run AND units - place < greatest($pairs // (units - 1), 1)"""
_ADD_CEILING_LABELS = """
    INSERT INTO _labels
    SELECT DISTINCT ON (example) * REPLACE ($ceiling AS decoder)
    FROM _labels SEMI JOIN _next_units USING (run, example)
    WHERE run = $run AND decoder IS NOT NULL ORDER BY example, "group" NULLS LAST, decoder"""


@dataclass(frozen=True)
class NextUnits:
    """A folder of rollouts of the outcome `next`, read and checked."""

    futures: Futures
    digest: str
    rollouts: pa.Table
    references: pa.Table
    """The unit that really followed each `example`."""


def read_next_units(futures: Futures) -> NextUnits:
    if futures.outcome != internal.NEXT_UNIT:
        raise PscError(
            f"{futures.path} holds rollouts of the outcome {futures.outcome}. To score guesses "
            "against rollouts, make them with `psc resample --outcome next`."
        )
    columns = ["example", "condition", "sample", "text", "finished"]
    rollouts = internal.read_parquet(futures.rollouts_file, columns)
    references = internal.read_parquet(futures.boundaries_file, ["example", "reference"])
    return NextUnits(futures, futures.digest, rollouts, references)


def digest_of_next_units(connection: Connection, run: str) -> str | None:
    """Identify the rollouts that a run is scored against. With the true units, it is None."""
    digests = connection.execute(
        """SELECT digest FROM _sources SEMI JOIN _next_units USING (run)
        WHERE run = ? AND kind = 'decoder' AND name = ?""",
        [run, CEILING],
    ).fetchall()
    return digests[0][0] if digests else None


def forget_next_units(connection: Connection, run: str) -> None:
    """Remove the units and the ceiling's guesses, but not which scorers the ceiling had."""
    for table in ("_predictions", "_labels"):
        connection.execute(f"DELETE FROM {table} WHERE run = ? AND decoder = ?", [run, CEILING])
    connection.execute(
        "DELETE FROM _sources WHERE run = ? AND kind = 'decoder' AND name = ?", [run, CEILING]
    )
    connection.execute("DELETE FROM _next_units WHERE run = ?", [run])


def add_next_units(connection: Connection, run: str, next_units: NextUnits) -> None:
    """Add the usable rollouts at the examples that the run has guesses for, and the ceiling."""
    futures = next_units.futures
    require_same_store(connection, run, futures.path, futures.provenance.settings)
    _require_guesses_of_next_units(connection, run)
    _require_same_references(connection, run, next_units)

    connection.register("incoming", next_units.rollouts)
    connection.execute(
        """CREATE OR REPLACE TEMP TABLE drawn AS FROM incoming WHERE condition = 'plain'
        AND example IN (SELECT example FROM _predictions WHERE run = ?)""",
        [run],
    )
    connection.unregister("incoming")
    [(usable,)] = connection.execute(
        f"INSERT INTO _next_units SELECT ?, * FROM ({_USABLE})", [run]
    ).fetchall()
    if not usable:
        raise PscError(
            f"{futures.path} has two finished rollouts with a text for none of the examples that "
            "were guessed. Resample the test examples, with --samples 2 or more."
        )
    [(drawn,)] = connection.execute("SELECT count(*) FROM drawn").fetchall()

    names = {"run": run, "ceiling": CEILING}
    connection.execute(_ADD_CEILING, names | {"pairs": _CEILING_PAIRS})
    connection.execute(_ADD_CEILING_LABELS, names)
    record_source(connection, run, _ceiling_source(next_units, drawn - usable))
    refresh_methods(connection, run)


def _ceiling_source(next_units: NextUnits, unusable: int) -> Source:
    header = next_units.futures.provenance
    provenance = kit.Provenance(
        format=header.format,
        packages=header.packages,
        settings=header.settings | {"unusable_rollouts": unusable},
        methods={CEILING: _CEILING_METHOD},
    )
    path = next_units.futures.rollouts_file
    names = pa.table({"decoder": [CEILING]})
    return Source(path, "decoder", names, pa.table({}), provenance, next_units.digest)


def _require_guesses_of_next_units(connection: Connection, run: str) -> None:
    unsuited = connection.execute(
        """SELECT decoder FROM _predictions
        WHERE run = ? AND (decoder = ? OR condition IS NOT NULL OR x IS NOT NULL) LIMIT 1""",
        [run, CEILING],
    ).fetchall()
    if not unsuited:
        return
    [(decoder,)] = unsuited
    if decoder == CEILING:
        raise PscError(f"With --futures, {CEILING!r} names the ceiling. Rename that decoder.")
    raise PscError(
        f"The guesses of {decoder!r} are points of a probe, with a `condition` or an `x`, and "
        "rollouts do not say what could have followed there. Score them without --futures."
    )


def _require_same_references(connection: Connection, run: str, next_units: NextUnits) -> None:
    """Refuse rollouts of other text under the same ids. A table from elsewhere names no store."""
    connection.register("resampled", next_units.references)
    [(shared, different)] = connection.execute(
        r"""SELECT count(*), min(example) FILTER (
            trim(guess.reference, E' \n\r\t') <> trim(resampled.reference, E' \n\r\t')
        )
        FROM _predictions guess JOIN resampled USING (example) WHERE run = ?""",
        [run],
    ).fetchall()
    connection.unregister("resampled")
    path = next_units.futures.path
    if not shared:
        raise PscError(
            f"{path} has rollouts for none of the examples that were guessed. Resample the store "
            "that was decoded, with a --limit that reaches its test examples."
        )
    if different:
        raise PscError(
            f"The example {different!r} has another reference in {path} than beside its guesses. "
            "Resample the store that was decoded."
        )
