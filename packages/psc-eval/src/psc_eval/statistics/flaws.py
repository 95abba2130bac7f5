"""The leaks and unlike recipes in a run or between two, as far as their records show them."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from psc_core.internal import Row
from psc_eval.database.connection import Connection
from psc_eval.statistics.peer_fits import training_recipe, unfair_peer_fits

_SETTINGS_OF_ANY_FIT = ("kind", "loss", "encoder", "limit", "folds")
_SETTINGS_OF_ADAM = ("epochs", "batch_size", "learning_rate", "decay", "weight_decay")
_SETTINGS_BY_KIND = {
    "ridge": ("penalty",),
    "linear": _SETTINGS_OF_ADAM,
    "mlp": (*_SETTINGS_OF_ADAM, "hidden", "dropout"),
}
_SAMPLING = ("max_new_tokens", "temperature", "top_k", "top_p", "min_p", "repetition_penalty")
_OLD_CONTEXT_VECTORS = 2
"""How many vectors stood for the visible text in the maps of format 1."""
_SOURCES = """
    SELECT source.kind, source.name, source.settings, family, reads, role, shuffle, true_tokens
    FROM _sources source LEFT JOIN _methods method USING (run, kind, name)
    WHERE run = ? ORDER BY ALL"""
_SHARE_IN_CONTEST = """
    WITH decoded AS (SELECT DISTINCT example FROM _predictions WHERE run = $run),
        contested AS (SELECT DISTINCT example FROM _contest WHERE run = $run)
    SELECT (SELECT count(*) FROM decoded SEMI JOIN contested USING (example))
        / nullif(least((SELECT count(*) FROM decoded), (SELECT count(*) FROM contested)), 0)"""


@dataclass(frozen=True)
class Flaw:
    """Something that makes unfair every comparison that has all of `names` in it."""

    kind: str
    """The kind of their source, such as `decoder`, `contest` or `forecasts`."""
    names: tuple[str, ...]
    reason: str

    def spoils(self, kind: str, compared: Collection[str]) -> bool:
        return kind == self.kind and all(name in compared for name in self.names)


@dataclass(frozen=True)
class _Source:
    kind: str
    name: str
    settings: Row
    family: str | None
    reads: str | None
    role: str | None
    shuffle: str | None
    true_tokens: int | None

    @property
    def is_map(self) -> bool:
        """Whether it is a map's losses, or the guesses of a map on the true activations."""
        return self.kind == "map" or (self.family == "map" and not self.settings.get("shuffle"))

    @property
    def map_recipe(self) -> Row:
        """How its map was fitted. It is empty if that is not recorded."""
        if self.kind == "map":
            return self.settings
        return self.recipe_of_map_used if self.is_map else {}

    @property
    def recipe_of_map_used(self) -> Row:
        """How the map was fitted that a decoder uses in any way, as `guided` does to steer."""
        recipe = (self.settings.get("made_with") or {}).get("recipe")
        return recipe if isinstance(recipe, dict) else {}

    @property
    def options(self) -> Row:
        """A decoder's options. They are empty for a table from elsewhere."""
        return self.settings.get("decoder") or {}


def find_flaws(connection: Connection, run: str) -> list[Flaw]:
    """Return each reason for which some comparison in a run is unfair."""
    sources = _sources(connection, run)
    controls = connection.execute(
        "SELECT kind, method, control, role FROM controls WHERE run = ? ORDER BY ALL", [run]
    ).fetchall()
    original_of = {control: method for _, method, control, role in controls if role == "shuffled"}

    flaws = [flaw for source in sources if source.settings for flaw in _flaws_of(source)]
    for kind in ("map", "decoder"):
        recipes = {source.name: source.map_recipe for source in sources if source.kind == kind}
        pairs = [
            (method, control)
            for control_kind, method, control, role in controls
            if control_kind == kind and role == "text"
        ]
        flaws += _unlike_text_controls(kind, recipes, pairs)
    decoders = [source for source in sources if source.kind == "decoder"]
    flaws += _unlike_shuffles(decoders, original_of)
    flaws += _unlike_cheats(decoders)
    flaws += [Flaw("decoder", (name,), why) for name, why in unfair_peer_fits(connection, run)]
    flaws += _contest_of_other_text(connection, run, decoders)
    return list(dict.fromkeys(flaws))


def changes_between_runs(connection: Connection, decoder: str, run: str, other: str) -> list[str]:
    """List how a decoder's recipe differs between the runs of two models, if both record it."""
    first = _recipe_for_any_model(connection, run, decoder)
    second = _recipe_for_any_model(connection, other, decoder)
    return _changes(first, second, [key for key in first if key in second])


def _recipe_for_any_model(connection: Connection, run: str, decoder: str) -> Row:
    """Return its options and its training, without the files that each model has of its own."""
    recipe: Row = {}
    for source in _sources(connection, run):
        if (source.kind, source.name) == ("decoder", decoder):
            files = source.settings.get("files") or {}
            recipe |= {key: value for key, value in source.options.items() if key not in files}
            recipe |= _settings_of_its_map(source)
    return recipe | training_recipe(connection, run, decoder)


def _settings_of_its_map(decoder: _Source) -> Row:
    fit = decoder.recipe_of_map_used
    if not fit:
        return {}
    keys = [*_SETTINGS_OF_ANY_FIT, *_SETTINGS_BY_KIND.get(fit.get("kind", ""), ())]
    return {f"map {key}": fit.get(key) for key in keys}


def _sources(connection: Connection, run: str) -> list[_Source]:
    rows = connection.execute(_SOURCES, [run]).fetchall()
    return [_Source(kind, name, json.loads(text), *method) for kind, name, text, *method in rows]


