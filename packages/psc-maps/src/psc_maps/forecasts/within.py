"""Finds the label that `--within` names, in a store or in a study's prompts."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from psc_core import PscError, internal
from psc_maps.forecasts.labels import read_label_rows
from psc_maps.forecasts.settings import FitForecast
from psc_maps.forecasts.target import Target
from psc_maps.outcomes.label_names import require_label


def within_label(name: str | None, target: Target | None, labels: Collection[str]) -> str | None:
    """Return the label that examples must share to be compared."""
    if name is None:
        return None
    label = require_label(name, labels)
    if target and label == target.label and not target.outcome:
        raise PscError(f"--within {name} names the target. Name another label, such as a topic.")
    return label


def check_within(settings: FitForecast, rows: Sequence[Mapping[str, Any]]) -> None:
    """Refuse a study's `within`, given the labels of its prompts, if it is none of them."""
    if settings.within is None:
        return
    if settings.labels and not Path(settings.labels).is_file():
        return  # Those labels may be made from the responses.
    names = {name for row in rows for name in row}
    renamed = internal.renamed_labels(names, internal.RESULT_COLUMNS)
    labels = [renamed.get(name, name) for name in names]
    if settings.labels:
        _, schema, _ = read_label_rows(Path(settings.labels))
        labels += schema.names
    target = None if settings.futures else Target(settings.target_name, labels)
    within_label(settings.within, target, labels)
