"""Chooses an autoencoder, builds it, and says which vector space it has."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from psc_core import Autoencoder
from psc_core.internal import ENGLISH, options_for_language
from psc_core.kit import Recipe, digest


def default_autoencoder() -> str:
    return "sonar" if find_spec("sonar") else "keyword-writer"


def autoencoder_recipe(
    name: str | None, options: Mapping[str, Any] | None, language: str
) -> Recipe:
    """Return the user's autoencoder, with what they left open chosen for the texts' language."""
    if not name:
        name = default_autoencoder()
        # keyword-writer writes only English, while nearest-paragraph looks up any language.
        if name == "keyword-writer" and language != ENGLISH and not options:
            name = "nearest-paragraph"
    options = options_for_language("autoencoder", name, options, language)
    return Recipe.of("autoencoder", name, options)


def encoder_recipe(encoder: str) -> Recipe:
    """Return the lightest autoencoder around a sentence encoder, for callers that only encode."""
    return Recipe.of("autoencoder", "nearest-paragraph", {"encoder": encoder})


def load_autoencoder(name: str, /, **options: Any) -> Autoencoder:
    """A registered autoencoder. Its models load on first use."""
    return Recipe.of("autoencoder", name, options).build()


@dataclass(frozen=True)
class EncoderIdentity:
    """Autoencoders with the same identity give the same vectors, and share cached ones."""

    name: str
    revision: str | None
    """What stands for the encoder's weights, if that is known."""


def encoder_identity(autoencoder: Autoencoder, recipe: Recipe) -> EncoderIdentity:
    """Return what the autoencoder says of its encoder, or else what its options imply."""
    name = autoencoder.encoder or f"{recipe.name} {digest(recipe.settings)}"
    if autoencoder.encoder_revision:
        return EncoderIdentity(name, autoencoder.encoder_revision)
    return EncoderIdentity(name, digest(recipe.files) if recipe.files else None)
