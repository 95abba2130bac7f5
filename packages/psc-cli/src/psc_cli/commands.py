"""The two-topic probes' commands, and `psc plugins`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import click

from psc_cli.plugin import PROBES
from psc_core import Flag, plugins
from psc_core.internal import KINDS, as_options, parameters_of
from psc_core.kit import Count, Options

_FLAGS_WITHOUT_EFFECT = {
    "layers": ("window", "strength"),
    "tokens": ("strength",),
    "breaks": ("strength",),
    "steer": ("window", "step"),
}
"""For each probe, the flags of `psc intervene` that have no effect on it."""


@dataclass(frozen=True)
class _DecodingFlags:
    """The flags that a probe has besides those of `psc intervene`."""

    decoders: Annotated[Sequence[str], Flag("decoder")] = ()
    """Guess with this decoder, from those that `psc plugins` lists."""
    options: Options = None
    """Set an option of those decoders."""
    samples: Count | None = None
    """Make this many guesses at each point. The default is 4, and 2 for breaks."""


def _probe_command(name: str) -> click.Command:
    """Return the command of a two-topic probe."""

    def run(**flags: Any) -> None:
        from psc_cli.probes.two_topic import probe  # Its libraries are too slow for `--help`.

        decoders = flags.pop("decoder")
        options = as_options(flags.pop("option"))
        scorer_options = as_options(flags.pop("scorer_option"))
        probe(name, decoders=decoders, options=options, scorer_options=scorer_options, **flags)

    intervene = plugins().find("stage", "intervene").load()
    parameters = parameters_of(_DecodingFlags) | parameters_of(intervene)
    for key in ("probe", *_FLAGS_WITHOUT_EFFECT[name]):
        del parameters[key]
    return click.Command(name, callback=run, params=list(parameters.values()), help=PROBES[name])


layers = partial(_probe_command, "layers")
tokens = partial(_probe_command, "tokens")
breaks = partial(_probe_command, "breaks")
steer = partial(_probe_command, "steer")


@click.command("plugins")
def list_plugins() -> None:
    """List what is installed: stages, commands, decoders, scorers, importers and the rest."""
    registry = plugins()
    formatter = click.HelpFormatter(max_width=110)
    stage_names = {entry.name for entry in registry.of_kind("stage")}
    for kind in KINDS:
        entries = registry.of_kind(kind)
        if kind == "command":  # Every stage is a command too, and is listed only once.
            entries = [entry for entry in entries if entry.name not in stage_names]
        if entries:
            rows = [(entry.name, f"{entry.help} ({entry.plugin})") for entry in entries]
            with formatter.section(f"{kind.title()}s"):
                formatter.write_dl(rows)
    problems = registry.problems()
    if problems:
        with formatter.section("Problems"):
            formatter.write_dl(problems)
    click.echo(formatter.getvalue().rstrip())
