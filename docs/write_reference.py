"""Writes the parts of the manual that come from the code. A test checks that they are current.

uv run python docs/write_reference.py
"""

import inspect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path

import click
import duckdb

from psc_core import ModelSpec, Workers, internal, kit
from psc_core.registry.installed import plugins
from psc_core.registry.recipes import option_parameters
from psc_core.stages.commands import find_command
from psc_eval.database.connection import SQL

MARK = "<!-- docs/write_reference.py writes the rest of this page. -->\n"
PACKAGES = ("psc-core", "psc-capture", "psc-maps", "psc-eval", "psc-cli")
SHARED_SETTINGS = {"model": ModelSpec, "worker": Workers}
POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
EXPLAINED_IMPORT = re.compile(r"# (.*)\nfrom .* as (\w+)")
COMMENTED_VIEW = re.compile(r"-- (.*)\nCREATE OR REPLACE VIEW ([a-z]\w+)")


def table_head(*titles: str) -> Iterator[str]:
    yield ""
    yield table_row(*titles)
    yield "|" + "---|" * len(titles)


def table_row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def heading(title: str) -> Iterator[str]:
    yield ""
    yield f"## {title}"


def on_one_line(text: str) -> str:
    return " ".join(text.split())


def built_in_names(kind: str) -> list[str]:
    return [entry.name for entry in plugins().of_kind(kind) if entry.plugin in PACKAGES]


def flag_table(flags: Iterable[click.Parameter], explained: set[tuple[str, str]]) -> Iterator[str]:
    """A flag that is in `explained` is only named. The others are explained, and added to it."""
    context = click.Context(click.Command("psc"), show_default=True)
    yield from table_head("Flag", "Meaning")
    repeated = []
    for flag in flags:
        usage, meaning = flag.get_help_record(context) or ("", "")
        if (usage, meaning) in explained:
            repeated.append(f"`{flag.opts[0]}`")
        else:
            yield table_row(f"`{usage}`", on_one_line(meaning))
            explained.add((usage, meaning))
    if repeated:
        yield table_row(", ".join(repeated), "As above.")


def command_section(
    name: str, command: click.Command, explained: set[tuple[str, str]]
) -> Iterator[str]:
    _, *arguments = command.collect_usage_pieces(click.Context(command))  # The first is [OPTIONS].
    yield from heading(f"`psc {' '.join([name, *arguments])}`")
    yield ""
    yield on_one_line(command.help or "")
    flags = {flag.name: flag for flag in command.params if isinstance(flag, click.Option)}
    for title, settings in SHARED_SETTINGS.items():
        shared_flags = internal.parameters_of(settings)
        if not flags.keys() >= shared_flags.keys():
            continue
        yield f"It takes the [{title} flags](#{title}-flags)."
        for key, shared_flag in shared_flags.items():
            # A command may give a flag of the same name another meaning, and then that is shown.
            if flags[key].help == shared_flag.help:
                del flags[key]
    if flags:
        yield from flag_table(flags.values(), explained)


def describe_option(parameter: inspect.Parameter) -> str:
    if parameter.kind is parameter.VAR_KEYWORD:
        return "those of its autoencoder"
    if parameter.default in (parameter.empty, None):
        return f"`{parameter.name}`"
    return f"`{parameter.name}={parameter.default}`"


def commands_page() -> Iterator[str]:
    explained_in_group: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for name in sorted(built_in_names("command")):
        command = find_command(name)
        if not isinstance(command, click.Group):
            group = name.split()[0]
            yield from command_section(name, command, explained_in_group[group])
    for title, settings in SHARED_SETTINGS.items():
        yield from heading(f"{title.title()} flags")
        yield from flag_table(internal.parameters_of(settings).values(), explained=set())
    for kind in ("decoder", "autoencoder", "scorer"):
        yield from heading(f"Options of the {kind}s")
        yield from table_head("Name", "`-O`, with the default")
        for name in built_in_names(kind):
            options = map(describe_option, option_parameters(kind, name).values())
            yield table_row(f"`{name}`", ", ".join(options))


def short_signature(name: str, value: object) -> str:
    """Return a function's name with its positional parameters. Anything else has only its name."""
    if not inspect.isfunction(value):
        return name
    parameters = inspect.signature(value).parameters.values()
    shown = [parameter.name for parameter in parameters if parameter.kind in POSITIONAL]
    if len(shown) < len(parameters):
        shown.append("...")
    return f"{name}({', '.join(shown)})"


def summary_of(name: str, value: object) -> str:
    if name == "hookimpl":  # Its docstring is pluggy's.
        return "Marks a plugin's hook."
    first_paragraph = (inspect.getdoc(value) or "").split("\n\n")[0]
    return on_one_line(first_paragraph)


def kit_section() -> Iterator[str]:
    yield from heading("`psc_core.kit`")
    yield ""
    yield "These are for the author of [a plugin](plugins.md). `help` gives their parameters."
    stub = Path(kit.__file__).with_suffix(".pyi").read_text()
    for section in stub.split("# == ")[1:]:
        yield from table_head(section.splitlines()[0], "What it is")
        for explanation, name in EXPLAINED_IMPORT.findall(section):
            yield table_row(f"`{name}`", explanation)


def python_page() -> Iterator[str]:
    for package in PACKAGES:
        module = import_module(package.replace("-", "_"))
        yield from heading(f"`{module.__name__}`")
        yield ""
        yield f"[Example](../packages/{package}/README.md)"
        yield from table_head("Name", "What it is")
        for name in module.__all__:
            value = getattr(module, name)
            yield table_row(f"`{short_signature(name, value)}`", summary_of(name, value))
    yield from kit_section()


def sql_page() -> Iterator[str]:
    with duckdb.connect() as connection:
        for script in sorted(SQL.glob("*.sql")):  # The migrations, and then the views.
            connection.execute(script.read_text())
        yield from table_head("View", "Rows", "Other columns")
        views = "".join(script.read_text() for script in sorted(SQL.glob("views*.sql")))
        for comment, view in COMMENTED_VIEW.findall(views):
            columns = [column for column in connection.table(view).columns if column != "run"]
            yield table_row(f"`{view}`", comment, ", ".join(columns))


def pages() -> dict[Path, str]:
    """Return each page as it should be: its opening as it stands, and the rest from the code."""
    writers = {"commands.md": commands_page, "python.md": python_page, "sql.md": sql_page}
    texts = {}
    for name, write_lines in writers.items():
        page = Path(__file__).with_name(name)
        opening = page.read_text("utf-8").partition(MARK)[0]
        texts[page] = opening + MARK + "".join(f"{line}\n" for line in write_lines())
    return texts


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
