"""What makes a run's comparison unfair, as far as the records of its sources show."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from psc_core.internal import Row
from psc_eval.database.connection import Connection
from psc_eval.database.pending_scores import NO_VALUE

_SETTINGS_OF_ANY_FIT = ("kind", "loss", "encoder", "limit")
_SETTINGS_OF_ADAM = ("epochs", "batch_size", "learning_rate", "decay", "weight_decay")
_SETTINGS_BY_KIND = {
    "ridge": ("penalty",),
    "linear": _SETTINGS_OF_ADAM,
    "mlp": (*_SETTINGS_OF_ADAM, "hidden", "dropout"),
}
_OLD_CONTEXT_VECTORS = 2
"""How many vectors stood for the visible text in the maps of format 1."""
_SOURCES = """
    SELECT source.kind, source.name, source.settings, method.family, method.reads
    FROM _sources source LEFT JOIN _methods method USING (run, kind, name)
    WHERE run = ? ORDER BY ALL"""


@dataclass(frozen=True)
class _Source:
    kind: str
    name: str
    settings: Row
    family: str | None
    reads: str | None

    @property
    def is_map(self) -> bool:
        """Whether it is a map's losses, or the guesses of a map on the true activations."""
        return self.kind == "map" or (self.family == "map" and not self.settings.get("shuffle"))

    @property
    def map_recipe(self) -> Row:
        """How its map was fitted. It is empty if that is not recorded."""
        if self.kind == "map":
            return self.settings
        if not self.is_map:
            return {}
        return (self.settings.get("made_with") or {}).get("recipe") or {}


def warnings_of(connection: Connection, run: str) -> list[str]:
    warnings: list[str] = []
    recipes: dict[str, dict[str, Row]] = {"map": {}, "decoder": {}}
    for kind, name, settings, family, reads in connection.execute(_SOURCES, [run]).fetchall():
        source = _Source(kind, name, json.loads(settings), family, reads)
        if source.settings:
            warnings += _flaws_of(source)
        if source.map_recipe:
            recipes[kind][name] = source.map_recipe
    for kind, recipes_of_kind in recipes.items():
        warnings += _unlike_controls(recipes_of_kind, _text_controls(connection, run, kind))
    warnings += _scores_without_values(connection, run)
    warnings += _fitted_to_scorer(connection, run, recipes["decoder"])
    return list(dict.fromkeys(warnings))


def _flaws_of(source: _Source) -> Iterator[str]:
    settings, name = source.settings, source.name
    if source.is_map and _has_old_context(source):
        yield (
            f"{name} is of an earlier release, and sees only part of the visible text. "
            "Fit it again."
        )
    if settings.get("leaked") and not settings.get("shuffle"):
        yield f"{name} is tested on prompts that it was trained on. That leak flatters it."
    if settings.get("shuffle") == "within" and "leaked" not in settings:
        yield (
            f"{name} is of an earlier release, whose shuffle took later boundaries too. "
            "Decode it again."
        )


def _has_old_context(source: _Source) -> bool:
    recipe = source.map_recipe
    if not recipe:
        return "context" in (source.reads or "")
    sees_text = recipe["reads"] != "activations"
    return sees_text and recipe.get("context_vectors", _OLD_CONTEXT_VECTORS) == _OLD_CONTEXT_VECTORS


def _scores_without_values(connection: Connection, run: str) -> Iterator[str]:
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


def _text_controls(connection: Connection, run: str, kind: str) -> dict[str, list[str]]:
    """Return, for each method of a kind, its controls that read only the text."""
    rows = connection.execute(
        """SELECT method, list(control ORDER BY control) FROM controls
        WHERE run = ? AND kind = ? AND role = 'text' GROUP BY method""",
        [run, kind],
    )
    return dict(rows.fetchall())


def _unlike_controls(recipes: dict[str, Row], controls: dict[str, list[str]]) -> Iterator[str]:
    """Warn of each map that has context controls in its run, but none that was fitted as it was."""
    for name, recipe in recipes.items():
        comparable = [control for control in controls.get(name, []) if control in recipes]
        changes = {control: _changes(recipe, recipes[control]) for control in comparable}
        if changes and all(changes.values()):
            closest = min(changes, key=lambda control: len(changes[control]))
            yield (
                f"{name} and its context control {closest} were fitted by different recipes "
                f"({'; '.join(changes[closest])}), so their difference is not the "
                "activations' alone."
            )


def _changes(recipe: Row, control: Row) -> list[str]:
    keys = list(_SETTINGS_OF_ANY_FIT)
    if recipe["kind"] == control["kind"]:
        keys += _SETTINGS_BY_KIND.get(recipe["kind"], ())
    changed = [key for key in keys if recipe.get(key) != control.get(key)]
    return [f"{key} {recipe.get(key)} against {control.get(key)}" for key in changed]
