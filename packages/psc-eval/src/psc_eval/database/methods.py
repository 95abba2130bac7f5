"""Keeps the tables of a run's methods, and of which of them controls which."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf

from duckdb import DuckDBPyConnection

from psc_core.internal import Controlled, Method
from psc_eval.database.unrecorded_methods import Declared, infer_method

_ALTERED_ACTIVATIONS = ("shuffled", "random", "untrained", "peer")
"""The roles of controls that get other activations. None of these controls another."""
_DECLARED = """
    WITH declared AS (
        SELECT 'decoder' AS kind, NULL AS target, decoder AS name, max(method) AS family,
            max(reads) AS reads, max(shuffle) AS shuffle,
            count(DISTINCT example) FILTER (skipped IS NULL) AS answered
        FROM _predictions WHERE run = $run GROUP BY decoder
        UNION ALL
        SELECT 'map', NULL, map, NULL, NULL, NULL, 0 FROM _losses WHERE run = $run GROUP BY map
        UNION ALL
        SELECT 'contest', NULL, reader, NULL, NULL, NULL, 0
        FROM _contest WHERE run = $run GROUP BY reader
        UNION ALL
        SELECT 'forecast', target, reader, NULL, max(reads), NULL, 0
        FROM _forecasts WHERE run = $run GROUP BY target, reader
        UNION ALL
        SELECT 'steering', target, direction, NULL, NULL, NULL, 0
        FROM _steering WHERE run = $run GROUP BY target, direction
    )
    SELECT declared.*, source.settings, source.methods
    FROM declared
    LEFT JOIN _sources source ON source.run = $run
        AND source.kind = if(declared.kind = 'forecast', 'forecasts', declared.kind)
        AND source.name = coalesce(declared.target, declared.name)
    -- Of several files under one name, the one with the fullest record speaks for all.
    QUALIFY 1 = row_number() OVER (
        PARTITION BY declared.kind, declared.target, declared.name
        ORDER BY source.methods IS NULL, source.settings::TEXT = '{}', source.file
    )"""


@dataclass(frozen=True)
class _Member:
    """A method as one run holds it."""

    kind: str
    target: str | None
    declared: Declared
    method: Method
    answered: int
    full_fit: str | None = None
    """If the run has this decoder with several amounts of training, the one with most."""

    @property
    def name(self) -> str:
        return self.declared.name


def refresh_methods(connection: DuckDBPyConnection, run: str) -> None:
    """Rewrite a run's rows of `_methods` and `_controls` from the sources that it holds."""
    recorded = list(_members(connection, run))
    members = [_placed_among_its_fits(member, recorded) for member in recorded]
    connection.execute("DELETE FROM _methods WHERE run = ?", [run])
    connection.execute("DELETE FROM _controls WHERE run = ?", [run])
    method_rows, control_rows = [], []
    for member in members:
        method, declared = member.method, member.declared
        controlled = _controlled_by(member, members)
        original = controlled[0].name if controlled else method.family or member.name
        description = method.description.replace("{original}", original)
        place = [run, member.kind, member.target]
        record = [method.role, description, method.family, declared.reads, declared.shuffle]
        opponent = [method.model, method.parameters]
        training = [method.training.examples if method.training else None, member.full_fit]
        method_rows.append([*place, member.name, *record, method.true_tokens, *opponent, *training])
        control_rows += [[*place, tested.name, member.name] for tested in controlled]
    _insert(connection, "_methods", method_rows)
    _insert(connection, "_controls", control_rows)


def _insert(connection: DuckDBPyConnection, table: str, rows: list[list]) -> None:
    if not rows:
        return
    columns = [list(column) for column in zip(*rows, strict=True)]
    unnested = ", ".join("unnest(?)" for _ in columns)
    connection.execute(f"INSERT INTO {table} SELECT {unnested}", columns)


def _members(connection: DuckDBPyConnection, run: str) -> Iterator[_Member]:
    rows = connection.execute(_DECLARED, {"run": run}).fetchall()
    for kind, target, name, family, reads, shuffle, answered, settings, methods in rows:
        declared = Declared(name, family, reads, shuffle, json.loads(settings or "{}"))
        recorded = json.loads(methods or "{}").get(name)
        method = Method.model_validate(recorded) if recorded else infer_method(kind, declared)
        yield _Member(kind, target, declared, method, answered)


def _placed_among_its_fits(member: _Member, members: list[_Member]) -> _Member:
    """Return a member with its `full_fit`, and as `smaller` if that has had more training."""
    training = member.method.training
    if training is None:
        return member
    sizes = {
        other.name: (fit.examples, fit.limit or inf)
        for other in members
        if (fit := other.method.training)
        and (fit.settings, fit.hide) == (training.settings, training.hide)
        and other.method.model == member.method.model
    }
    if len(set(sizes.values())) == 1:
        return member
    full_fit = max(sorted(sizes), key=lambda name: sizes[name])
    if sizes[member.name] == sizes[full_fit]:
        return replace(member, full_fit=full_fit)
    description = f"is {full_fit}, trained on only {training.examples:,} examples"
    changes = {"role": "smaller", "description": description, "controls": None}
    return replace(member, method=member.method.model_copy(update=changes), full_fit=full_fit)


def _is_trained_alike(method: Method, other: Method) -> bool:
    first, second = method.training, other.training
    if first is None or second is None:
        return False
    return (first.settings, first.examples) == (second.settings, second.examples)


def _controlled_by(control: _Member, members: list[_Member]) -> list[_Member]:
    """Return the methods that a member is a control for: none, unless it is a control."""
    wanted = control.method.controls
    if wanted is None or control.method.family is None:
        return []
    family = [
        member
        for member in members
        if (member.kind, member.target) == (control.kind, control.target)
        and member.method.family == control.method.family
    ]
    if control.method.role in _ALTERED_ACTIVATIONS:
        family = [member for member in family if member.method.role not in _ALTERED_ACTIVATIONS]
    if control.kind == "decoder" and control.method.role == "peer":
        family = [member for member in family if _is_trained_alike(member.method, control.method)]
    if wanted.recipe is None and wanted.name is None:
        return [member for member in family if member.method.role in ("activations", "joint")]

    def preference(original: _Member) -> tuple[bool, int, str]:
        seed = original.declared.settings.get("seed")
        return seed != control.declared.settings.get("seed"), -original.answered, original.name

    originals = [member for member in family if _is_original(member, control, wanted)]
    return sorted(originals, key=preference)[:1]


def _is_original(member: _Member, control: _Member, wanted: Controlled) -> bool:
    if wanted.recipe is None or member.method.recipe is None:
        return member.name == wanted.name
    # Two checkpoints may have had the same path. Format 1 did not record their content.
    files = member.declared.settings.get("files")
    control_files = control.declared.settings.get("files")
    same_files = files is None or control_files is None or files == control_files
    return member.method.recipe == wanted.recipe and same_files
