"""Rewrites the estimates and warnings that the views of a run are built on."""

from pathlib import Path

import pyarrow as pa

from psc_core.internal import lock
from psc_eval.database.connection import Connection, reading, writing
from psc_eval.statistics.between_runs import fetch_partners, run_contrasts
from psc_eval.statistics.decoders import decoder_estimates
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.forecasts import fetch_forecasts, forecast_estimates
from psc_eval.statistics.maps import fetch_losses, map_estimates
from psc_eval.statistics.score_table import fetch_scores, score_tables
from psc_eval.statistics.steering import fetch_steering, steering_estimates
from psc_eval.statistics.warnings import warnings_of


def withdraw(connection: Connection, run: str) -> None:
    """Remove a run's statistics and mark it unfinished. Do so whenever its data change."""
    _delete_statistics(connection, run)
    connection.execute("INSERT INTO _unfinished VALUES (?, false)", [run])


def catch_up(db: Path) -> None:
    """Compute the statistics of the runs that a migration has left without any."""
    with reading(db) as connection:
        runs = connection.execute("SELECT run FROM _unfinished WHERE migrated").fetchall()
    for (run,) in runs:
        summarize(db, run)


def summarize(db: Path, run: str) -> None:
    """Compute all the statistics of a run, and mark it finished."""
    with lock(db):  # Of two evaluations at once, the later to read must be the later to write.
        with reading(db) as connection:
            scores = fetch_scores(connection, run)
            losses = fetch_losses(connection, run)
            forecasts = fetch_forecasts(connection, run)
            steering = fetch_steering(connection, run)
            partners = fetch_partners(connection, run)
            warnings = warnings_of(connection, run)

        estimates = [
            *map_estimates(losses),
            *forecast_estimates(forecasts),
            *steering_estimates(steering),
            *run_contrasts(run, partners),
        ]
        for table in score_tables(scores):
            estimates += decoder_estimates(table)

        with writing(db) as connection:
            _delete_statistics(connection, run)
            _insert_estimates(connection, run, estimates)
            connection.execute("INSERT INTO _warnings SELECT ?, unnest(?::TEXT[])", [run, warnings])


def _delete_statistics(connection: Connection, run: str) -> None:
    connection.execute("DELETE FROM _estimates WHERE run = $run OR other_run = $run", {"run": run})
    connection.execute("DELETE FROM _warnings WHERE run = ?", [run])
    connection.execute("DELETE FROM _unfinished WHERE run = ?", [run])


def _insert_estimates(connection: Connection, run: str, estimates: list[Estimate]) -> None:
    if not estimates:
        return
    connection.register("computed", pa.Table.from_pylist([vars(row) for row in estimates]))
    connection.execute("INSERT INTO _estimates BY NAME SELECT ? AS run, * FROM computed", [run])
