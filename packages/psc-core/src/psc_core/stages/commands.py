"""Makes Click commands of the registered stages, and finds any command by its name."""

import inspect
import re
from typing import Any

import click

from psc_core.base.fields import flat_settings
from psc_core.base.settings import Settings
from psc_core.registry.installed import plugins
from psc_core.stages.flags import parameters_of
from psc_core.stages.stage import plan_stage

_GLOSSARY = {
    r"\bcorpus": "A corpus is prompts with their responses: a table, logs or an hf:// data set.",
    r"\bunits?\b": "A unit is the stretch of text that is guessed, such as a paragraph.",
    r"\bboundar": "A boundary is the last token before a paragraph or other unit.",
    r"\bstore": "A store is the folder of activations that `psc capture` writes.",
    r"\bdecoder": "A decoder guesses what the model wrote next.",
    r"\bmaps?\b": "A map predicts a vector for the meaning of the next unit.",
    r"\bautoencoder": "An autoencoder turns text into such a vector, and back.",
    r"\bscorer": "A scorer compares a guess with the true text.",
    r"\bsplit": "The examples are split into train, validation and test.",
}
"""By a word's pattern, the sentence that ends the help of each command that uses the word."""


class CommandGroup(click.Group):
    """The registered commands whose names start with a word, such as `map`. They load on use."""

    prefix = ""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._help_by_name())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        return find_command(self.prefix + cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(self._help_by_name().items()))

    def _help_by_name(self) -> dict[str, str]:
        """Return the help of each command that is directly in this group, in sorted order."""
        helps = {}
        for entry in plugins().of_kind("command"):
            name = entry.name.removeprefix(self.prefix)
            if entry.name.startswith(self.prefix) and " " not in name:
                helps[name] = entry.help
        return dict(sorted(helps.items()))


def find_command(name: str) -> click.Command:
    """Import the command of a full name, such as `map fit`."""
    entry = plugins().find("command", name)
    factory = entry.load()
    if factory is CommandGroup:
        group = CommandGroup(name, help=entry.help)
        group.prefix = f"{name} "
        return group
    if isinstance(factory, type) and issubclass(factory, Settings):
        return _command_of_stage(name, factory)
    if isinstance(factory, click.Command):
        return factory
    return factory()


def _command_of_stage(name: str, settings_class: type[Settings]) -> click.Command:
    def run(**flags: Any) -> None:
        plan = plan_stage(name, settings_class.from_flags(flags))
        plan.present(plan.execute())

    first_paragraph = (inspect.getdoc(settings_class) or "").partition("\n\n")[0]
    return click.Command(
        name,
        callback=run,
        params=list(parameters_of(settings_class).values()),
        help=first_paragraph,
        epilog=_explain_words(first_paragraph, settings_class),
    )


def _explain_words(description: str, settings_class: type[Settings]) -> str:
    """Return the glossary's sentences for the words that a command's help uses."""
    texts = [description]
    for key, setting in flat_settings(settings_class).items():
        shows_help = setting.help and not setting.flag.argument
        texts.append(setting.help if shows_help else key)
    whole_help = " ".join(texts)
    return " ".join(text for word, text in _GLOSSARY.items() if re.search(word, whole_help))
