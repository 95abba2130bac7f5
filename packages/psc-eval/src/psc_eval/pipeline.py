"""`psc eval`: from tables of predictions to a summarised run."""

from collections.abc import Collection
from pathlib import Path

from psc_core import PscError
from psc_core.kit import MULTILINGUAL_ENCODER, file_digest, language_of, note
from psc_eval.database.connection import LockedError, holds_results, is_migrated, reading, writing
from psc_eval.database.recovery import clear_if_damaged, is_damaged
from psc_eval.database.removal import forget_files, forget_scorers
from psc_eval.database.score_cache import (
    Scoring,
    assign,
    collect_pending,
    drop_scores,
    require_distinct_metrics,
    score_missing,
    unscored,
)
from psc_eval.database.sources import Source, add_source, forget_changed, forget_run, read_source
from psc_eval.scorers.neural import models_installed
from psc_eval.settings import Evaluate
from psc_eval.statistics.summary import catch_up, summarize, withdraw


def add_to_run(stage: Evaluate) -> None:
    db, run = Path(stage.db), stage.run
    sources = [read_source(Path(file)) for file in stage.files]
    decoders = sorted({name for one in sources if one.kind == "decoder" for name in one.names})
    clear_if_damaged(db)
    scorings = []
    if decoders:
        language = _language(db, run, sources, replaced=decoders if stage.replace else [])
        scorings = _scorings(stage, language)
        _announce_encoders(stage, scorings, language)
    for one in sources:
        if one.kind == "decoder" and not one.table["skipped"].null_count:
            note(f"Every row of {one.path} is skipped.")
    with writing(db) as connection:
        withdraw(connection, run)  # Else an interruption would leave them beside other guesses.
        if stage.replace:
            forget_changed(connection, run, sources)
        for source in sources:
            add_source(connection, run, source)
        scored = [assign(connection, run, decoders, scoring) for scoring in scorings]
        for scoring in scorings if stage.rescore else ():
            drop_scores(connection, run, decoders, scoring)
    del sources
    collect_pending(db)
    failures = []
    for scoring, names in zip(scorings, scored, strict=True):
        try:
            score_missing(db, run, names, scoring)
        except LockedError:
            raise
        except PscError as error:  # The other scorers' results are still worth having.
            failures.append(error)
    collect_pending(db)
    require_distinct_metrics(db, run)
    summarize(db, run)
    catch_up(db)
    for failure in failures[1:]:
        note(str(failure))
    if failures:
        raise failures[0]


def run_status(stage: Evaluate) -> str:
    db, run = Path(stage.db), stage.run
    if is_damaged(db):
        return f"{db} is cut short or damaged"
    if not is_migrated(db):
        return "an earlier release computed its statistics"
    with reading(db) as connection:
        held = connection.execute(
            "SELECT digest, kind, name FROM _sources WHERE run = ?", [run]
        ).fetchall()
        keys = connection.execute(
            "SELECT key, decoder FROM _scorings WHERE run = ?", [run]
        ).fetchall()
        unfinished = connection.execute("FROM _unfinished WHERE run = ?", [run]).fetchall()
    digests = {file_digest(Path(file)): file for file in stage.files}
    for digest in digests.keys() - {row[0] for row in held}:
        return f"it has not taken in {digests[digest]} as that is now"
    decoders = sorted({name for one, kind, name in held if kind == "decoder" and one in digests})
    scorings = _scorings(stage, _language(db, run, [], replaced=[])) if decoders else []
    for scoring in scorings:
        if not {(scoring.key, decoder) for decoder in decoders} <= set(keys):
            return f"the scorer {scoring.name} is new, or has other settings"
        if count := len(unscored(db, run, decoders, scoring)):
            return f"{count:,} guesses have no score of {scoring.name}"
    return "it was interrupted" if unfinished else ""


def drop_run(stage: Evaluate) -> None:
    clear_if_damaged(Path(stage.db))
    if Path(stage.db).exists():
        with writing(Path(stage.db)) as connection:
            held = connection.execute(
                "SELECT DISTINCT file FROM _sources WHERE run = ?", [stage.run]
            )
            others = {file for (file,) in held.fetchall()} - {Path(one).name for one in stage.files}
            forget_run(connection, stage.run)
        if others:
            note(
                f"These left the run too. `psc eval` adds them again: {', '.join(sorted(others))}."
            )


def take_out_of_run(stage: Evaluate, files: Collection[str], scorers: Collection[str]) -> None:
    """Remove what a run has from some files, by their names, and from some scorers."""
    db, run = Path(stage.db), stage.run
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


def scorer_names(stage: Evaluate) -> list[str]:
    """Return the scorers that were asked for, or else the default ones."""
    if stage.scorers:
        return list(dict.fromkeys(stage.scorers))
    without_models = ["bleu", "rouge", "length", "repetition"]
    return ["cosine", *without_models] if models_installed() else without_models


def _language(db: Path, run: str, sources: list[Source], replaced: list[str]) -> str:
    """Return the language of all the references that the run has once the sources are in."""
    references = set()
    for source in sources:
        if source.kind == "decoder":
            references.update(source.table["reference"].unique().to_pylist())
    if holds_results(db):
        with reading(db) as connection:
            held = connection.execute(
                """SELECT DISTINCT reference FROM _predictions
                WHERE run = ? AND NOT list_contains(?::TEXT[], decoder)""",
                [run, replaced],
            )
            references.update(reference for (reference,) in held.fetchall())
    return language_of(references)


def _scorings(stage: Evaluate, language: str) -> list[Scoring]:
    options = stage.options_by_scorer()
    names = scorer_names(stage)
    if not stage.scorers and not models_installed():
        note("Scoring without cosine, which needs psc-eval[models].")
    if unused := sorted(options.keys() - set(names)):
        raise PscError(f"There are options for the scorer {unused[0]!r}, but no -s {unused[0]}.")
    return [Scoring.of(name, options.get(name, {}), stage.device, language) for name in names]


def _announce_encoders(stage: Evaluate, scorings: list[Scoring], language: str) -> None:
    for scoring in scorings:
        is_default = "model" not in stage.options_by_scorer().get(scoring.name, {})
        if is_default and scoring.settings.get("model") == MULTILINGUAL_ENCODER:
            note(
                f"The references are mostly not English ({language}), so {scoring.name} uses "
                f"{MULTILINGUAL_ENCODER}."
            )
