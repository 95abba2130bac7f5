"""Replaces a plugin's English defaults with those that it offers for another language."""

from collections.abc import Mapping
from typing import Any

from psc_core.base.errors import PscError
from psc_core.registry.installed import plugins
from psc_core.store.reader import Store
from psc_core.text.languages import ENGLISH, language_of

_SAMPLED_SHARDS = 16


class NoDefaultError(PscError):
    """A plugin has no default for the language of the text, and the user has given no value."""


def options_for_language(
    kind: str, name: str, options: Mapping[str, Any] | None, language: str
) -> dict[str, Any]:
    """Add to the user's options what the plugin's `defaults_for` gives for the language."""
    given = {key.replace("-", "_"): value for key, value in (options or {}).items()}
    factory = plugins().find(kind, name).load()
    if language == ENGLISH or not hasattr(factory, "defaults_for"):
        return given
    defaults = dict(factory.defaults_for(language))
    for key, value in defaults.items():
        if value is None and key not in given:
            flag = f"{name}.{key}" if kind == "scorer" else key
            raise NoDefaultError(
                f"The references are mostly not English ({language}), and {name} has no default "
                f"{key} for that language. Name one with -O {flag}=NAME."
            )
    return defaults | given


def language_of_store(store: Store) -> str:
    """Return the language of a store's references, judged from shards all along it."""
    step = max(1, len(store.shards) // _SAMPLED_SHARDS)
    references = store.rows(["reference"], shards=store.shards[::step])["reference"]
    return language_of(references.to_pylist())
