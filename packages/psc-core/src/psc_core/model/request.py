"""What a model is asked to continue or to score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from psc_core.base.errors import PscError
from psc_core.corpus.document import Document
from psc_core.model.sampling import Sampling

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Transplant:
    """Values that overwrite the stream at one token."""

    stream: Floats
    """`[sites, d_model]`"""
    position: int = -1
    sites: Sequence[str] | None = None
    """Sites between blocks. By default all of them, as `block_sites` lists them."""


@dataclass(frozen=True)
class Request:
    """One text to continue."""

    tokens: Sequence[int]
    seed: int = 0
    transplants: Sequence[Transplant] = ()
    bias: Mapping[int, float] = field(default_factory=dict)
    """Added to the logit of each of these tokens, until it has been written once."""
    written: int = 0
    """How many of the last `tokens` count as output already."""
    conversation: Document | None = None
    """In place of `tokens`, for a generator that applies the chat template itself."""
    max_new_tokens: int | None = None
    """A lower limit than the sampling's, for this request alone."""

    def __post_init__(self) -> None:
        if self.max_new_tokens is not None and self.max_new_tokens < 1:
            raise PscError("The max_new_tokens of a request must be 1 or more.")

    def token_limit(self, sampling: Sampling) -> int:
        """The most tokens that may be written for this request."""
        return min(self.max_new_tokens or sampling.max_new_tokens, sampling.max_new_tokens)
