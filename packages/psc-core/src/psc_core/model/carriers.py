"""A carrier is the text that a transplanted stream is placed in."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from psc_core.base.errors import PscError
from psc_core.model.generator import Generation
from psc_core.model.protocol import LanguageModel
from psc_core.model.request import Request
from psc_core.model.sampling import Sampling
from psc_core.model.tokenizer import Tokenizer
from psc_core.text.division import Division

SLOT = "{}"
"""Stands in a carrier's text for a break that takes the stream."""

AnyModel = TypeVar("AnyModel", bound=LanguageModel)


def following(model: AnyModel, division: Division) -> AnyModel:
    """Wrap a model so that its carrier and its stopping rule are those of the division's unit.

    That lets any decoder work for any unit.
    """
    if division.unit == "paragraph" and division.markers is None:
        return model
    return cast(AnyModel, _ModelForUnit(model, division))


class _ModelForUnit:
    """Stands in for a model, and changes only `carrier` and `generate`."""

    def __init__(self, model: LanguageModel, division: Division) -> None:
        self._model = model
        self._division = division

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def carrier(self) -> list[int]:
        return _carrier_of_unit(self._model, self._division)

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> Sequence[Generation]:
        return self._model.generate(requests, replace(sampling, division=self._division))


def _carrier_of_unit(tokenizer: Tokenizer, division: Division) -> list[int]:
    """A start token, then what stands between two such units."""
    if division.unit == "turn":  # Nothing but the template says that a response begins.
        return tokenizer.tokenize_prompt("")
    if division.splitter.separator == "\n\n":
        return tokenizer.carrier()
    separator = division.splitter.separator.rstrip(" ")  # A space belongs to the token after it.
    word_length = len(tokenizer.tokenize("a"))
    separator_tokens = tokenizer.tokenize(f"a{separator}")[word_length:]
    if not separator_tokens:
        return tokenizer.carrier()
    start, _ = _start_and_separator(tokenizer.carrier())
    return start + separator_tokens


def _start_and_separator(carrier: list[int]) -> tuple[list[int], list[int]]:
    """The two parts of a blank carrier. A carrier of one token has no start token."""
    if len(carrier) == 1:
        return [], carrier
    return carrier[:1], carrier[1:]


def build_carrier(
    tokenizer: Tokenizer, text: str = SLOT, prompt: str | None = None
) -> tuple[list[int], list[int]]:
    """A carrier's tokens, and the positions that take the stream: a separator for each `{}`.

    `text` follows a start token or, as the start of its response, a `prompt`.
    """
    if SLOT not in text:
        raise PscError("A carrier needs a {} for each break that takes the stream.")
    start, separator = _start_and_separator(tokenizer.carrier())
    if prompt:
        start = tokenizer.tokenize_prompt(prompt)
    before_first_slot, *after_slots = text.split(SLOT)
    tokens = start + tokenizer.tokenize(before_first_slot)
    positions = []
    for following_text in after_slots:
        tokens += separator
        positions.append(len(tokens) - 1)
        tokens += tokenizer.tokenize(following_text)
    return tokens, positions
