"""Keeps all of a run's guesses scored against the true units, or all against the same rollouts."""

from psc_core import PscError
from psc_core.kit import note
from psc_eval.database.connection import Connection
from psc_eval.database.next_units import NextUnits, digest_of_next_units, forget_next_units
from psc_eval.database.removal import forget_scorers


def forget_rollout_references(
    connection: Connection, run: str, next_units: NextUnits | None, replace: bool
) -> bool:
    """Remove any rollouts that a run is scored against. Return whether its references change."""
    earlier = digest_of_next_units(connection, run)
    has_guesses = connection.execute("FROM _predictions WHERE run = ? LIMIT 1", [run]).fetchall()
    if has_guesses and bool(earlier) != bool(next_units) and not replace:
        references = "rollouts, with --futures" if earlier else "the true units, without --futures"
        raise PscError(
            f"The run {run!r} is scored against {references}.\n"
            "Keep both kinds of score with --run NAME, or score the whole run anew with --replace."
        )
    if earlier:
        forget_next_units(connection, run)
    return earlier != (next_units.digest if next_units else None)


def forget_all_scorers(connection: Connection, run: str, scorers: list[str]) -> list[str]:
    """Drop all of a run's scorers, since its references have changed. Return all its decoders."""
    rows = connection.execute("SELECT DISTINCT scorer FROM _scorings WHERE run = ?", [run])
    earlier = {scorer for (scorer,) in rows.fetchall()}
    forget_scorers(connection, run, earlier)
    dropped = sorted(earlier - set(scorers))
    if dropped:
        note(
            f"The run has other references than before, so it loses the scores of "
            f"{', '.join(dropped)}. Name a scorer with -s to have it again."
        )
    rows = connection.execute("SELECT DISTINCT decoder FROM _predictions WHERE run = ?", [run])
    return sorted(decoder for (decoder,) in rows.fetchall())
