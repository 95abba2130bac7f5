"""What makes a run's comparison unfair, as far as the records of its sources show."""

import json
from collections.abc import Iterator

from psc_core.kit import Row
from psc_eval.database.connection import Connection
from psc_eval.database.score_cache import NO_VALUE

_OF_ANY_FIT = ("kind", "loss", "encoder", "limit")
_OF_ADAM = ("epochs", "batch_size", "learning_rate", "decay", "weight_decay")
_DECIDING = {"ridge": ("penalty",), "linear": _OF_ADAM, "mlp": (*_OF_ADAM, "hidden", "dropout")}


def caveats(connection: Connection, run: str) -> list[str]:
    sources = connection.execute(
        """SELECT s.kind, name, settings, method, reads FROM _sources s
        LEFT JOIN decoders d ON (d.run, d.decoder, 'decoder') = (s.run, s.name, s.kind)
        WHERE s.run = ? ORDER BY ALL""",
        [run],
    ).fetchall()
    found: list[str] = []
    recipes: dict[str, dict[str, Row]] = {"map": {}, "decoder": {}}
    for kind, name, text, method, reads in sources:
        if not (settings := json.loads(text)):
            continue
        recipe = settings if kind == "map" else (settings.get("made_with") or {}).get("recipe")
        if kind == "map" or (method == "map" and not settings.get("shuffle")):
            if recipe:
                recipes[kind][name] = recipe
            sees_text = recipe["reads"] != "activations" if recipe else "context" in reads
            if sees_text and (recipe or {}).get("context_vectors", 2) == 2:
                found.append(
                    f"{name} is of an earlier release, and sees only part of the visible text. Fit "
                    "it again."
                )
        if settings.get("leaked") and not settings.get("shuffle"):
            found.append(
                f"{name} is tested on prompts that it was trained on. That leak flatters it."
            )
        if settings.get("shuffle") == "within" and "leaked" not in settings:
            found.append(
                f"{name} is of an earlier release, whose shuffle took later boundaries too. Decode "
                "it again."
            )
    found += _unlike(recipes["map"])
    found += _unlike(recipes["decoder"])
    found += _without_values(connection, run)
    found += _fitted_to_scorer(connection, run, recipes["decoder"])
    return list(dict.fromkeys(found))


def _without_values(connection: Connection, run: str) -> Iterator[str]:
    """Yield the reason of each scorer that gave NULL for guesses which it cannot judge."""
    reasons = connection.execute(
        """SELECT scorer, error, count(*)
        FROM _predictions JOIN _scorings USING (run, decoder) JOIN _cache USING (key, content)
        WHERE run = ? AND skipped IS NULL AND starts_with(error, ?) GROUP BY ALL ORDER BY ALL""",
        [run, NO_VALUE],
    )
    for scorer, error, count in reasons.fetchall():
        yield f"{scorer} is NULL for {count:,} guesses. {error.removeprefix(NO_VALUE)}"


def _fitted_to_scorer(connection: Connection, run: str, recipes: dict[str, Row]) -> Iterator[str]:
    """Yield a warning if maps predict the very vectors that their guesses are scored with."""
    encoders = connection.execute(
        "SELECT DISTINCT settings ->> 'model' FROM _scorings WHERE run = ? AND scorer = 'cosine'",
        [run],
    )
    for (encoder,) in encoders.fetchall():
        decoders = [name for name, recipe in recipes.items() if recipe.get("encoder") == encoder]
        if decoders:
            yield (
                f"cosine uses {encoder}, whose vectors these decoders were fitted to: "
                f"{', '.join(decoders)}. That flatters them beside the others. Name another "
                "encoder with -O cosine.model=NAME."
            )


def _unlike(recipes: dict[str, Row]) -> Iterator[str]:
    """Each map that has context controls in its run, but none that was fitted as it was."""
    controls = {name: one for name, one in recipes.items() if one["reads"] == "context"}
    for name, own in recipes.items():
        changes = {control: _differences(own, other) for control, other in controls.items()}
        if changes and all(changes.values()):
            control = min(changes, key=lambda one: len(changes[one]))
            yield (
                f"{name} and its context control {control} were fitted by different recipes "
                f"({'; '.join(changes[control])}), so their difference is not the "
                "activations' alone."
            )


def _differences(one: Row, other: Row) -> list[str]:
    keys = _OF_ANY_FIT + (_DECIDING.get(one["kind"], ()) if one["kind"] == other["kind"] else ())
    pairs = ((key, one.get(key), other.get(key)) for key in keys)
    return [f"{key} {own} against {its}" for key, own, its in pairs if own != its]
