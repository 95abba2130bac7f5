"""Text autoencoders: a paragraph to a vector, and back."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np

from psc_core import Autoencoder
from psc_core.kit import ENGLISH, Recipe, options_for_language


def default_autoencoder() -> str:
    return "sonar" if find_spec("sonar") else "keyword-writer"


def autoencoder_recipe(
    name: str | None, options: Mapping[str, Any] | None, language: str
) -> Recipe:
    """Return the user's autoencoder, with what they left open chosen for the texts' language."""
    if not name:
        name = default_autoencoder()
        # Its writer knows only English, while a paragraph that is looked up is in any language.
        if name == "keyword-writer" and language != ENGLISH and not options:
            name = "nearest-paragraph"
    return Recipe.of(
        "autoencoder", name, options_for_language("autoencoder", name, options, language)
    )


def load_autoencoder(name: str, /, **options: Any) -> Autoencoder:
    """A registered autoencoder. Its models load on first use."""
    return Recipe.of("autoencoder", name, options).build()


def remembered(rows: np.ndarray, most: int) -> np.ndarray:
    """At most that many of the rows, evenly spread."""
    return rows[:: max(1, -(-len(rows) // most))]
