"""Computes and rewrites the estimates and warnings that the views of a run are built on."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from psc_eval.database.connection import Connection, reading
from psc_eval.statistics.between_runs import fetch_partners, run_contrasts
from psc_eval.statistics.contest import contest_estimates, fetch_contest
from psc_eval.statistics.decoders import decoder_estimates
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.forecast_table import fetch_forecasts
from psc_eval.statistics.forecasts import forecast_estimates
from psc_eval.statistics.futures import fetch_futures, futures_estimates
from psc_eval.statistics.maps import fetch_losses, map_estimates
from psc_eval.statistics.monitors import fetch_monitors, monitor_estimates
from psc_eval.statistics.outcome_curves import CurveTables, curve_tables
from psc_eval.statistics.scan import fetch_scans, scan_estimates
from psc_eval.statistics.score_table import fetch_scores
from psc_eval.statistics.steering import fetch_steering, steering_estimates
from psc_eval.statistics.warnings import warnings_of

_COMPUTED_TABLES = ("_findings", "_warnings", "_outcome_curves", "_unit_effects", "_commitments")


@dataclass(frozen=True)
class RunStatistics:
    estimates: list[Estimate]
    warnings: list[str]
    curves: CurveTables | None


def withdraw(connection: Connection, run: str) -> None:
    """Remove a run's statistics and findings and mark it unfinished, whenever its data change."""
    _delete_statistics(connection, run)
    connection.execute("INSERT INTO _unfinished VALUES (?, false)", [run])


def compute_statistics(db: Path, run: str) -> RunStatistics:
    """Compute all the statistics of a run. The database is closed before the slow part."""
    with reading(db) as connection:
        scores = fetch_scores(connection, run)
        losses = fetch_losses(connection, run)
        contest = fetch_contest(connection, run)
        forecasts = fetch_forecasts(connection, run)
        monitors = fetch_monitors(connection, run)
        steering = fetch_steering(connection, run)
        futures = fetch_futures(connection, run)
        scans = fetch_scans(connection, run)
        partners = fetch_partners(connection, run)
        warnings = warnings_of(connection, run)

    curves = curve_tables(futures.counts, futures.has_moving_limit)
    estimates = [
        *decoder_estimates(scores),
        *map_estimates(losses),
        *contest_estimates(contest),
        *forecast_estimates(forecasts),
        *monitor_estimates(monitors),
        *steering_estimates(steering),
        *futures_estimates(futures, curves),
        *scan_estimates(scans),
        *run_contrasts(run, partners),
    ]
    return RunStatistics(estimates, warnings, curves)


def replace_statistics(connection: Connection, run: str, statistics: RunStatistics) -> None:
    """Store a run's statistics and mark it finished. The same transaction must add its findings."""
    _delete_statistics(connection, run)
    _insert_estimates(connection, run, statistics.estimates)
    if statistics.curves:
        _insert(connection, run, "_outcome_curves", statistics.curves.curves)
        _insert(connection, run, "_unit_effects", statistics.curves.effects)
        _insert(connection, run, "_commitments", statistics.curves.commitments)
    connection.execute(
        "INSERT INTO _warnings SELECT ?, unnest(?::TEXT[])", [run, statistics.warnings]
    )


def _delete_statistics(connection: Connection, run: str) -> None:
    connection.execute("DELETE FROM _estimates WHERE run = $run OR other_run = $run", {"run": run})
    for table in _COMPUTED_TABLES:
        connection.execute(f"DELETE FROM {table} WHERE run = ?", [run])
    connection.execute("DELETE FROM _unfinished WHERE run = ?", [run])


def _insert_estimates(connection: Connection, run: str, estimates: list[Estimate]) -> None:
    if estimates:
        rows = pa.Table.from_pylist([vars(estimate) for estimate in estimates])
        _insert(connection, run, "_estimates", rows)


def _insert(connection: Connection, run: str, table: str, rows: pa.Table) -> None:
    connection.register("computed", rows)
    connection.execute(f"INSERT INTO {table} BY NAME SELECT ? AS run, * FROM computed", [run])
    connection.unregister("computed")
