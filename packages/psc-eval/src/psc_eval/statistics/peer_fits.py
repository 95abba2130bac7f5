"""Why a decoder that was trained on a peer's activations is no fair control, if it is not."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from psc_core.internal import Row, Training
from psc_eval.database.connection import Connection

_TRAINED_DECODERS = """
    SELECT name, role, family, source.methods, source.settings ->> 'dtype'
    FROM _methods JOIN _sources source USING (run, kind, name)
    WHERE run = ? AND kind = 'decoder' AND training_examples IS NOT NULL ORDER BY name"""


class _Fit(NamedTuple):
    name: str
    role: str
    family: str
    training: Training
    dtype: str | None

    @property
    def recipe(self) -> Row:
        return self.training.settings | {
            "training examples": self.training.examples,
            "dtype": self.dtype,
        }


def unfair_peer_fits(connection: Connection, run: str) -> Iterator[tuple[str, str]]:
    """Yield the name of each such control, and the reason."""
    fits = list(_fits(connection, run))
    contests = connection.execute(
        "SELECT settings ->> 'hide' FROM _sources WHERE run = ? AND kind = 'contest'", [run]
    ).fetchall()
    for control in fits:
        if control.role != "peer":
            continue
        reason = _why_unlike(control, fits)
        if reason:
            yield control.name, reason
        if any(hide != control.training.hide for (hide,) in contests):
            reason = (
                f"The peers of {control.name} and of the contest have not read the same text. "
                "Give both the same --hide."
            )
            yield control.name, reason


def training_recipe(connection: Connection, run: str, decoder: str) -> Row:
    """Return how a decoder was trained, apart from the store and the dtype of its model."""
    for fit in _fits(connection, run):
        if fit.name == decoder:
            of_its_model = ("training store", "dtype")
            return {key: value for key, value in fit.recipe.items() if key not in of_its_model}
    return {}


def _fits(connection: Connection, run: str) -> Iterator[_Fit]:
    rows = connection.execute(_TRAINED_DECODERS, [run]).fetchall()
    for name, role, family, methods, dtype in rows:
        training = json.loads(methods or "{}").get(name, {}).get("training")
        if training:  # Of several files under one name, some may lack the record.
            yield _Fit(name, role, family, Training.model_validate(training), dtype)


def _why_unlike(control: _Fit, fits: list[_Fit]) -> str:
    changes = {
        fit.name: _changes(fit.recipe, control.recipe)
        for fit in fits
        if fit.family == control.family and fit.role in ("activations", "joint")
    }
    if not changes:
        return (
            f"{control.name} was trained on a peer, but the run has no record of the same training "
            f"on the studied model. Fit and decode {control.family} without --peer too."
        )
    closest = min(changes, key=lambda name: len(changes[name]))
    if not changes[closest]:
        return ""
    return (
        f"{closest} and {control.name} were made by different recipes "
        f"({'; '.join(changes[closest])}), so their difference is not the activations' alone. "
        "Fit and decode both in the same way."
    )


def _changes(first: Row, second: Row) -> list[str]:
    changed = [key for key in first | second if first.get(key) != second.get(key)]
    return [f"{key} {first.get(key)} against {second.get(key)}" for key in changed]
