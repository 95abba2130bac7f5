"""`psc eval`, `psc sql` and `psc report`."""

from pathlib import Path
from typing import Any

import click

import psc_eval
from psc_core.command_options import PATH, output_option, plugin_options

_db_option = click.option("--db", type=PATH, default="results.duckdb", help="The results database.")


@click.command("eval")
@click.argument("files", metavar="PREDICTIONS...", type=PATH, nargs=-1, required=True)
@_db_option
@click.option(
    "-s",
    "--scorer",
    "scorers",
    multiple=True,
    help="A name from `psc plugins`.  [default: cosine, bleu, rouge, length, repetition]",
)
@plugin_options("A scorer's option, such as rubric.model=gpt-4o.")
@click.option("--run", default="default", help="The run to add to.")
@click.option("--replace", is_flag=True, help="Drop the run's earlier rows of these decoders.")
@click.option("--quiet", is_flag=True, help="Do not print the comparison.")
def evaluate(options: dict[str, str], quiet: bool, **arguments: Any) -> None:
    """Score tables of PREDICTIONS into the database. It takes in maps' losses too."""
    from psc_core.terminal import print_table
    from psc_eval.findings import Findings

    by_scorer: dict[str, dict[str, str]] = {}
    for key, value in options.items():
        scorer, _, name = key.rpartition(".")
        if not scorer and len(arguments["scorers"]) != 1:
            raise click.UsageError(f"Say whose option it is: -O SCORER.{key}={value}")
        by_scorer.setdefault(scorer or arguments["scorers"][0], {})[name] = value
    psc_eval.evaluate(options=by_scorer, **arguments)
    found = Findings(arguments["db"], arguments["run"])
    for one in (
        () if quiet else (found.maps(), found.curves(), found.headline(2), found.activation_gain())
    ):
        if one.rows:
            print_table(one.columns, one.rows, f"\n{one.title}")
            click.echo(one.remark)


@click.command()
@click.argument("query")
@_db_option
@click.option("--format", "form", type=click.Choice(["table", "csv", "json"]), default="table")
def sql(query: str, db: Path, form: str) -> None:
    """Run a read-only QUERY, such as "FROM summary"."""
    from psc_eval.querying import print_query

    print_query(db, query, form)


@click.command()
@_db_option
@output_option("The page.", required=False, default="report.html")
@click.option("--run", help="Only this run.  [default: all]")
@click.option("--figures", type=PATH, help="Also save each figure in this folder, as SVG and PNG.")
def report(**arguments: Any) -> None:
    """Write the results as one HTML file that opens offline."""
    psc_eval.write_report(**arguments)
    click.echo(arguments["output"])
