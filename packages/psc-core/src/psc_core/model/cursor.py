"""A cursor follows one text as it grows or is edited, and reads and continues it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from psc_core.base.errors import PscError
from psc_core.io.digests import derive_seed
from psc_core.model.generator import Generation, Generator
from psc_core.model.request import Floats, Request
from psc_core.model.sampling import Sampling
from psc_core.model.token_text import TokenText

if TYPE_CHECKING:
    from psc_core.model.protocol import LanguageModel


class Cursor(Generator):
    """Works for any model, by reading the whole text at each call.

    A backend that can keep a text's keys and values derives its own, and reads only what is new.
    """

    reads_transplants = False
    """Whether `streams` takes a request with transplants."""

    def __init__(self, model: "LanguageModel") -> None:
        self.model = model

    def advance(self, request: Request, sampling: Sampling) -> Generation:
        """Write one more token, or several up to where `sampling.until` holds.

        The result is `finished` only if the model has ended its text. Its `text` is not set.
        """
        seed = derive_seed(request.seed, len(request.tokens))
        sampling = replace(sampling, one_paragraph=False)
        [generation] = self.model.generate([replace(request, seed=seed)], sampling)
        output = request.tokens[len(request.tokens) - request.written :]
        written = TokenText(self.model.detokenize, [*output, *generation.tokens])
        is_paused = sampling.until is not None and sampling.until(written.text, written.ends)
        has_ended = generation.finished and not (is_paused and generation.tokens)
        return Generation("", generation.tokens, has_ended)

    def streams(self, request: Request, positions: Sequence[int], sites: Sequence[str]) -> Floats:
        """`[positions, sites, d_model]`: the stream at some positions, which ascend."""
        if request.transplants:
            raise PscError("The way that this model runs cannot read a stream after a transplant.")
        return self.model.streams([request.tokens], [positions], sites)

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> Sequence[Generation]:
        """What the model's own `generate` gives, for requests that start as the text does."""
        return self.model.generate(requests, sampling)
