"""How a model's tokens are drawn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from psc_core.contracts.errors import PscError
from psc_core.text.division import Division

MAX_NEW_TOKENS = 100_000


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How tokens are drawn, and when a row stops."""

    max_new_tokens: int = 128
    temperature: float = 0.3
    """0 always takes the likeliest token."""
    top_k: int = 50
    one_paragraph: bool = True
    """Stop each row at the end of its first unit."""
    division: Division = field(default_factory=Division)
    """What a unit is. `Subject.model` sets it to the store's."""
    until: Callable[[str, Sequence[int]], bool] | None = None
    """Stop a row once this holds of its text and of where its tokens end."""

    def __post_init__(self) -> None:
        if not 1 <= self.max_new_tokens <= MAX_NEW_TOKENS:
            raise PscError(f"max_new_tokens must be from 1 to {MAX_NEW_TOKENS:,}.")
        if not self.temperature >= 0 or self.top_k < 1:
            raise PscError("temperature must be 0 or more, and top_k 1 or more.")
