"""`psc eval`: from tables of predictions to a summarised run."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from psc_core import Futures, PscError
from psc_core.internal import MULTILINGUAL_ENCODER, language_of
from psc_core.kit import file_digest, note
from psc_eval.database.connection import (
    Connection,
    LockedError,
    holds_results,
    is_migrated,
    reading,
    writing,
)
from psc_eval.database.futures import forget_earlier_futures
from psc_eval.database.next_units import (
    CEILING,
    NextUnits,
    add_next_units,
    digest_of_next_units,
    read_next_units,
)
from psc_eval.database.pending_scores import collect_pending
from psc_eval.database.recovery import clear_if_damaged, is_damaged
from psc_eval.database.references import leave_references, score_anew
from psc_eval.database.removal import forget_changed, forget_files, forget_run, forget_scorers
from psc_eval.database.score_cache import (
    Scoring,
    assign,
    drop_scores,
    require_distinct_metrics,
    score_missing,
    unscored,
)
from psc_eval.database.source_files import Source, read_source, with_whole_futures
from psc_eval.database.sources import add_source
from psc_eval.findings.stored import catch_up, summarize
from psc_eval.scorers.neural import models_installed
from psc_eval.settings import Evaluate
from psc_eval.statistics.summary import withdraw


def add_to_run(settings: Evaluate) -> None:
    """Take the files into the run, score the guesses that have no score, and summarise it."""
    db = Path(settings.db)
    sources = [read_source(file) for file in files_of(settings)]
    next_units = _next_units(settings, sources)
    clear_if_damaged(db)
    scorings = _scorings_for(settings, sources)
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
    return with_whole_futures(Path(file) for file in settings.files)


def _next_units(settings: Evaluate, sources: list[Source]) -> NextUnits | None:
    if settings.futures is None:
        if settings.max_rollouts:
            raise PscError("--max-rollouts needs --futures.")
        return None
    if not _decoders_in(sources):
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
    decoders = _decoders_in(sources)
    with writing(Path(settings.db)) as connection:
        # Otherwise an interruption would leave the old statistics beside the new guesses.
        withdraw(connection, run)
        has_other_references = bool(decoders) and leave_references(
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
        if has_other_references:
            decoders = score_anew(connection, run, scorer_names(settings))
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
        language = language_of(_stored_references(db, run, without_decoders=[]))
        for scoring in _scorings(settings, language):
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


def scorer_names(settings: Evaluate) -> list[str]:
    """Return the scorers that were asked for, or else the default ones."""
    if settings.scorers:
        return list(dict.fromkeys(settings.scorers))
    without_models = ["bleu", "rouge", "length", "repetition"]
    return ["cosine", *without_models] if models_installed() else without_models


def _decoders_in(sources: list[Source]) -> list[str]:
    return sorted({name for source in sources if source.kind == "decoder" for name in source.names})


def _scorings_for(settings: Evaluate, sources: list[Source]) -> list[Scoring]:
    """Set the scorers up for the language that the run will have once the sources are in."""
    decoders = _decoders_in(sources)
    if not decoders:
        return []
    replaced = decoders if settings.replace else []
    references = _stored_references(Path(settings.db), settings.run, without_decoders=replaced)
    for source in sources:
        if source.kind == "decoder":
            references.update(source.table["reference"].unique().to_pylist())
    language = language_of(references)
    scorings = _scorings(settings, language)
    _announce_encoders(settings, scorings, language)
    return scorings


def _stored_references(db: Path, run: str, without_decoders: list[str]) -> set[str]:
    if not holds_results(db):
        return set()
    with reading(db) as connection:
        rows = connection.execute(
            """SELECT DISTINCT reference FROM _predictions
            WHERE run = ? AND NOT list_contains(?::TEXT[], decoder)""",
            [run, without_decoders],
        ).fetchall()
    return {reference for (reference,) in rows}


def _scorings(settings: Evaluate, language: str) -> list[Scoring]:
    options = settings.options_by_scorer()
    names = scorer_names(settings)
    if not settings.scorers and not models_installed():
        note("Scoring without cosine, which needs psc-eval[models].")
    unused = sorted(options.keys() - set(names))
    if unused:
        raise PscError(f"There are options for the scorer {unused[0]!r}, but no -s {unused[0]}.")
    scorings = [
        Scoring.of(name, options.get(name, {}), settings.device, language) for name in names
    ]
    if settings.futures is None:
        return scorings
    return [scoring.with_rollouts(settings.max_rollouts) for scoring in scorings]


def _announce_encoders(settings: Evaluate, scorings: list[Scoring], language: str) -> None:
    for scoring in scorings:
        is_default = "model" not in settings.options_by_scorer().get(scoring.name, {})
        if is_default and scoring.settings.get("model") == MULTILINGUAL_ENCODER:
            note(
                f"The references are mostly not English ({language}), so {scoring.name} uses "
                f"{MULTILINGUAL_ENCODER}."
            )
