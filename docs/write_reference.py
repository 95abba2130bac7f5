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

from psc_core import ModelSpec, Workers, kit
from psc_core.registry.installed import plugins
from psc_core.registry.recipes import option_parameters
from psc_core.stages.commands import find_command
from psc_eval.database.connection import SQL

MARK = "<!-- docs/write_reference.py writes the rest of this page. -->\n"
PACKAGES = ("psc-core", "psc-capture", "psc-maps", "psc-eval", "psc-cli")
SHARED = {"model": ModelSpec, "worker": Workers}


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
    shared = {name: kit.parameters_of(kind) for name, kind in SHARED.items()}
    seen: dict[str, set] = {}
    for name in sorted(entry.name for entry in built_in("command")):
        if isinstance(command := find_command(name), click.Group):
            continue
        context = click.Context(command, show_default=True)
        usage = " ".join([name, *command.collect_usage_pieces(context)[1:]])
        yield from ("", f"## `psc {usage}`", "", " ".join((command.help or "").split()))
        own = {one.name: one for one in command.params if isinstance(one, click.Option)}
        for title, common in shared.items():
            if own.keys() >= common.keys():
                # A command's own flag of the same name stays.
                own = {k: v for k, v in own.items() if k not in common or v.help != common[k].help}
                yield f"It takes the [{title} flags](#{title}-flags)."
        if own:
            yield from flags(own.values(), context, seen.setdefault(name.split()[0], set()))
    for title, common in shared.items():
        yield from ("", f"## {title.title()} flags")
        yield from flags(common.values(), click.Context(command, show_default=True), set())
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
    yield from ("", "## `psc_core.kit`", "", "[What a stage is built from](plugins.md#a-stage).")
    yield from table("For", "Names")
    for section in Path(kit.__file__).with_suffix(".pyi").read_text().split("# ")[2:]:
        names = ", ".join(f"`{name}`" for name in re.findall(r" as (\w+)", section))
        yield row(section.splitlines()[0], names)


def views() -> Iterator[str]:
    source = (SQL / "views.sql").read_text()
    with duckdb.connect() as connection:
        for script in sorted(SQL.glob("*.sql")):
            connection.execute(script.read_text())
        yield from table("View", "Rows", "Other columns")
        for comment, name in re.findall(r"-- (.*)\nCREATE OR REPLACE VIEW ([a-z]\w+)", source):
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
