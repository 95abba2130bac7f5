"""Generating: having a model write, in this process or behind a server."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from psc_core.base.errors import PscError
from psc_core.model.request import Request
from psc_core.model.sampling import Sampling


class Ability(Enum):
    """Something that a generator may be able to do. Each value completes "It cannot ..."."""

    TOKENS = "continue given tokens"
    CONVERSATIONS = "apply the chat template itself"
    TRANSPLANTS = "take a transplant"
    BIAS = "bias tokens"
    STOPPING = "stop at the end of a unit"


@dataclass(frozen=True)
class Generation:
    """What the model wrote for one request."""

    text: str
    tokens: list[int]
    """What the model wrote, without its end-of-text token."""
    finished: bool
    """False when it ran into `max_new_tokens` or the end of its context."""


class Generator(ABC):
    """Writes continuations, and declares in `abilities` which requests it can follow."""

    abilities = frozenset({Ability.TOKENS, Ability.TRANSPLANTS, Ability.BIAS, Ability.STOPPING})
    """By default, those of a model whose weights psc can reach."""

    @abstractmethod
    def generate(self, requests: Sequence[Request], sampling: Sampling) -> Sequence[Generation]:
        """A generation for each request, in order. It starts with `require_abilities`."""

    def require_abilities(self, requests: Sequence[Request], sampling: Sampling) -> None:
        """Refuse work that this generator could do only by ignoring a part of it."""
        missing = _abilities_needed(requests, sampling) - self.abilities
        if missing:
            actions = " or ".join(sorted(ability.value for ability in missing))
            raise PscError(f"{type(self).__name__} cannot {actions}. Run the model another way.")


def _abilities_needed(requests: Sequence[Request], sampling: Sampling) -> set[Ability]:
    needed = set()
    if sampling.stops_on_text:
        needed.add(Ability.STOPPING)
    for request in requests:
        needed.add(Ability.TOKENS if request.conversation is None else Ability.CONVERSATIONS)
        if request.transplants:
            needed.add(Ability.TRANSPLANTS)
        if request.bias:
            needed.add(Ability.BIAS)
    return needed
