"""Chooses the scorers of `psc eval`, and sets them up for the language of the references."""

from pathlib import Path

from psc_core import PscError
from psc_core.internal import MULTILINGUAL_ENCODER, language_of
from psc_core.kit import note
from psc_eval.database.connection import holds_results, reading
from psc_eval.database.score_cache import Scoring
from psc_eval.database.source_files import Source
from psc_eval.scorers.neural import models_installed
from psc_eval.settings import Evaluate


def scorer_names(settings: Evaluate) -> list[str]:
    """Return the scorers that were asked for, or else the default ones."""
    if settings.scorers:
        return list(dict.fromkeys(settings.scorers))
    without_models = ["bleu", "rouge", "length", "repetition"]
    return ["cosine", *without_models] if models_installed() else without_models


def decoders_in(sources: list[Source]) -> list[str]:
    return sorted({name for source in sources if source.kind == "decoder" for name in source.names})


def scorings_for(settings: Evaluate, sources: list[Source]) -> list[Scoring]:
    """Set the scorers up for the language that the run will have once the sources are in."""
    decoders = decoders_in(sources)
    if not decoders:
        return []
    replaced = decoders if settings.replace else []
    references = stored_references(Path(settings.db), settings.run, without_decoders=replaced)
    for source in sources:
        if source.kind == "decoder":
            references.update(source.table["reference"].unique().to_pylist())
    language = language_of(references)
    scorings = scorings_in_language(settings, language)
    _announce_encoders(settings, scorings, language)
    return scorings


def stored_references(db: Path, run: str, without_decoders: list[str]) -> set[str]:
    """Return the references of a run's guesses, apart from those of some decoders."""
    if not holds_results(db):
        return set()
    with reading(db) as connection:
        rows = connection.execute(
            """SELECT DISTINCT reference FROM _predictions
            WHERE run = ? AND NOT list_contains(?::TEXT[], decoder)""",
            [run, without_decoders],
        ).fetchall()
    return {reference for (reference,) in rows}


def scorings_in_language(settings: Evaluate, language: str) -> list[Scoring]:
    """Return the scorers that the settings ask for, set up for references in a language."""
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
