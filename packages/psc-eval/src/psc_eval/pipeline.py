"""`psc eval`: from tables of predictions to a summarised run."""

from pathlib import Path

from psc_core import PscError
from psc_core.kit import file_digest, note
from psc_eval.database.connection import LockedError, is_migrated, reading, writing
from psc_eval.database.score_cache import (
    Scoring,
    assign,
    collect_pending,
    drop_scores,
    require_distinct_metrics,
    score_missing,
    unscored,
)
from psc_eval.database.sources import add_source, forget_changed, forget_run, read_source
from psc_eval.scorers.neural import models_installed
from psc_eval.stages import Evaluate
from psc_eval.statistics.summary import catch_up, summarize, withdraw


def add_to_run(stage: Evaluate) -> None:
    db, run = Path(stage.db), stage.run
    sources = [read_source(Path(file)) for file in stage.files]
    decoders = sorted({name for one in sources if one.kind == "decoder" for name in one.names})
    scorings = _scorings(stage) if decoders else []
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
    for scoring in _scorings(stage) if decoders else ():
        if not {(scoring.key, decoder) for decoder in decoders} <= set(keys):
            return f"the scorer {scoring.name} is new, or has other settings"
        if count := len(unscored(db, run, decoders, scoring)):
            return f"{count:,} guesses have no score of {scoring.name}"
    return "it was interrupted" * bool(unfinished)


def drop_run(stage: Evaluate) -> None:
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


def _scorings(stage: Evaluate) -> list[Scoring]:
    options, names = stage.options_by_scorer(), dict.fromkeys(stage.scorers or _default_scorers())
    for name in options.keys() - names.keys():
        raise PscError(f"There are options for the scorer {name!r}, but no -s {name}.")
    return [Scoring.of(name, options.get(name, {}), stage.device) for name in names]


def _default_scorers() -> list[str]:
    light = ["bleu", "rouge", "length", "repetition"]
    if not models_installed():
        note("Scoring without cosine, which needs psc-eval[models].")
    return ["cosine", *light] if models_installed() else light
