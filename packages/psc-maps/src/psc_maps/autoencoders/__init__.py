"""Text autoencoders: a paragraph to a vector, and back."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from psc_core import Autoencoder
from psc_core.kit import Recipe


def default_autoencoder() -> str:
    return "sonar" if find_spec("sonar") else "keyword-writer"


def load_autoencoder(name: str, /, **options: Any) -> Autoencoder:
    """A registered autoencoder. Its models load on first use."""
    return Recipe.of("autoencoder", name, options).build()


def remembered(rows: np.ndarray, most: int) -> np.ndarray:
    """At most that many of the rows, evenly spread."""
    return rows[:: max(1, -(-len(rows) // most))]
