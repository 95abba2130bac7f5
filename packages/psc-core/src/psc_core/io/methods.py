"""What a table of results records about each decoder, map or reader behind its rows."""

from collections.abc import Collection
from typing import Any, Literal

from pydantic import BaseModel, Field

Role = Literal[
    "activations",
    "joint",
    "text",
    "blank",
    "cheat",
    "shuffled",
    "random",
    "untrained",
    "peer",
    "forced",
    "entropy",
    "ceiling",
    "smaller",
    "other",
]
"""The part that a method plays in a comparison, by what it is given.

`activations`, `text` and `joint` get the activations, the visible text, or both. `blank` gets
nothing, and `cheat` gets the reference. `shuffled` and `random` get activations of another example,
or pushed in a random direction. `untrained` and `peer` get what the method that they control gets,
but with the activations of a model with random weights, or of another trained model. In place of
the activations, `forced` gets the answer that the model gives when it is made to stop, and
`entropy` gets how unsure the model is of its next token. `ceiling` is another rollout of the model.
`smaller` is never recorded: a database gives it to a trained decoder if the run has the same one
with more training examples.
"""

_ROLE_BY_READS: dict[frozenset[str], Role] = {
    frozenset({"activations"}): "activations",
    frozenset({"activations", "context"}): "joint",
    frozenset({"context"}): "text",
    frozenset({"reference"}): "cheat",
    frozenset(): "blank",
}


class Controlled(BaseModel):
    """The methods that a control is for. They are of its family, and may not exist yet.

    With neither field set, they are all those of the family that read the activations.
    """

    recipe: str | None = None
    """Only the method of this recipe."""
    name: str | None = None
    """Only the method of this name. It counts only where a recipe is not known."""


class Training(BaseModel):
    """How a decoder was trained, by which its fit on a peer and its smaller fits are known."""

    settings: dict[str, Any]
    """The store that it learnt from, and its options in training and in decoding."""
    examples: int
    limit: int | None = None
    """The limit on its examples that was asked for."""
    hide: str | None = None
    """The text that was kept from its peer."""


class Method(BaseModel):
    """A decoder, map or reader, as the one who ran it describes it."""

    role: Role
    description: str
    """Words that can follow its name. `{noun}` stands for the unit, such as "paragraph", and in a
    control `{original}` stands for the method that it controls."""
    family: str | None = None
    """What its variants and controls have in common: the registered decoder, or `forecast`."""
    recipe: str | None = None
    """A digest of its options, which it shares with its shuffles."""
    controls: Controlled | None = None
    """None unless it is a control."""
    true_tokens: int | None = None
    """How many of the reference's tokens it is given, if it lies on the curve of cheats."""
    model: str | None = None
    """For an opponent, the model whose activations it reads."""
    parameters: int | None = None
    """The size of that model."""
    training: Training | None = Field(default=None, exclude_if=lambda training: training is None)
    """None unless `psc fit` has trained it."""

    @classmethod
    def reading(cls, reads: Collection[str], family: str | None, description: str) -> "Method":
        """Describe a method by what it reads. One that reads only text controls its family."""
        role = _ROLE_BY_READS.get(frozenset(reads), "other")
        controls = Controlled() if role == "text" else None
        return cls(role=role, description=description, family=family, controls=controls)

    def shuffled(self, shuffle: str, name: str) -> "Method":
        """Return the control that gives this method, called `name`, other examples' activations."""
        donors = {
            "across": "another prompt's response",
            "within": "an earlier point of the same response",
        }
        donor = donors.get(shuffle, "another example")
        return self._control("shuffled", f"is {{original}}, given the activations of {donor}", name)

    def of_peer(self, model: str, parameters: int | None) -> "Method":
        """Return the control that is trained as this method is, but on a peer's activations."""
        changes = {
            "role": "peer",
            "description": f"is {{original}}, trained and run on the activations of {model}",
            "controls": Controlled(),
            "model": model,
            "parameters": parameters,
        }
        return self.model_copy(update=changes)

    def randomised(self, name: str) -> "Method":
        """Return the control that gives this method, called `name`, randomly pushed activations."""
        description = "is {original}, with the activations moved as far in a random direction"
        return self._control("random", description, name)

    def _control(self, role: Role, description: str, name: str) -> "Method":
        controls = Controlled(recipe=self.recipe, name=name)
        return Method(role=role, description=description, family=self.family, controls=controls)
