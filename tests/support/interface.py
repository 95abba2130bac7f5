"""All that a user's program may rely on. Run as a script, it prints that as JSON."""

import inspect
import json
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import click

import psc_core
import psc_eval
from psc_cli.main import psc

PACKAGES = ("psc_core", "psc_capture", "psc_maps", "psc_eval", "psc_cli")


def parameters(function):
    """By name: the place, for one that can be passed by position, and the default."""
    found = {}
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind)
        facts = {"place": place} if one.kind < one.VAR_POSITIONAL else {}
        plain = isinstance(one.default, str | int | float | tuple | None)
        if one.default is not one.empty:
            facts["default"] = repr(one.default) if plain else "..."
        found[stars or one.name] = facts
    return found


def members(kind):
    found = {"__init__": parameters(kind)} if not issubclass(kind, Exception) else {}
    for base in reversed([one for one in kind.__mro__ if one.__module__.startswith("psc_")]):
        for name in [*vars(base), *inspect.get_annotations(base)]:
            if not name.startswith(("_", "model_")):
                member = getattr(kind, name, None)
                method = inspect.isfunction(member) or inspect.ismethod(member)
                found[name] = parameters(member) if method else {}
    return found


def names():
    found = {}
    for module in map(import_module, PACKAGES):
        for name in module.__all__:
            value = getattr(module, name)
            describe = members if inspect.isclass(value) else parameters
            found[f"{module.__name__}.{name}"] = describe(value)
    return found


def commands(command=psc, name="psc"):
    context, flags = click.Context(command), {}
    for place, one in enumerate(p for p in command.params if isinstance(p, click.Argument)):
        flags[f"argument {place}"] = {"required": one.required, "many": one.nargs == -1}
    for one in (p for p in command.params if isinstance(p, click.Option)):
        facts = {"required": one.required, "many": one.multiple, "switch": one.is_flag}
        facts["choices"] = dict.fromkeys(getattr(one.type, "choices", ()), True)
        default = one.to_info_dict()["default"]
        if default not in (None, ()) and not one.is_flag:
            facts["default"] = list(default) if one.multiple else default
        flags |= dict.fromkeys(one.opts, facts)
    found = {name: flags}
    for inner in command.list_commands(context) if isinstance(command, click.Group) else ():
        found |= commands(command.get_command(context, inner), f"{name} {inner}")
    return found


def plugin_options():
    return {
        f"{one.kind} {one.name}": parameters(one.load())
        for kind in ("decoder", "autoencoder", "scorer", "model")
        for one in psc_core.plugins().of_kind(kind)
    }


def views():
    with TemporaryDirectory() as folder:
        table, db = Path(folder, "p.csv"), Path(folder, "r.duckdb")
        table.write_text("example,decoder,text,reference\n1,d,a,a\n")
        psc_eval.evaluate(table, db, scorers=["length"])
        sql = """SELECT table_name, column_name, column_index, data_type FROM duckdb_columns()
            WHERE NOT internal AND NOT starts_with(table_name, '_') ORDER BY 1, 3"""
        found = {}
        for view, column, place, kind in psc_eval.query(db, sql).values:
            found.setdefault(view, {})[column] = {"place": place, "type": kind}
    return found


def interface():
    parts = {"names": names, "commands": commands, "options": plugin_options, "views": views}
    return json.loads(json.dumps({name: part() for name, part in parts.items()}))


if __name__ == "__main__":
    sections = (
        f' "{name}": {{\n'
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in part.items())
        + "\n }"
        for name, part in interface().items()
    )
    print("{\n" + ",\n".join(sections) + "\n}")
