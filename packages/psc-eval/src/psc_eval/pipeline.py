"""`psc eval`: from tables of predictions to a summarised run."""

from pathlib import Path

from psc_core import PscError
from psc_core.kit import note
from psc_eval.database.connection import LockedError, writing
from psc_eval.database.score_cache import Scoring, assign, collect_pending, score_missing
from psc_eval.database.sources import add_source, forget, read_source
from psc_eval.scorers.neural import models_installed
from psc_eval.stages import Evaluate
from psc_eval.statistics.summary import summarize


def add_to_run(stage: Evaluate) -> None:
    db, run, options = Path(stage.db), stage.run, stage.options_by_scorer()
    sources = [read_source(Path(file)) for file in stage.files]
    decoders = sorted({name for one in sources if one.kind == "decoder" for name in one.names})
    names = list(dict.fromkeys(stage.scorers or _default_scorers())) if decoders else []
    for name in options.keys() - set(names) if decoders else ():
        raise PscError(f"There are options for the scorer {name!r}, but no -s {name}.")
    scorings = [Scoring.of(name, options.get(name, {})) for name in names]
    for one in sources:
        if one.kind == "decoder" and not one.table["skipped"].null_count:
            note(f"Every row of {one.path} is skipped, which leaves the run no shared example.")
    with writing(db) as connection:
        for source in sources if stage.replace else ():
            forget(connection, run, source)
        for source in sources:
            add_source(connection, run, source)
        for scoring in scorings:
            assign(connection, run, decoders, scoring)
    del sources
    collect_pending(db)
    failures = []
    for scoring in scorings:
        try:
            score_missing(db, run, decoders, scoring)
        except LockedError:
            raise
        except PscError as error:  # The other scorers' results are still worth having.
            failures.append(error)
    collect_pending(db)
    summarize(db, run)
    for failure in failures[1:]:
        note(str(failure))
    if failures:
        raise failures[0]


def _default_scorers() -> list[str]:
    light = ["bleu", "rouge", "length", "repetition"]
    if not models_installed():
        note("Scoring without cosine, which needs psc-eval[models].")
    return ["cosine", *light] if models_installed() else light
