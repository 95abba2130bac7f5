"""`psc`: a group whose commands all come from plugins, and are imported only when they are run."""

import logging
import os
import sys
from typing import NoReturn

import click

from psc_core import PscError, internal, kit

_QUIET = {
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}
"""psc shows its own progress. A user who sets one of these gets the library's too."""
_SPINS_BEFORE_SLEEPING = "10000"
"""By default, each of torch's OpenMP threads spins 30 times as long while it waits for the others.
That makes a model ten times slower as soon as another program wants a core."""


@click.group(
    "psc",
    cls=internal.CommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="psc-cli")
def psc() -> None:
    """Read from a language model's activations what it is about to write, and find out whether
    they tell more than the visible text.

    Start with `psc run`, which does a whole small study and ends with its finding.
    """


def main() -> None:
    """Run `psc`. A fault that the user can mend gets its message, and no traceback."""
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", _SPINS_BEFORE_SLEEPING)
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)
    try:
        sys.exit(psc.main(prog_name="psc", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "psc"
        one_line = " ".join(error.format_message().split())
        _fail(f"{one_line}\nSee `{command} --help`.", 2)
    except (PscError, OSError, click.ClickException) as error:
        _fail(str(error), 1)
    except click.Abort:
        _fail("Interrupted. Run the same command again to resume.", 130)


def _fail(message: str, status: int) -> NoReturn:
    kit.note(f"Error: {message}", style="red")
    sys.exit(status)
