"""Decides which readers are fitted, and with which options."""

from collections.abc import Sequence

from psc_core import PscError, internal, kit


def reader_recipes(
    added: Sequence[str] = (),
    options: kit.Options = None,
    no_context: bool = False,
    language: str = "en",
) -> list["kit.Recipe"]:
    """Return the readers to fit: the built-in ones, and those that were added."""
    names = ["activations", "words", "context", "position"]
    if no_context:
        names.remove("context")
    names = list(dict.fromkeys([*names, *added]))
    options_of = internal.options_by_name(options, added, "reader")
    for name in options_of:
        if name not in names:
            raise PscError(f"There are options for the reader {name!r}, but no --reader {name}.")
    recipes = []
    for name in names:
        chosen = internal.options_for_language("reader", name, options_of.get(name), language)
        recipes.append(kit.Recipe.of("reader", name, chosen))
    return recipes
