"""How a model's tokens are drawn."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from psc_core.base.errors import PscError
from psc_core.text.division import Division

MAX_NEW_TOKENS = 100_000


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How tokens are drawn, and when a row stops."""

    NEUTRAL: ClassVar[Mapping[str, float]] = {
        "temperature": 1,
        "top_k": 0,
        "top_p": 1,
        "min_p": 0,
        "repetition_penalty": 1,
    }
    """Each setting that shapes a token's probabilities, with the value that leaves them alone."""
    TRUNCATIONS: ClassVar[Sequence[str]] = ("top_k", "top_p", "min_p")
    """The settings that only drop unlikely tokens, and so do nothing at temperature 0."""

    max_new_tokens: int = 128
    temperature: float = 0.3
    """0 always takes the likeliest token."""
    top_k: int = 50
    """Keep this many of the likeliest tokens. 0 keeps all."""
    top_p: float = 1.0
    """Of those, keep the fewest that hold this share of the probability."""
    min_p: float = 0.0
    """Of those, keep the ones with at least this share of the likeliest token's probability."""
    repetition_penalty: float = 1.0
    """First of all, lower by this factor the logit of each token in the text, prompt included."""
    one_paragraph: bool = True
    """Stop each row at the end of its first unit."""
    division: Division = field(default_factory=Division)
    """What a unit is. `Subject.model` sets it to the store's."""
    until: Callable[[str, Sequence[int]], bool] | None = None
    """Stop a row once this holds of its text and of where its tokens end."""

    def __post_init__(self) -> None:
        if not 1 <= self.max_new_tokens <= MAX_NEW_TOKENS:
            raise PscError(f"max_new_tokens must be from 1 to {MAX_NEW_TOKENS:,}.")
        if not self.temperature >= 0 or self.top_k < 0:
            raise PscError("temperature and top_k must be 0 or more.")
        if not 0 < self.top_p <= 1:
            raise PscError("top_p must be above 0 and at most 1, which keeps every token.")
        if not 0 <= self.min_p <= 1:
            raise PscError("min_p must be from 0, which keeps every token, to 1.")
        if not 0 < self.repetition_penalty < math.inf:
            raise PscError("repetition_penalty must be a number above 0. At 1 it does nothing.")

    @property
    def stops_on_text(self) -> bool:
        """Whether a row may stop before the model ends it, because of what it has written."""
        return self.one_paragraph or self.until is not None

    @property
    def distribution(self) -> dict[str, Any]:
        """The settings that shape a token's probabilities, by name."""
        return {name: getattr(self, name) for name in self.NEUTRAL}
