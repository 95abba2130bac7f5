"""`psc prompts`, `psc generate`, `psc capture` and `psc intervene`."""

from typing import Any

import click

import psc_capture
from psc_core.command_options import (
    COUNT,
    PATH,
    model_options,
    output_option,
    pair_options,
    plugin_options,
    seed_option,
    stacked,
    worker_options,
)

_writing_options = stacked(
    click.option("--limit", type=COUNT, help="Use only the first N rows."),
    click.option("--temperature", default=0.3, help="0 takes the likeliest token."),
    seed_option,
    click.option("--api-base", metavar="URL", help="Let this OpenAI-compatible server write."),
    click.option("--concurrency", type=COUNT, default=32, help="Requests to it at one time."),
    model_options(),
    worker_options,
)


@click.command()
@click.argument("chunks", type=PATH)
@output_option("The prompts: .jsonl or .parquet.")
@click.option("--column", default="text", help="The column that holds the chunks.")
@_writing_options
def prompts(**arguments: Any) -> None:
    """Turn CHUNKS of web text into writing prompts."""
    if psc_capture.write_prompts(**arguments):
        click.echo(arguments["output"])


@click.command()
@click.argument("prompts", type=PATH)
@output_option("The corpus: .jsonl or .parquet.")
@click.option("--column", default="prompt", help="The column that holds the prompts.")
@click.option("--max-new-tokens", type=COUNT, default=1024, help="The longest response.")
@click.option("--top-k", type=COUNT, default=50, help="Sample among this many tokens.")
@_writing_options
def generate(**arguments: Any) -> None:
    """Have a model write a response to each of the PROMPTS."""
    if psc_capture.generate(**arguments):
        click.echo(arguments["output"])


@click.command()
@click.argument("corpus", type=PATH)
@output_option("The store: a folder.")
@click.option("--column", default="prompt", help="The column that holds the prompts.")
@click.option("--layers", help="Keep only these, counted from 0, such as 0,4,16-27.")
@click.option("--held-out", default=0.1, help="The share of test, and again of validation.")
@model_options()
@worker_options
def capture(**arguments: Any) -> None:
    """Store the residual stream at every paragraph boundary of a CORPUS."""
    if psc_capture.capture(**arguments):
        click.echo(arguments["output"])


@click.command()
@click.argument(
    "probe", type=click.Choice(["layers", "tokens", "breaks", "steer"]), metavar="PROBE"
)
@output_option("A folder for the pairs and the store.")
@pair_options("layers", "tokens", "steer")
@click.option("--scorer", default="cosine", help="Measures whether the model followed a prompt.")
@plugin_options("An option of that scorer.", "--scorer-option", "scorer_options")
@seed_option
@model_options()
def intervene(**arguments: Any) -> None:
    """Write the store of a PROBE (layers, tokens, breaks or steer), to decode it yourself."""
    for store in psc_capture.intervene(**arguments):
        click.echo(store)
