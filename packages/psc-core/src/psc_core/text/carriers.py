"""A carrier is the text that a transplanted stream is placed in."""

from psc_core.contracts.errors import PscError
from psc_core.contracts.model import LanguageModel

SLOT = "{}"


def build_carrier(
    model: LanguageModel, text: str = SLOT, prompt: str | None = None
) -> tuple[list[int], list[int]]:
    """Its tokens, and the positions that take the stream: a paragraph break for each `{}`.

    `text` follows a start token or, as the start of its response, a `prompt`.
    """
    if SLOT not in text:
        raise PscError("A carrier needs a {} for each paragraph break that takes the stream.")
    blank = model.carrier()
    start, paragraph_break = blank[:-1][:1], blank[1:] or blank
    first, *others = text.split(SLOT)
    tokens = (model.tokenize_prompt(prompt) if prompt else start) + model.tokenize(first)
    positions = []
    for piece in others:
        tokens += paragraph_break
        positions.append(len(tokens) - 1)
        tokens += model.tokenize(piece)
    return tokens, positions
