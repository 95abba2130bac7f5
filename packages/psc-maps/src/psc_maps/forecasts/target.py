"""Finds the labels that a forecast's settings name, and checks them before any long work."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from psc_core import Example, PscError, Store, internal, kit
from psc_maps.forecasts.classes import Truths, encode
from psc_maps.forecasts.labels import read_label_rows
from psc_maps.forecasts.settings import FitForecast
from psc_maps.forecasts.steering.settings import Steering
from psc_maps.outcomes.calls import Tool
from psc_maps.outcomes.label_names import find_label, require_label
from psc_maps.outcomes.named import NamedOutcome, find_outcome, outcome_names

_FEW_CLASSES = 12
"""An outcome may always have so many: ten letters, no answer and unfinished."""
_GROUPS_PER_CLASS = 5
_STORE_COLUMNS = ("section", "turn", "group")
"""The columns that --hold-out may name besides the labels."""


class Target:
    """The meaning of `--target`, given the names of the labels. A label outranks an outcome."""

    def __init__(self, name: str, labels: Collection[str]) -> None:
        self.name = name
        self.outcome = find_outcome(name)
        self.remarks = []
        namesake = find_label(name, labels)
        if self.outcome and namesake == name.lower():
            self.outcome = None
            self.remarks.append(f"The target is your label {namesake!r}, and not the built-in one.")
        elif self.outcome and namesake:
            self.remarks.append(f"The target is the built-in one. Your label is {namesake!r}.")

        self.label: str | None = None
        """The label that is forecast, or that holds the gold answers."""
        if not self.outcome:
            self.label = require_label(name, labels, other_choices=outcome_names())
        elif self.outcome.label is not None:
            self.label = require_label(self.outcome.label, labels)

    def require_takes_horizon(self, horizon: int | None) -> None:
        if horizon and (not self.outcome or self.outcome.scope == "response"):
            raise PscError(
                f"--horizon cannot take effect with {self.name!r}, whose value does not come from "
                "the next tokens. It is for outcomes such as remaining, last and matches:REGEX."
            )

    def merged(self, values: list[Any]) -> list[Any]:
        """Return the values with one spelling for the classes that an outcome takes to be one."""
        if not self.outcome:
            return values
        spellings = self.outcome.merge(value for value in values if isinstance(value, str))
        return [spellings.get(value, value) for value in values]

    def truths(self, values: Sequence[Any], groups: int, settings: FitForecast) -> Truths:
        """Read the values of so many groups. An outcome's strings are classes, even numerals."""
        has_classes = self.outcome and any(isinstance(value, str) for value in values)
        if not has_classes or settings.read_as == "number":
            return encode(self.name, values, settings.read_as, settings.positive)
        if self._names_tools:
            return encode(self.name, values, "classes", settings.positive or _only_tool(values))
        classes = len(set(values) - {None})
        if not settings.positive and classes > max(_FEW_CLASSES, groups / _GROUPS_PER_CLASS):
            raise PscError(
                f"{self.name!r} has {classes:,} values in {groups:,} groups, which is too many to "
                "learn as classes.\nChoose one with --positive, forecast correct:LABEL, or "
                "forecast the --futures that `psc resample` draws."
            )
        return encode(self.name, values, "classes", settings.positive)

    def distances(self, ahead: Sequence[float | None], truths: Truths) -> np.ndarray:
        """Return the tokens to each example's event. The call of another tool is no event."""
        distances = np.array(ahead, float)
        if self._names_tools and len(truths.classes) == 2:
            distances[np.array(truths.values) != 1] = np.nan
        return distances

    @property
    def _names_tools(self) -> bool:
        """Whether the classes are tools, which all groups share however many there are."""
        return self.outcome is not None and isinstance(self.outcome.declared, Tool)


def _only_tool(values: Iterable[str | None]) -> str | None:
    """Return the tool that is called, if there is but one. It is then the class to forecast."""
    tools = set(values) - {None, internal.NO_TOOL}
    return tools.pop() if len(tools) == 1 else None


class HoldOut:
    """The conditions of `--hold-out`. It keeps track of those that no example has met."""

    def __init__(self, conditions: Iterable[str], labels: Collection[str]) -> None:
        self._conditions: list[tuple[str, str]] = []
        for condition in conditions:
            [(name, value)] = internal.as_options(condition).items()
            column = name.strip().lower()
            if column not in _STORE_COLUMNS:
                column = find_label(name, labels) or column
            if column not in (*labels, *_STORE_COLUMNS):
                raise kit.unknown("column for --hold-out", column, [*labels, *_STORE_COLUMNS])
            self._conditions.append((column, value.strip()))
        self._unmet = set(self._conditions)

    def includes(self, example: Example) -> bool:
        """Return whether an example meets any of the conditions."""
        met = set()
        for column, wanted in self._conditions:
            value = example.labels.get(column, example.get(column))
            # A group is an id, so upper and lower case differ.
            key = internal.label_spelling if column == "group" else internal.label_key
            if key(value) == key(wanted):
                met.add((column, wanted))
        self._unmet -= met
        return bool(met)

    def require_met(self, examples: int) -> None:
        if self._unmet:
            column, value = min(self._unmet)
            raise PscError(
                f"--hold-out {column}={value} matches none of the {examples:,} examples."
            )


