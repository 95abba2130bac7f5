"""A carrier is the text that a transplanted stream is placed in."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from psc_core.base.errors import PscError
from psc_core.model.protocol import Generation, LanguageModel, Request
from psc_core.model.sampling import Sampling
from psc_core.text.division import Division

SLOT = "{}"


def following(model: LanguageModel, division: Division) -> LanguageModel:
    """The model with a unit's carrier and stopping rule, so that any decoder works for any unit."""
    bound: Any = _Following(model, division)
    return model if replace(division, section="answer") == Division() else bound


class _Following:
    def __init__(self, model: LanguageModel, division: Division) -> None:
        self._model, self._division = model, division

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def carrier(self) -> list[int]:
        model, separator = self._model, self._division.splitter.separator
        if self._division.unit == "turn":  # Nothing but the template says that a response begins.
            return model.tokenize_prompt("")
        if separator == "\n\n":
            return model.carrier()
        # A space belongs to the token after it.
        own = model.tokenize(f"a{separator.rstrip(' ')}")[len(model.tokenize("a")) :]
        return model.carrier()[:-1][:1] + own if own else model.carrier()

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[Generation]:
        return self._model.generate(requests, replace(sampling, division=self._division))


def build_carrier(
    model: LanguageModel, text: str = SLOT, prompt: str | None = None
) -> tuple[list[int], list[int]]:
    """Its tokens, and the positions that take the stream: a unit's separator for each `{}`.

    `text` follows a start token or, as the start of its response, a `prompt`.
    """
    if SLOT not in text:
        raise PscError("A carrier needs a {} for each break that takes the stream.")
    blank = model.carrier()
    start, separator = blank[:-1][:1], blank[1:] or blank
    first, *others = text.split(SLOT)
    tokens = (model.tokenize_prompt(prompt) if prompt else start) + model.tokenize(first)
    positions = []
    for piece in others:
        tokens += separator
        positions.append(len(tokens) - 1)
        tokens += model.tokenize(piece)
    return tokens, positions
