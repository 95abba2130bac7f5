"""`psc map sweep`: a map for every combination of some choices."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from itertools import product
from pathlib import Path
from typing import Any

from psc_core import PscError, Store
from psc_core.kit import note, unknown
from psc_maps.fit.pipeline import write_map
from psc_maps.map.header import MapHeader
from psc_maps.settings import FitMap, Inputs, Training


def sweep_maps(
    store: Store | str | Path,
    output: str | Path,
    grid: Mapping[str, Sequence[Any]],
    *,
    inputs: Inputs | None = None,
    training: Training | None = None,
    **shared: Any,
) -> dict[Path, MapHeader]:
    """Fit a map for each combination in `grid`, whose keys are fields of `Inputs` or `Training`.

    Returns the files in the folder `output`, best on validation first. `fit_map` gets `shared`.
    """
    input_keys = {field.name for field in fields(Inputs)}
    training_keys = {field.name for field in fields(Training)}
    for key in grid:
        if key not in input_keys | training_keys:
            raise unknown("setting", key, input_keys | training_keys)
    if not grid:
        raise PscError(
            "There is nothing to sweep. Give a choice twice: --parts attention --parts mlp."
        )

    # All the settings are made first, so that a bad combination is refused before any fit.
    fits = {}
    for values in product(*grid.values()):
        choices = dict(zip(grid, values, strict=True))
        name = "_".join(f"{key}={value}" for key, value in choices.items())
        path = Path(output) / f"{name}.safetensors"
        input_choices = {key: choices[key] for key in choices.keys() & input_keys}
        training_choices = {key: choices[key] for key in choices.keys() & training_keys}
        fits[path] = FitMap(
            store,
            path,
            inputs=replace(inputs or Inputs(), **input_choices),
            training=replace(training or Training(), **training_choices),
            **shared,
        )
        fits[path].check()

    # A map with folds has learnt from more than one without, so the two cannot be ranked together.
    if not all((settings.training or Training()).is_plain_ridge for settings in fits.values()):
        fits = {path: replace(settings, folds=1) for path, settings in fits.items()}

    headers = {}
    for number, (path, settings) in enumerate(fits.items(), 1):
        note(f"Map {number} of {len(fits)}: {path.stem}")
        headers[path] = write_map(settings).header
    best_first = sorted(headers, key=lambda path: headers[path].validation_loss)
    return {path: headers[path] for path in best_first}