def _flaws_of(source: _Source) -> Iterator[Flaw]:
    """Find what spoils every comparison with one source, such as a leak."""
    settings, name = source.settings, source.name
    reasons = []
    if source.is_map and _has_old_context(source):
        reasons.append(
            f"{name} is of an earlier release, and sees only part of the visible text. "
            "Fit it again."
        )
    if settings.get("leaked") and not settings.get("shuffle"):
        reasons.append(
            f"{name} is tested on prompts that it was trained on. That leak flatters it."
        )
    if source.options and "leaked" not in settings:
        if source.role in ("activations", "joint"):
            reasons.append(
                f"{name} is of an earlier release, which split by document, so a prompt may leak "
                "from training into the test. Capture and decode again."
            )
        if settings.get("shuffle") == "within":
            reasons.append(
                f"{name} is of an earlier release, whose shuffle took later boundaries too. "
                "Decode it again."
            )
    for reason in reasons:
        yield Flaw(source.kind, (name,), reason)


def _has_old_context(source: _Source) -> bool:
    recipe = source.map_recipe
    if not recipe:
        return "context" in (source.reads or "")
    sees_text = recipe["reads"] != "activations"
    return sees_text and recipe.get("context_vectors", _OLD_CONTEXT_VECTORS) == _OLD_CONTEXT_VECTORS


def _unlike_text_controls(
    kind: str, recipes: dict[str, Row], pairs: list[tuple[str, str]]
) -> Iterator[Flaw]:
    """Find each map that has context controls in its run, but none that was fitted as it was."""
    for name, recipe in recipes.items():
        controls = [control for method, control in pairs if method == name and recipes.get(control)]
        if not recipe or not controls:
            continue
        changes = {control: _changes_of_fit(recipe, recipes[control]) for control in controls}
        if all(changes.values()):
            closest = min(changes, key=lambda control: len(changes[control]))
            reason = (
                f"{name} and its context control {closest} were fitted by different recipes "
                f"({'; '.join(changes[closest])}), so their difference is not the "
                "activations' alone."
            )
            for control in controls:
                yield Flaw(kind, (name, control), reason)


def _changes_of_fit(recipe: Row, control: Row) -> list[str]:
    keys = list(_SETTINGS_OF_ANY_FIT)
    if recipe["kind"] == control["kind"]:
        keys += _SETTINGS_BY_KIND.get(recipe["kind"], ())
    single_split = {"folds": 1}
    return _changes(single_split | recipe, single_split | control, keys)


def _changes(first: Row, second: Row, keys: Collection[str]) -> list[str]:
    changed = [key for key in keys if first.get(key) != second.get(key)]
    return [f"{key} {first.get(key)} against {second.get(key)}" for key in changed]


def _unlike_shuffles(decoders: list[_Source], original_of: dict[str, str]) -> Iterator[Flaw]:
    """Find each shuffle that differs from its original in more than whose activations it gets.

    A shuffle of another recipe controls nothing, so there its name says what it was meant for.
    """
    for control in decoders:
        if not control.shuffle or not control.options:
            continue
        meant_for = control.name.removesuffix(f"-shuffled-{control.shuffle}")
        name = original_of.get(control.name, meant_for)
        originals = [source for source in decoders if source.name == name and source.options]
        changes = [_changes_of_decoding(original, control) for original in originals]
        if changes and all(changes):
            fewest = min(changes, key=len)
            reason = (
                f"{name} and {control.name} were decoded by different recipes "
                f"({'; '.join(fewest)}), so their difference is not the "
                "activations' alone. Decode both in the same way."
            )
            yield Flaw("decoder", (name, control.name), reason)


def _changes_of_decoding(original: _Source, control: _Source) -> list[str]:
    """List what could favour one of the two. Another seed is only another draw of the same luck."""
    first, second = original.settings, control.settings
    changes = _changes(original.options, control.options, list(original.options | control.options))
    if first.get("files") and second.get("files") and not changes:
        changes += _changes(first["files"], second["files"], list(first["files"]))
    recorded_by_both = [key for key in ("examples", "dtype") if first.get(key) and second.get(key)]
    if "leaked" in first and "leaked" in second:
        changes += _changes(first, second, recorded_by_both)
    return changes


def _unlike_cheats(decoders: list[_Source]) -> Iterator[Flaw]:
    """Find the cheats, and the blank, that were sampled otherwise than the first of them."""
    cheats = [source for source in decoders if source.true_tokens is not None and source.options]
    for cheat in cheats[1:]:
        changes = _changes(cheats[0].options, cheat.options, _SAMPLING)
        if changes:
            reason = (
                f"{cheats[0].name} and {cheat.name} were decoded by different recipes "
                f"({'; '.join(changes)}), so they do not lie on one curve of cheat tokens. Decode "
                "both in the same way."
            )
            yield Flaw("decoder", (cheats[0].name, cheat.name), reason)


def _contest_of_other_text(
    connection: Connection, run: str, decoders: list[_Source]
) -> Iterator[Flaw]:
    """Find a contest that is not about the decoders' examples.

    Tables that name two stores are never taken into one run, but a table from elsewhere names none.
    """
    if any(source.settings.get("store") for source in decoders):
        return
    [(share,)] = connection.execute(_SHARE_IN_CONTEST, {"run": run}).fetchall()
    if share is not None and share < 0.5:
        reason = (
            "The contest is of other examples than the run's decoders. Run `psc contest` on their "
            "store, or give it a run of its own with --run NAME."
        )
        yield Flaw("contest", (), reason)
