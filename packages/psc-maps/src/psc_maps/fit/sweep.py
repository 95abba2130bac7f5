"""`psc map sweep`: a map for every combination of some choices."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from itertools import product
from pathlib import Path
from typing import Any

from psc_core import PscError, Store
from psc_core.kit import note, unknown
from psc_maps.fit.pipeline import write_map
from psc_maps.map.checkpoint import MapHeader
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
    inputs, training = inputs or Inputs(), training or Training()
    of_inputs, of_training = ({field.name for field in fields(one)} for one in (inputs, training))
    for key in grid.keys() - of_inputs - of_training:
        raise unknown("setting", key, of_inputs | of_training)
    if not grid:
        raise PscError(
            "There is nothing to sweep. Give a choice twice: --parts attention --parts mlp."
        )
    plans = {}
    for values in product(*grid.values()):
        chosen = dict(zip(grid, values, strict=True))
        name = "_".join(f"{key}={value}" for key, value in chosen.items())
        plans[Path(output) / f"{name}.safetensors"] = (
            replace(inputs, **{key: chosen[key] for key in chosen.keys() & of_inputs}),
            replace(training, **{key: chosen[key] for key in chosen.keys() & of_training}),
        )
    headers = {}
    for number, (path, (reading, fitting)) in enumerate(plans.items(), 1):
        note(f"Map {number} of {len(plans)}: {path.stem}")
        settings = FitMap(store, path, inputs=reading, training=fitting, **shared)
        headers[path] = write_map(settings).header
    return dict(sorted(headers.items(), key=lambda item: item[1].validation_loss))
