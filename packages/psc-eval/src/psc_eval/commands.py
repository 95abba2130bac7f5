"""`psc sql`."""

from pathlib import Path

import click


@click.command()
@click.argument("query")
@click.option(
    "--db", type=click.Path(), default="results.duckdb", help="The results are in this DuckDB file."
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "json"]),
    default="table",
    help="Print the rows in this form.",
)
def sql(query: str, db: str, form: str) -> None:
    """Run a read-only QUERY, such as "FROM summary"."""
    from psc_eval.sql import print_query

    print_query(Path(db), query, form)
