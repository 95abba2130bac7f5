"""The built-in readers. Those of words and of tokens have modules of their own."""

from collections.abc import Iterator, Mapping

import numpy as np

from psc_core import Examples, Reader, internal, kit
from psc_maps.autoencoders.sentence_encoder import DEFAULT_ENCODER

_KNOT_QUANTILES = np.linspace(0, 1, 8, endpoint=False)
_FIRST_UNITS = 12


class Activations(Reader):
    reads = ("activations",)
    description = "the stream after one layer"

    def features(self, examples: Examples) -> Iterator[tuple[str, kit.Floats]]:
        return ((site, examples.activations(site)) for site in examples.sites)


class Embedded(Reader):
    reads = ("context",)
    description = "embeddings of all the visible text"

    def __init__(self, encoder: str = DEFAULT_ENCODER) -> None:
        self.encoder = encoder
        self.provenance = {"revision": kit.revision_of(encoder)}

    @classmethod
    def defaults_for(cls, language: str) -> Mapping[str, str]:
        """Choose an encoder that can read the text, or the activations would look too good."""
        return {"encoder": internal.MULTILINGUAL_ENCODER}

    def features(self, examples: Examples) -> Iterator[tuple[str, kit.Floats]]:
        yield "", examples.embeddings(self.encoder)


class Position(Reader):
    """Reads a piecewise linear curve in each measure, and a level for each of the first units."""

    reads = ("context",)
    description = "only how far the response has come"

    def features(self, examples: Examples) -> Iterator[tuple[str, kit.Floats]]:
        places = examples.places()
        columns = [places["units"][:, None] == np.arange(_FIRST_UNITS)]
        for values in places.values():
            knots = np.unique(np.quantile(values[examples.training], _KNOT_QUANTILES))
            columns.append(np.maximum(0, values[:, None] - knots))
        yield "", np.hstack(columns).astype(np.float32)
