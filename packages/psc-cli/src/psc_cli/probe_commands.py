"""`psc probe` and `psc peek`."""

from functools import partial
from typing import Any

import click

import psc_cli
import psc_core
from psc_core.command_options import (
    COUNT,
    PATH,
    model_options,
    output_option,
    pair_options,
    plugin_options,
    seed_option,
    stacked,
)

_PROBES = {
    "layers": "Mix two prompts' streams by layer, and see which one the guess follows.",
    "tokens": "Decode at each token around a boundary.",
    "breaks": "Insert a paragraph break early or late, and see where the model turns.",
    "steer": "In the full context, move the boundary's stream towards another prompt's.",
}
_shared_options = stacked(
    output_option("A folder for results.duckdb, report.html and the steps between."),
    click.option("-d", "--decoder", "decoders", multiple=True, help="A name from `psc plugins`."),
    plugin_options("An option of those decoders."),
    click.option("-s", "--scorer", default="cosine", help="The measure of similarity."),
    plugin_options("An option of that scorer.", "--scorer-option", "scorer_options"),
    seed_option,
)


@click.group()
def probe() -> None:
    """Run one of the experiments that ask where, when and whether the stream holds a plan."""


def _two_topic_probe(name: str, /, **arguments: Any) -> None:
    psc_cli.probe(name, **arguments)


for _name, _help in _PROBES.items():
    _samples = click.option(
        "--samples", type=COUNT, help="Guesses at each point.  [default: 4, and 2 for breaks]"
    )
    _options = stacked(_shared_options, _samples, pair_options(_name), model_options())
    probe.command(_name, help=_help, short_help=_help)(_options(partial(_two_topic_probe, _name)))


@probe.command(short_help="Map the stream to paragraphs further and further ahead.")
@click.argument("store", type=PATH)
@_shared_options
@click.option("--ahead", type=COUNT, default=3, help="The furthest paragraph. 1 is the next.")
@click.option("--targets", type=PATH, help="A table with a `text` for each document `id`.")
@click.option("--autoencoder", default="nearest-paragraph", help="The maps' autoencoder.")
@plugin_options("An option of that autoencoder.", "--autoencoder-option", "autoencoder_options")
@click.option("--limit", type=COUNT, default=200, help="Test examples to decode at each horizon.")
@click.option("--samples", type=COUNT, default=1, help="Guesses for each example.")
@model_options(required=False)
def horizon(**arguments: Any) -> None:
    """Map a STORE to paragraphs further and further ahead, each beside its context control."""
    psc_cli.probe_horizon(**arguments)


@click.command()
@click.argument("prompt")
@click.option("-d", "--decoder", default="continuation", help="A name from `psc plugins`.")
@plugin_options("An option of the decoder.")
@click.option("-s", "--scorer", default="cosine", help="The measure of similarity, or none.")
@click.option("--max-new-tokens", type=COUNT, default=512, help="The longest response.")
@click.option("--temperature", default=0.3, help="The response's.")
@seed_option
@model_options()
def peek(scorer: str, **arguments: Any) -> None:
    """Answer a PROMPT, showing a guess at each paragraph before the model writes it."""
    from psc_core.terminal import printable

    def show(label: str, text: str, **style: Any) -> None:
        lines = printable(text).replace("\n", "\n" + " " * 8)
        click.echo(click.style(f"{label:8}", bold=True) + click.style(lines, **style))

    for glimpse in psc_core.peek(scorer=None if scorer == "none" else scorer, **arguments):
        show("guess", glimpse.guess, fg="cyan")
        show("wrote", glimpse.paragraph or "(the response ended)")
        if (similarity := glimpse.similarity) is not None:
            show(scorer, f"{similarity:.2f}")
        click.echo()