def check_labels(settings: FitForecast, labels: Iterable[Mapping[str, Any]]) -> None:
    """Refuse a study's labels, one mapping for each prompt, if the forecast would refuse them."""
    if settings.labels and not Path(settings.labels).is_file():
        return  # Those labels may be made from the responses.

    rows = list(labels)
    names = {name for row in rows for name in row}
    renamed = internal.renamed_labels(names, internal.RESULT_COLUMNS)
    rows = [{renamed.get(name, name): value for name, value in row.items()} for row in rows]
    rows_by_label = {renamed.get(name, name): rows for name in names}
    if settings.labels:
        _, schema, keyed_rows = read_label_rows(Path(settings.labels))
        for name in schema.names:
            rows_by_label[name] = list(keyed_rows.values())

    HoldOut(settings.hold_out, rows_by_label)  # It refuses a column that does not exist.
    if settings.futures:
        return  # The rollouts, which may not exist yet, hold the truths.
    chosen = Target(settings.target_name, rows_by_label)
    chosen.require_takes_horizon(settings.horizon)
    if chosen.label and chosen.outcome:
        chosen.outcome.check_label(rows_by_label[chosen.label])
    elif chosen.label:
        values = [row.get(chosen.label) for row in rows_by_label[chosen.label]]
        encode(settings.target_name, values, settings.read_as, settings.positive)
    check_steering(settings, rows_by_label)


def check_steering(
    settings: FitForecast, rows_by_label: Mapping[str, Iterable[Mapping[str, Any]]]
) -> None:
    """Refuse a steering test whose outcome is unknown, or lacks the label that it needs."""
    if not (settings.steering and settings.steering.examples):
        return
    outcome = steered_outcome(settings, settings.steering, rows_by_label)
    if outcome.label is not None:
        outcome.check_label(rows_by_label[require_label(outcome.label, rows_by_label)])


def steered_outcome(
    settings: FitForecast, steering: Steering, labels: Collection[str]
) -> NamedOutcome:
    """Return the outcome that steering reads. It has the target's name only if it is the target."""
    name = settings.target_name
    if settings.futures or Target(name, labels).outcome:
        return NamedOutcome(steering.outcome or name)
    outcome = NamedOutcome(steering.outcome or "remaining")
    if outcome.name == name:
        raise PscError(
            f"With --steer, {name} would name both your label and the outcome that is steered. "
            f"For your label, say --target label_{name}."
        )
    return outcome


def reading_rules(settings: FitForecast, store: Store) -> dict[str, str]:
    """Return the rules that decided the truths, where any had to, for the provenance.

    A forecast that was made under other rules has other truths, and must not pass as current.
    """
    target = find_outcome(settings.target_name)
    rules = {}
    if target and target.is_graded:
        rules["grader"] = "math-verify"
    counts = store.manifest.counts
    if counts.get("cut") or counts.get("too_long") or _has_cut_off_responses(store):
        # The same corpus has the same id whether or not it was captured with its cut units.
        rules["cut_off"] = "with cut units" if store.manifest.keeps_cut_units else "whole units"
    names = [name for condition in settings.hold_out for name in internal.as_options(condition)]
    if not target or target.label is None:
        names.append(settings.target_name)
    if not all(_is_tidy(_written_values(settings, store, name)) for name in names):
        rules["label_spellings"] = "merged"
    return rules


def _has_cut_off_responses(store: Store) -> bool:
    return False in store.rows(["finished"])["finished"].unique().to_pylist()


def _written_values(settings: FitForecast, store: Store, name: str) -> list[Any]:
    """Return a label's values as the user spelt them, from `--labels` or else from the store."""
    if settings.labels and Path(settings.labels).is_file():
        table = kit.read_rows(Path(settings.labels), ["example"], ["id"], ["group"])
        rows = [row for _, row in table]
        label = find_label(name, {column for row in rows for column in row})
        if label:
            return [row.get(label) for row in rows]
    label = find_label(name, store.labels.names)
    if label:
        return list(store.rows([label])[label].to_pylist())
    return []


def _is_tidy(values: Iterable[Any]) -> bool:
    """Return whether no two spellings among the values had to be merged into one class."""
    written = Counter(str(value).strip() for value in values if value is not None)
    return internal.LabelClasses(written, keep_words=True).is_tidy
