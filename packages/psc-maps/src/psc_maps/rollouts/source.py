"""The documents of a store that an outcome can be read for, and what a folder records of them."""

from functools import cached_property
from typing import Any

from psc_core import PscError, Store
from psc_maps.outcomes.named import NamedOutcome
from psc_maps.outcomes.stored_future import stored_futures
from psc_maps.rollouts.responses import read_responses
from psc_maps.rollouts.settings import Resample

_TRIED_DOCUMENTS = 20


class ResampleSource:
    """A stage's store and its outcome, checked against each other."""

    def __init__(self, stage: Resample) -> None:
        store = Store(stage.store)
        self.store = store
        self.outcome = NamedOutcome(stage.outcome)
        if store.is_of_probe:
            raise PscError(f"{store.path} is a probe's store, whose texts no model wrote on from.")
        self.outcome.require_calls(store.manifest.call_format, store.path)
        rows = store.with_cut_units().rows(["document", *store.labels.names], split=stage.split)
        labels = {row["document"]: row for row in rows.to_pylist()}
        if not labels:
            raise PscError(f"{store.path} has no document in the split {stage.split}.")
        for row in labels.values():
            del row["document"]
        self.remarks = self.outcome.check_label(labels.values())
        self.documents = [name for name, row in labels.items() if self.outcome.applies_to(row)]
        """The ids of the split's documents that have the outcome's label, in the store's order."""
        if len(self.documents) < len(labels):
            self.remarks.append(
                f"{len(labels) - len(self.documents):,} of {len(labels):,} documents lack the "
                f"label {self.outcome.label!r}, and are left out."
            )
        value = self._first_value()
        self.outcome.spell_value(value)  # This refuses a number.
        self.has_truth_values = isinstance(value, bool) or self.outcome.is_graded

    def _first_value(self) -> str | bool | float | None:
        """Return the first value that the outcome has in the store, which shows its type."""
        for response in read_responses(self.store, set(self.documents[:_TRIED_DOCUMENTS])):
            # Within a horizon, even a response that was cut off has a value.
            future = next(stored_futures(response.examples, horizon=response.length + 1))
            value = self.outcome.read(future)
            if value is not None:
                return value
        return None

    @cached_property
    def settings(self) -> dict[str, Any]:
        store = self.store
        return {
            "outcome": self.outcome.name,
            "store": store.origin,
            "examples": store.id,
            "model": {"name": store.model.name, "revision": store.model.revision},
            "whole_response": self.outcome.scope == "response",
            **vars(store.division),
        }
