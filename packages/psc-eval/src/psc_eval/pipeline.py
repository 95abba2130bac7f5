"""`psc eval`: from tables of predictions to a summarised run."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from psc_core import Futures, PscError
from psc_core.internal import language_of
from psc_core.kit import file_digest, note
from psc_eval.database.connection import (
    Connection,
    LockedError,
    holds_results,
    is_migrated,
    reading,
    writing,
)
from psc_eval.database.futures import expand_futures_folders, forget_earlier_futures
from psc_eval.database.next_units import (
    CEILING,
    NextUnits,
    add_next_units,
    digest_of_next_units,
    read_next_units,
)
from psc_eval.database.pending_scores import collect_pending
from psc_eval.database.recovery import clear_if_damaged, is_damaged
from psc_eval.database.references import forget_all_scorers, forget_rollout_references
from psc_eval.database.removal import forget_changed, forget_files, forget_run, forget_scorers
from psc_eval.database.score_cache import (
    Scoring,
    assign,
    drop_scores,
    require_distinct_metrics,
    score_missing,
    unscored,
)
from psc_eval.database.source_files import Source, read_source
from psc_eval.database.sources import add_source
from psc_eval.findings.stored import catch_up, summarize
from psc_eval.scorer_choice import (
    decoders_in,
    scorer_names,
    scorings_for,
    scorings_in_language,
    stored_references,
)
from psc_eval.settings import Evaluate
from psc_eval.statistics.summary import withdraw


def add_to_run(settings: Evaluate) -> None:
    """Take the files into the run, score the guesses that have no score, and summarise it."""
    db = Path(settings.db)
    sources = [read_source(file) for file in files_of(settings)]
    next_units = _next_units(settings, sources)
    clear_if_damaged(db)
    scorings = scorings_for(settings, sources)
    for source in sources:
        if source.kind == "decoder" and source.table["skipped"].null_count == 0:
            note(f"Every row of {source.path} is skipped.")
    assignments = _take_in(settings, sources, next_units, scorings)
    # The tables are in the database, and a scorer's model needs the memory.
    del sources, next_units

    collect_pending(db)
    failures = _score(db, settings.run, assignments)
    collect_pending(db)
    require_distinct_metrics(db, settings.run)
    summarize(db, settings.run)
    catch_up(db)
    if failures:
        for later_failure in failures[1:]:
            note(str(later_failure))
        raise failures[0]


def files_of(settings: Evaluate) -> list[Path]:
    """Return the tables that an evaluation takes in."""
    return expand_futures_folders(Path(file) for file in settings.files)


def _next_units(settings: Evaluate, sources: list[Source]) -> NextUnits | None:
    if settings.futures is None:
        if settings.max_rollouts:
            raise PscError("--max-rollouts needs --futures.")
        return None
    if not decoders_in(sources):
        raise PscError("--futures scores guesses, and none of the files holds any.")
    return read_next_units(Futures(settings.futures))


class _Assignment(NamedTuple):
    """A scorer with its settings, and the decoders whose guesses it has to score."""

    scoring: Scoring
    decoders: list[str]


def _take_in(
    settings: Evaluate, sources: list[Source], next_units: NextUnits | None, scorings: list[Scoring]
) -> list[_Assignment]:
    """Copy the sources into the run in one transaction, and return what there is to score."""
    run = settings.run
    decoders = decoders_in(sources)
    with writing(Path(settings.db)) as connection:
        # Otherwise an interruption would leave the old statistics beside the new guesses.
        withdraw(connection, run)
        references_change = False
        if decoders:
            references_change = forget_rollout_references(
                connection, run, next_units, settings.replace
            )
        forget_earlier_futures(connection, run, sources, settings.replace)
        if settings.replace:
            forget_changed(connection, run, sources)
        for source in sources:
            add_source(connection, run, source)
        if next_units:
            add_next_units(connection, run, next_units)
            decoders.append(CEILING)
        if references_change:
            decoders = forget_all_scorers(connection, run, scorer_names(settings))
        assignments = [
            _Assignment(scoring, assign(connection, run, decoders, scoring)) for scoring in scorings
        ]
        if settings.rescore:
            for scoring in scorings:
                drop_scores(connection, run, decoders, scoring)
    return assignments


def _score(db: Path, run: str, assignments: list[_Assignment]) -> list[PscError]:
    """Run every scorer, even if one fails, and return the errors of those that did."""
    failures = []
    for assignment in assignments:
        try:
            score_missing(db, run, assignment.decoders, assignment.scoring)
        except LockedError:
            raise
        except PscError as error:
            failures.append(error)
    return failures


def run_status(settings: Evaluate) -> str:
    """Say why the run is not current, or return an empty text if it is."""
    db = Path(settings.db)
    if is_damaged(db):
        return f"{db} is cut short or damaged"
    if not is_migrated(db):
        return "an earlier release computed its statistics"
    with reading(db) as connection:
        return _work_left_in_run(connection, settings)


def _work_left_in_run(connection: Connection, settings: Evaluate) -> str:
    db = Path(settings.db)
    run = settings.run
    stored_sources = connection.execute(
        "SELECT digest, kind, name FROM _sources WHERE run = ?", [run]
    ).fetchall()
    stored_digests = {digest for digest, _, _ in stored_sources}
    file_of_digest = {file_digest(file): file for file in files_of(settings)}
    for digest, file in file_of_digest.items():
        if digest not in stored_digests:
            return f"it has not taken in {file} as that is now"

    decoders = {
        name
        for digest, kind, name in stored_sources
        if kind == "decoder" and digest in file_of_digest
    }
    if decoders:
        rollouts = None if settings.futures is None else Futures(settings.futures).digest
        if digest_of_next_units(connection, run) != rollouts:
            return "its guesses were scored against other references"
        if rollouts:
            decoders.add(CEILING)
        assigned = connection.execute(
            "SELECT key, max_rollouts, decoder FROM _scorings WHERE run = ?", [run]
        ).fetchall()
        language = language_of(stored_references(db, run, without_decoders=[]))
        for scoring in scorings_in_language(settings, language):
            wanted = {(scoring.key, scoring.max_rollouts, decoder) for decoder in decoders}
            if not wanted.issubset(assigned):
                return f"the scorer {scoring.name} is new, or has other settings"
            missing = unscored(db, run, sorted(decoders), scoring)
            if len(missing) > 0:
                return f"{len(missing):,} guesses have no score of {scoring.name}"

    if connection.execute("FROM _unfinished WHERE run = ?", [run]).fetchall():
        return "it was interrupted"
    return ""


def drop_run(settings: Evaluate) -> None:
    """Remove the whole run, and name the files in it that the settings would not bring back."""
    db = Path(settings.db)
    clear_if_damaged(db)
    if not db.exists():
        return
    with writing(db) as connection:
        rows = connection.execute(
            "SELECT DISTINCT file FROM _sources WHERE run = ? AND name <> ?",
            [settings.run, CEILING],
        ).fetchall()
        forget_run(connection, settings.run)
    other_files = {file for (file,) in rows} - {file.name for file in files_of(settings)}
    if other_files:
        names = ", ".join(sorted(other_files))
        note(f"These left the run too. `psc eval` adds them again: {names}.")


def take_out_of_run(settings: Evaluate, files: Collection[str], scorers: Collection[str]) -> None:
    """Remove what a run has from some files, by their names, and from some scorers."""
    db = Path(settings.db)
    run = settings.run
    if is_damaged(db) or not holds_results(db):
        return
    with writing(db) as connection:
        forget_files(connection, run, files)
        forget_scorers(connection, run, scorers)
        sources_left = connection.execute("FROM _sources WHERE run = ?", [run]).fetchall()
        if sources_left:
            withdraw(connection, run)
        else:
            forget_run(connection, run)
    if sources_left:
        summarize(db, run)
