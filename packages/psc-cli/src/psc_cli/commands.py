"""`psc run`, `psc decode` and `psc plugins`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import psc_cli
import psc_core
from psc_core.command_options import (
    COUNT,
    PATH,
    model_options,
    output_option,
    plugin_options,
    seed_option,
    worker_options,
)
from psc_core.registry import KINDS, plugins


@click.command()
@click.argument("study", default="quick")
@output_option("The study's folder.  [default: runs/STUDY]", required=False)
@click.option("-m", "--model", help="Study this model instead.")
@click.option("--chunks", type=PATH, help="Start from these chunks of web text.")
@click.option("--prompts", type=PATH, help="Start from these prompts.")
@click.option("--corpus", type=PATH, help="Start from this corpus.")
@click.option("--dry-run", is_flag=True, help="Only print the stages and their disk use.")
def run(**arguments: Any) -> None:
    """Run a STUDY: quick (the default), laptop, post, or a TOML file. Run it again to resume."""
    psc_cli.run_study(**arguments)


@click.command()
@click.argument("store", type=PATH)
@click.option("-d", "--decoder", required=True, help="A name from `psc plugins`.")
@plugin_options("An option of the decoder, such as k=5 or checkpoint=MAP.")
@output_option("The predictions: .parquet or .jsonl.")
@click.option("--name", help="The decoder's label in the results.")
@click.option(
    "--split",
    type=click.Choice(["test", "validation", "all"]),
    default="test",
    help="The examples to decode.",
)
@click.option("--limit", type=COUNT, help="Only N examples, the same for every decoder.")
@click.option("--samples", type=COUNT, default=1, help="Guesses for each example.")
@click.option(
    "--shuffle",
    type=click.Choice(["within", "across"]),
    help="Control: swap activations within a document, or across documents.",
)
@seed_option
@model_options(required=False)
@worker_options
def decode(store: Path, model: "psc_core.ModelSpec", **arguments: Any) -> None:
    """Guess the paragraph after each held-out boundary of a STORE."""
    opened = psc_core.Store(store)
    if psc_core.decode(
        opened, model=replace(model, name=model.name or opened.model.name), **arguments
    ):
        click.echo(arguments["output"])


@click.command("plugins")
def list_plugins() -> None:
    """List the commands, decoders, autoencoders, scorers and model backends that are installed."""
    registry, formatter = plugins(), click.HelpFormatter(max_width=110)
    for kind in KINDS:
        if entries := registry.of_kind(kind):
            with formatter.section(f"{kind.title()}s"):
                formatter.write_dl([(one.name, f"{one.help} ({one.plugin})") for one in entries])
    if problems := registry.problems():
        with formatter.section("Problems"):
            formatter.write_dl(problems)
    click.echo(formatter.getvalue().rstrip())
