"""`psc map fit`, `psc map sweep` and `psc map info`."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

import psc_maps
from psc_core.command_options import (
    COUNT,
    PATH,
    output_option,
    plugin_options,
    seed_option,
    stacked,
)
from psc_maps.settings import CHOICES, Inputs, Training

Command = Callable[..., Any]
_CHOICES_HELP = {
    "kind": "auto is ridge where it fits in memory, and else linear.",
    "reads": "context is the control that sees only the visible text.",
    "form": "What each part adds, or the summed stream after it.",
    "parts": "Which parts of a layer.",
    "layers": "Such as 16-27, counted from 0.  [default: the last 3/7]",
    "loss": "What linear and mlp minimise.",
}


def _fit_options(multiple: bool) -> Callable[[Command], Command]:
    defaults = vars(Inputs()) | vars(Training())
    choices = [
        click.option(
            "--inputs" if name == "reads" else f"--{name}",
            name,
            type=click.Choice(CHOICES[name]) if name in CHOICES else str,
            multiple=multiple,
            default=() if multiple else defaults[name],
            help=help,
        )
        for name, help in _CHOICES_HELP.items()
    ]
    numbers = [
        click.option(f"--{name.replace('_', '-')}", type=kind, default=defaults[name], help=help)
        for name, kind, help in (
            ("penalty", float, "Ridge's.  [default: the best on validation]"),
            ("epochs", COUNT, "For linear and mlp. The best one is kept."),
            ("batch_size", COUNT, "Rows in a step."),
            ("learning_rate", float, "Adam's, in the first epoch."),
            ("decay", float, "The learning rate's factor for each epoch."),
            ("weight_decay", click.FloatRange(min=0), "[default: 1e-7 for linear, 2e-5 for mlp]"),
            ("hidden", COUNT, "The width of the mlp's two layers."),
            ("dropout", click.FloatRange(0, 1), "The mlp's."),
            ("soft_prompt", click.IntRange(min=0), "Epochs of a soft prompt for guided. Try 2."),
        )
    ]
    others = [
        seed_option,
        click.option("--autoencoder", help="[default: sonar if installed, else keyword-writer]"),
        plugin_options("An option of the autoencoder."),
        click.option("--device", default="auto", help="cpu, cuda:0, or auto."),
        click.option("--memory", type=float, help="Gigabytes that ridge may use.  [default: half]"),
        click.option("-m", "--model", help="For a soft prompt: where the store's model is now."),
    ]
    return stacked(*choices, *numbers, *others)


def _grouped(given: dict[str, Any]) -> dict[str, Any]:
    """The options, with those of `Inputs` and `Training` gathered into those objects."""
    groups = {
        name: kind(**{f.name: given.pop(f.name) for f in fields(kind) if f.name in given})
        for name, kind in (("inputs", Inputs), ("training", Training))
    }
    return given | groups


def _print_headers(headers: dict[Path, Any]) -> None:
    from psc_core.terminal import note, print_table

    print_table(
        ["map", "kind", "train loss", "validation loss", "retrieval", "among"],
        [
            (
                path.stem,
                h.training.kind,
                h.train_loss,
                h.validation_loss,
                h.validation_retrieval,
                h.retrieval_candidates,
            )
            for path, h in headers.items()
        ],
    )
    if all(header.validation_loss >= 1 for header in headers.values()):
        note("A loss of 1 is about what guessing the mean gives. More documents would help.")


@click.group("map")
def map_group() -> None:
    """Fit and inspect maps from activations to an autoencoder's vectors."""


@map_group.command()
@click.argument("store", type=PATH)
@output_option("The map: a .safetensors file.")
@click.option("--name", help="Its name in the results.  [default: the file's]")
@_fit_options(multiple=False)
def fit(**given: Any) -> None:
    """Fit a map on the training split of a STORE."""
    _print_headers({given["output"]: psc_maps.fit_map(**_grouped(given)).header})


@map_group.command()
@click.argument("store", type=PATH)
@output_option("A folder for the maps.")
@click.option("--db", type=PATH, help="Add the losses to this database.")
@click.option("--run", default="default", help="The run in it.")
@_fit_options(multiple=True)
def sweep(db: Path | None, run: str, **given: Any) -> None:
    """Fit a map for every combination of the choices that are given more than once."""
    from psc_core.registry import find_command
    from psc_maps.held_out import losses_path

    evaluate = find_command("eval") if db else None
    choices = {name: given.pop(name) for name in _CHOICES_HELP}
    given |= {name: values[0] for name, values in choices.items() if len(values) == 1}
    grid = {name: values for name, values in choices.items() if len(values) > 1}
    headers = psc_maps.sweep_maps(grid=grid, **_grouped(given))
    _print_headers(headers)
    if evaluate:
        tables = [str(losses_path(path)) for path in headers]
        evaluate.main(
            [f"--db={db}", f"--run={run}", "--quiet", "--", *tables], standalone_mode=False
        )


@map_group.command()
@click.argument("checkpoint", metavar="MAP")
@click.option("--format", "form", type=click.Choice(["table", "json"]), default="table")
@click.option("--figure", type=PATH, help="Draw the weights' norm by layer: .svg, .png or .pdf.")
def info(checkpoint: str, form: str, figure: Path | None) -> None:
    """Show what a MAP was fitted on, its losses, and which layers it leans on."""
    import json

    from psc_core.terminal import print_table
    from psc_maps.weight_norms import draw_weight_norms, weight_norms

    fitted = psc_maps.load_map(checkpoint)
    header, norms = fitted.header, weight_norms(fitted)
    if figure:
        draw_weight_norms(norms, figure)
    if form == "json":
        click.echo(json.dumps(header.model_dump(mode="json") | {"weight_norms": norms}, indent=2))
        return

    def listed(values: dict[str, Any]) -> str:
        return ", ".join(f"{key} {value}" for key, value in values.items() if value is not None)

    facts = {
        "model": f"{header.model.name} ({header.model.revision[:12]}, {header.model.dtype})",
        "inputs": f"{listed(vars(header.inputs))}: {len(fitted.inputs.mean):,} wide",
        "autoencoder": f"{header.autoencoder} ({header.encoder})",
        "fit": f"{header.training.kind}, {header.training.loss}",
        "data": listed(header.data),
        "train_loss": f"{header.train_loss:.4f}",
        "validation_loss": f"{header.validation_loss:.4f}",
        "validation_retrieval": f"{header.validation_retrieval:.1%} "
        f"among {header.retrieval_candidates}",
        "packages": listed(header.packages),
    }
    print_table(["map", checkpoint], facts.items())
    for title, history in ("Losses", header.history), ("Soft prompt", header.soft_prompt_history):
        if history:
            print_table(list(history[0]), (list(row.values()) for row in history), f"\n{title}")
    if norms:
        rows = ([layer, *parts.values()] for layer, parts in norms.items())
        print_table(["layer", *next(iter(norms.values()))], rows, "\nFrobenius norm of the weights")
