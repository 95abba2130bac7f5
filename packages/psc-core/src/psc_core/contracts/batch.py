"""What a decoder is handed: the parts of some examples that it has declared, and no others."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from psc_core.base.errors import PscError
from psc_core.model.request import Floats
from psc_core.store.example import Example

READS = ("activations", "context", "reference")
"""The parts of an example that a decoder can declare in its `reads`."""

Sites = Sequence[str] | None
"""The names of some sites, or None for all that there are."""


@dataclass(frozen=True)
class Context:
    """The visible text before a boundary."""

    tokens: Sequence[int]
    """From the start of the templated prompt up to and including the boundary."""
    prompt: str
    previous: str
    """The unit before, or the prompt at a document's first boundary."""
    text: str = ""
    """All that the model has read: the template, earlier turns, and the response so far."""

    @classmethod
    def of(cls, example: Example) -> "Context":
        seen_text = example.text[: example.seen]
        return cls(example.seen_tokens, example.prompt, example.previous, seen_text)


@dataclass(frozen=True)
class Reference:
    """The unit that really followed."""

    text: str
    tokens: Sequence[int]

    @classmethod
    def of(cls, example: Example) -> "Reference":
        return cls(example.reference, example.reference_tokens)


class Batch:
    """Examples to decode. It holds only what the decoder declared, and not even their ids."""

    def __init__(
        self,
        seeds: Sequence[int],
        *,
        activations: Floats | None = None,
        context: Sequence[Context] | None = None,
        reference: Sequence[Reference] | None = None,
    ) -> None:
        self.seeds = seeds
        """One for each example. Draw all randomness from these."""
        self._activations = activations
        self._contexts = context
        self._references = reference

    @classmethod
    def of(
        cls,
        examples: Sequence[Example],
        reads: Collection[str],
        seeds: Sequence[int],
        read_activations: Callable[[], Floats],
    ) -> "Batch":
        """The parts of the examples that `reads` names."""
        batch = cls(seeds)
        if "activations" in reads:
            batch._activations = read_activations()
        if "context" in reads:
            batch._contexts = [Context.of(example) for example in examples]
        if "reference" in reads:
            batch._references = [Reference.of(example) for example in examples]
        return batch

    def __len__(self) -> int:
        return len(self.seeds)

    def take(self, rows: Sequence[int]) -> "Batch":
        """A batch of some of the examples."""
        part = Batch([self.seeds[row] for row in rows])
        if self._activations is not None:
            part._activations = self._activations[list(rows)]
        if self._contexts is not None:
            part._contexts = [self._contexts[row] for row in rows]
        if self._references is not None:
            part._references = [self._references[row] for row in rows]
        return part

    @property
    def activations(self) -> Floats:
        """`[examples, sites, d_model]`, at the decoder's `sites`."""
        if self._activations is None:
            raise _undeclared("activations")
        return self._activations

    @property
    def contexts(self) -> Sequence[Context]:
        if self._contexts is None:
            raise _undeclared("context")
        return self._contexts

    @property
    def references(self) -> Sequence[Reference]:
        if self._references is None:
            raise _undeclared("reference")
        return self._references


def _undeclared(part: str) -> PscError:
    return PscError(f"The decoder asked for the {part}, which is not in its `reads`.")
