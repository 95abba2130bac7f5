"""`psc map sweep` and `psc map info`.

Their `--help` imports this module, so the modules that need torch are imported when they run.
"""

import json
from pathlib import Path
from typing import Any

import click

from psc_core import internal, kit, plugins
from psc_maps.settings import FitMap

_PATH = click.Path(path_type=Path)
_SWEPT_FIELDS = {
    "inputs": "reads",
    "form": "form",
    "parts": "parts",
    "layers": "layers",
    "kind": "kind",
    "loss": "loss",
}
"""The flags that a sweep takes several times, with the fields that they set."""
_FIT_PARAMETERS = [
    parameter
    for key, parameter in internal.parameters_of(FitMap, many=_SWEPT_FIELDS).items()
    if key not in ("output", "name")
]


@click.command(params=_FIT_PARAMETERS)
@click.option(
    "-o", "--output", type=_PATH, required=True, help="The maps are written into this folder."
)
@click.option("--db", type=_PATH, help="Add the losses to this database.")
@click.option("--run", default="default", help="Add them to the run of this name.")
def sweep(db: Path | None, run: str, **flags: Any) -> None:
    """Fit a map for every combination of the choices that are given more than once."""
    from psc_maps.fit.sweep import sweep_maps
    from psc_maps.stages.fit_map import FitMapPlan, print_losses

    evaluation = plugins().find("stage", "eval") if db else None  # Before the long work.
    grid = {}
    for key, field in _SWEPT_FIELDS.items():
        values = flags.pop(key)
        if len(values) == 1:
            flags[key] = values[0]
        elif values:
            grid[field] = values
    shared = FitMap.from_flags(flags)
    headers = sweep_maps(grid=grid, **vars(shared))
    print_losses(headers)
    if evaluation:
        tables = []
        for path in headers:
            tables += FitMapPlan(FitMap(shared.store, path)).result_tables()
        settings = evaluation.load()(tables, db, run=run)
        internal.plan_stage(evaluation.name, settings).execute()


@click.command()
@click.argument("checkpoint", metavar="MAP")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json"]),
    default="table",
    help="Print in this form.",
)
@click.option("--figure", type=_PATH, help="Draw the weights' norm by layer: .svg, .png or .pdf.")
def info(checkpoint: str, form: str, figure: Path | None) -> None:
    """Show what a MAP was fitted on, its losses, and which layers it leans on."""
    from psc_maps.map.checkpoint import load_map
    from psc_maps.map.weight_norms import draw_weight_norms, weight_norms

    fitted = load_map(checkpoint)
    header = fitted.header
    norms = weight_norms(fitted)
    if figure:
        draw_weight_norms(norms, figure)
    if form == "json":
        click.echo(json.dumps(header.model_dump(mode="json") | {"weight_norms": norms}, indent=2))
        return
    kit.print_table(["map", checkpoint], fitted.facts().items())
    _print_records("Losses", header.history)
    _print_records("Soft prompt", header.soft_prompt_history)
    norms_by_layer = [{"layer": layer, **parts} for layer, parts in norms.items()]
    _print_records("Frobenius norm of the weights", norms_by_layer)


def _print_records(title: str, records: list[dict[str, Any]]) -> None:
    """Print records that have the same keys as a table, if there are any."""
    if records:
        rows = [list(record.values()) for record in records]
        kit.print_table(list(records[0]), rows, f"\n{title}")
