"""The commands that only join the other packages."""

from psc_core.hooks import Register, hookimpl


@hookimpl
def register_commands(register: Register) -> None:
    register("run", "Run a whole study.", "psc_cli.commands:run")
    register("decode", "Guess each next paragraph with a decoder.", "psc_cli.commands:decode")
    register(
        "probe",
        "Run an experiment on where and when the plan forms.",
        "psc_cli.probe_commands:probe",
    )
    register(
        "peek",
        "Watch a model write, with a guess at each paragraph.",
        "psc_cli.probe_commands:peek",
    )
    register("plugins", "List what is installed.", "psc_cli.commands:list_plugins")
