"""Writes the parts of the manual that come from the code. A test checks that they are current.

uv run python docs/write_reference.py
"""

import inspect
import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path

import click
import duckdb

from psc_core.command_options import model_options, worker_options
from psc_core.factories import option_parameters
from psc_core.registry import find_command, plugins
from psc_eval.database import SQL

MARK = "<!-- docs/write_reference.py writes the rest of this page. -->\n"
PACKAGES = ("psc-core", "psc-capture", "psc-maps", "psc-eval", "psc-cli")
SHARED = {"model": model_options(), "worker": worker_options}


def table(*header: str) -> Iterator[str]:
    yield from ("", f"| {' | '.join(header)} |", "|" + "---|" * len(header))


def row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def built_in(kind: str) -> list:
    return [entry for entry in plugins().of_kind(kind) if entry.plugin in PACKAGES]


def flags(options: Iterable[click.Parameter], context: click.Context, seen: set) -> Iterator[str]:
    """`seen` holds the rows of the command's siblings, which are only named again."""
    yield from table("Flag", "Meaning")
    again = []
    for option in options:
        flag, meaning = option.get_help_record(context) or ("", "")
        if (flag, meaning) in seen:
            again.append(f"`{option.opts[0]}`")
        else:
            yield row(f"`{flag}`", " ".join(meaning.split()))
        seen.add((flag, meaning))
    if again:
        yield row(", ".join(again), "As above.")


def commands() -> Iterator[str]:
    shared = {name: click.command()(add(lambda: None)) for name, add in SHARED.items()}
    found = {entry.name: find_command(entry.name) for entry in built_in("command")}
    for name, command in sorted(found.items()):
        seen: set = set()
        for inner, one in getattr(command, "commands", {"": command}).items():
            context = click.Context(one, show_default=True)
            usage = " ".join(filter(None, [name, inner, *one.collect_usage_pieces(context)[1:]]))
            yield from ("", f"## `psc {usage}`", "", " ".join((one.help or "").split()))
            own = {option.name: option for option in one.params if isinstance(option, click.Option)}
            for group, holder in shared.items():
                if own.keys() >= (names := {option.name for option in holder.params}):
                    own = {key: option for key, option in own.items() if key not in names}
                    yield f"It takes the [{group} flags](#{group}-flags)."
            if own:
                yield from flags(own.values(), context, seen)
    for group, holder in shared.items():
        yield from ("", f"## {group.title()} flags")
        yield from flags(holder.params, click.Context(holder, show_default=True), set())
    for kind in ("decoder", "autoencoder", "scorer"):
        yield from ("", f"## Options of the {kind}s")
        yield from table("Name", "`-O`, with the default")
        for entry in built_in(kind):
            options = [
                "those of its autoencoder"
                if one.kind is one.VAR_KEYWORD
                else f"`{key}`"
                if one.default in (one.empty, None)
                else f"`{key}={one.default}`"
                for key, one in option_parameters(kind, entry.name).items()
            ]
            yield row(f"`{entry.name}`", ", ".join(options))


def python() -> Iterator[str]:
    for package in PACKAGES:
        module = import_module(package.replace("-", "_"))
        yield from (
            "",
            f"## `{module.__name__}`",
            "",
            f"[Example](../packages/{package}/README.md)",
        )
        yield from table("Name", "What it is")
        for name in module.__all__:
            value = getattr(module, name)
            summary = " ".join((inspect.getdoc(value) or "").split("\n\n")[0].split())
            if inspect.isfunction(value):
                parameters = inspect.signature(value).parameters.values()
                needed = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
                name += f"({', '.join(needed + ['...'] * (len(needed) < len(parameters)))})"
            yield row(f"`{name}`", "Marks a plugin's hook." if name == "hookimpl" else summary)


def views() -> Iterator[str]:
    source = (SQL / "views.sql").read_text()
    with duckdb.connect() as connection:
        for script in sorted(SQL.glob("*.sql")):
            connection.execute(script.read_text())
        yield from table("View", "Rows", "Other columns")
        for comment, name in re.findall(r"-- (.*)\nCREATE OR REPLACE VIEW (\w+)", source):
            columns = [one for one in connection.table(name).columns if one != "run"]
            yield row(f"`{name}`", comment, ", ".join(columns))


def pages() -> dict[Path, str]:
    """Each page as it should be."""
    written = {}
    for name, lines in {"commands": commands, "python": python, "sql": views}.items():
        page = Path(__file__).with_name(f"{name}.md")
        opening = page.read_text("utf-8").partition(MARK)[0]
        written[page] = opening + MARK + "".join(f"{line}\n" for line in lines())
    return written


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
