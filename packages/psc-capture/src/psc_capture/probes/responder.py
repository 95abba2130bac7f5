"""The contexts of a two-topic probe: a response that has got as far as its boundary."""

from bisect import bisect_right
from dataclasses import dataclass

from psc_core import Division, Document, LanguageModel, PscError

_ANY_TEXT = "A"
"""Stands for what follows a boundary, since tokens depend on both sides of them."""


@dataclass(frozen=True)
class Responder:
    """The model in a two-topic probe, with the unit that it writes."""

    model: LanguageModel
    division: Division
    device: str = "auto"
    """Where its answers are scored."""

    @property
    def gap(self) -> str:
        """What stands between the two parts of a response."""
        return {"sentence": " ", "line": "\n"}.get(self.division.unit, "\n\n")

    def up_to_boundary(self, prompt: str, first_part: str) -> list[int]:
        """The tokens of a response up to the break after its first part, or to its start."""
        first_part = first_part.rstrip()
        document = Document(prompt=prompt)
        written = ""
        if first_part and self.division.unit == "turn":
            history = [
                {"role": "user", "content": prompt},
                {"role": "assistant", "content": first_part},
                {"role": "user", "content": "Go on."},
            ]
            document = Document(history=history)
        elif first_part:
            written = first_part + self.gap
        completion = self._skip_reasoning(document) + written + _ANY_TEXT
        rendering = self.model.render(document.model_copy(update={"completion": completion}))
        if len(rendering.tokens) > rendering.context:
            raise PscError("A two-topic prompt and its first part do not fit the model's context.")
        boundary_end = len(rendering.text) - len(_ANY_TEXT)
        return rendering.tokens[: bisect_right(rendering.ends, boundary_end)]

    def _skip_reasoning(self, document: Document) -> str:
        """What a reasoning model's response must open with, for it to answer at once."""
        answered = self.model.render(document.model_copy(update={"completion": _ANY_TEXT}))
        markers = answered.markers
        if markers is None or markers.channels:
            return ""
        before_answer = answered.text[: answered.sections[-1].start].rstrip()
        if before_answer.endswith((markers.close, markers.answer_header or markers.close)):
            return ""  # The template has closed the reasoning itself.
        return markers.empty_reasoning

    def tokenize_next(self, text: str) -> list[int]:
        """The tokens of a response's second part."""
        if self.gap == " ":
            text = " " + text  # A space belongs to the token after it.
        return self.model.tokenize(text)
