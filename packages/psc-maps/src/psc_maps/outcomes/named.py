"""An outcome as a user has named it: found among the plugins, and checked at each use."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np

from psc_core import Future, Outcome, PscError, internal, kit, plugins
from psc_maps.outcomes.answers import Correct
from psc_maps.outcomes.grading.grader import check_gold, has_gold
from psc_maps.outcomes.label_names import LabelsByName

_SCOPES = ("unit", "rest", "response")


def outcome_names() -> list[str]:
    """Return how each installed outcome is written, such as `matches:REGEX`."""
    return [internal.usage_of("outcome", entry.name) for entry in plugins().of_kind("outcome")]


def find_outcome(name: str) -> "NamedOutcome | None":
    """Return the outcome that is written so, or None if the name can only be a label's."""
    registered, colon, _ = name.partition(":")
    if registered not in (entry.name for entry in plugins().of_kind("outcome")):
        return None
    option = internal.first_option("outcome", registered)
    is_required = option is not None and option.default is option.empty
    if (colon and option is None) or (is_required and not colon):
        return None
    return NamedOutcome(name)


class NamedOutcome:
    """The outcome of a name such as `correct:gold`. Its plugin's faults become clear errors."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._plugin = plugins().find("outcome", name.partition(":")[0]).plugin
        with self._failing_clearly():
            outcome = kit.Recipe.spelt("outcome", name).build()
        if not isinstance(outcome, Outcome):
            raise self._fault(f"is a {type(outcome).__name__}, and not a psc_core.Outcome.")
        if outcome.scope not in _SCOPES:
            raise self._fault(f"has the scope {outcome.scope!r}. Use unit, rest or response.")
        self.declared = outcome
        """The plugin's own object, for its declarations."""
        self.scope = outcome.scope
        self.label = outcome.label
        self.event = outcome.event

    @property
    def is_graded(self) -> bool:
        """Whether it compares the answer with a gold one."""
        return isinstance(self.declared, Correct)

    @property
    def is_asked_anew(self) -> bool:
        """Whether every boundary asks a question of its own, which the next unit decides."""
        return self.scope == "unit" or self.declared.is_local

    def check_label(self, rows: Iterable[Mapping[str, Any]]) -> list[str]:
        """Refuse the documents' labels if they cannot serve, or else return remarks on them."""
        if self.label is None:
            return []
        labels = map(LabelsByName, rows)
        if self.is_graded:
            return check_gold(self.label, ({**row, self.label: row[self.label]} for row in labels))
        if not any(map(self.applies_to, labels)):
            raise PscError(
                f"The outcome {self.name!r} needs the label {self.label!r}. It is empty."
            )
        return []

    def require_calls(self, call_format: internal.CallFormat | None, source: object) -> None:
        """Refuse a store or a model that knows no tool calls, if the outcome needs them."""
        if self.declared.needs_calls and call_format is None:
            raise PscError(
                f"{self.name!r} is about tool calls, and {source} does not record any: an earlier "
                "release made it, or its chat template writes none.\nCapture the corpus into a new "
                "store, if need be with a --chat-template that writes calls."
            )

    def applies_to(self, labels: Mapping[str, Any]) -> bool:
        """Return whether a document has the label that the outcome needs, if it needs one."""
        if self.label is None:
            return True
        value = LabelsByName(labels)[self.label]
        return has_gold(value) if self.is_graded else value is not None

    def read(self, future: Future) -> internal.Value:
        """Return the value, even of a future that was cut off. It is None if it cannot be told."""
        if self.label is not None and future.labels[self.label] is None:
            return None
        with self._failing_clearly():
            value: object = self.declared.read(future)
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, Real) and math.isfinite(value):
            return float(value)
        raise self._fault(
            f"gave {value!r:.60}. It must give a string, True or False, a finite number, or None."
        )

    def read_as_target(self, future: Future) -> internal.Value:
        """Return the value that a forecast learns. A cut-off response has a class of its own.

        There are two exceptions. An outcome of less than the whole response is asked within a
        horizon, and a graded one asks whether the right answer came within the budget.
        """
        value = self.read(future)
        needs_the_end = self.scope == "response" and not self.is_graded
        if needs_the_end and not future.finished and isinstance(value, str | bool):
            return internal.UNFINISHED
        return value

    def tokens_to_event(self, future: Future) -> float | None:
        with self._failing_clearly():
            tokens = self.declared.tokens_to_event(future)
            return None if tokens is None else float(tokens)

    def remarks(self) -> list[str]:
        with self._failing_clearly():
            return list(self.declared.remarks())

    def is_cut_off(self, future: Future) -> bool:
        """Return whether the text that the outcome is about did not reach its end."""
        if self.declared.is_final_at_event and self.tokens_to_event(future) is not None:
            return False
        return not (future.unit_ends if self.scope == "unit" else future.finished)

    def spell(self, future: Future) -> str:
        """Return the outcome of a rollout as the tables hold it."""
        if self.is_cut_off(future):
            return internal.UNFINISHED
        return self.spell_value(self.read(future))

    def spell_value(self, value: internal.Value) -> str:
        """Return a class or a truth value as the tables hold it, and refuse a number."""
        if value is None:
            return internal.UNREADABLE
        if isinstance(value, bool):
            return "true" if value else "false"
        if isinstance(value, str):
            return internal.encodable(value)
        raise PscError(
            f"The outcome {self.name!r} is a number, and rollouts are counted by class.\n"
            "Forecast it with `psc forecast --target`, or choose an outcome that has classes."
        )

    def merge(self, spellings: Iterable[str]) -> dict[str, str]:
        """Return, for each spelling, the first among them that means the same."""
        distinct = dict.fromkeys(spellings)
        if type(self.declared).are_same is Outcome.are_same:
            return {spelling: spelling for spelling in distinct}
        merged = {}
        classes: list[str] = []
        for spelling in distinct:
            merged[spelling] = spelling
            if spelling in internal.NOT_KNOWN:
                continue
            # Only a class's first member is asked, so near matches cannot form a chain.
            with self._failing_clearly():
                same = [first for first in classes if self.declared.are_same(first, spelling)]
            if same:
                merged[spelling] = same[0]
            else:
                classes.append(spelling)
        return merged

    @contextmanager
    def _failing_clearly(self) -> Iterator[None]:
        try:
            yield
        except (PscError, MemoryError):
            raise
        except Exception as error:
            reason = f"{type(error).__name__}: {kit.first_line(error)}"
            raise self._fault(f"failed with {reason}") from error

    def _fault(self, what: str) -> PscError:
        return PscError(f"The outcome {self.name!r} of {self._plugin} {what}")
