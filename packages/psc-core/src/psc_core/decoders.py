"""What a decoder is, and what it is handed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from psc_core.errors import PscError, unknown
from psc_core.factories import Recipe
from psc_core.models import Floats, LanguageModel, ModelInfo, ModelSpec, load_model
from psc_core.sites import require_sites
from psc_core.store import Store
from psc_core.tables import Row

READS = ("activations", "context", "reference")


@dataclass(frozen=True)
class Context:
    """The visible text before a boundary."""

    tokens: Sequence[int]
    """From the start of the templated prompt up to and including the boundary."""
    prompt: str
    previous: str
    """The paragraph before, or the prompt at paragraph 0."""


@dataclass(frozen=True)
class Reference:
    """The paragraph that really followed."""

    text: str
    tokens: Sequence[int]


@dataclass(frozen=True)
class Skip:
    """In place of a guess: why the decoder does not answer this example."""

    reason: str


class Batch:
    """Examples to decode. It holds only what the decoder declared, and not even their ids."""

    def __init__(self, seeds: Sequence[int], **declared: Any) -> None:
        self.seeds = seeds
        """One for each example. Draw all randomness from these."""
        self._declared = declared

    def __len__(self) -> int:
        return len(self.seeds)

    @property
    def activations(self) -> Floats:
        """`[examples, sites, d_model]`, at the decoder's `sites`."""
        return self._get("activations")

    @property
    def contexts(self) -> Sequence[Context]:
        return self._get("context")

    @property
    def references(self) -> Sequence[Reference]:
        return self._get("reference")

    def _get(self, name: str) -> Any:
        if name not in self._declared:
            raise PscError(f"The decoder asked for the {name}, which is not in its `reads`.")
        return self._declared[name]


@dataclass(frozen=True)
class Subject:
    """What a decoder's factory may know of the study."""

    info: ModelInfo
    sites: Sequence[str]
    """The sites that activations are available at."""
    spec: ModelSpec
    training_paragraphs: Callable[[], Sequence[str]] = tuple
    """The references of the training split, and never of a held-out one."""
    held_out: float | None = None
    """The store's share of test documents."""

    @classmethod
    def of(cls, store: Store, spec: ModelSpec) -> "Subject":
        def training_paragraphs() -> list[str]:
            return store.rows(["reference"], split="train")["reference"].to_pylist()

        return cls(store.model, store.sites, spec, training_paragraphs, store.held_out)

    @cached_property
    def model(self) -> LanguageModel:
        """The studied model, opened when it is first asked for."""
        spec, model = self.spec, load_model(self.spec)
        # The hub may have moved on since. NDIF serves only the revision that it has deployed.
        if model.info.revision != self.info.revision and not (spec.revision or spec.remote):
            pinned = self.info.revision if spec.name == self.info.name else None
            model = load_model(replace(spec, revision=pinned))
        self.info.require_same(model.info, "The store", "--model")
        return model


class Decoder(ABC):
    """Turns examples into guesses at the next paragraph."""

    reads: Collection[str] = ()
    """Any of `activations`, `context` and `reference`. A ParaScope reads only the first."""
    sites: Sequence[str] | None = None
    """The sites to be handed, in this order. By default, all that the store has."""
    label: str | None = None
    """The name in the results, if not the registered one: `cheat-5` for `cheat`."""

    @abstractmethod
    def decode(self, batch: Batch) -> Sequence[str | Skip]:
        """One guess for each example."""


def build_decoder(recipe: Recipe, subject: Subject) -> Decoder:
    """The decoder, if what it declares can be handed to it."""
    decoder, name = recipe.build(subject), recipe.name
    for read in set(decoder.reads) - set(READS):
        raise unknown(f"entry in the `reads` of the decoder {name!r}:", read, READS)
    if "activations" in decoder.reads:
        require_sites(decoder.sites or (), subject.sites, f"The decoder {name!r}")
    return decoder


def guess(
    decoder: Decoder,
    rows: Sequence[Row],
    seeds: Sequence[int],
    activations: Callable[[Sequence[str] | None], Floats],
) -> Sequence[str | Skip]:
    """Hand a decoder what it declares of a store's rows, and check its answer."""
    declared: dict[str, Any] = {}
    if "activations" in decoder.reads:
        declared["activations"] = activations(decoder.sites)
    if "context" in decoder.reads:
        declared["context"] = [
            Context(row["tokens"][: row["position"] + 1], row["prompt"], row["previous"])
            for row in rows
        ]
    if "reference" in decoder.reads:
        declared["reference"] = [
            Reference(row["reference"], row["tokens"][row["position"] + 1 : row["end"]])
            for row in rows
        ]
    guesses = list(decoder.decode(Batch(seeds, **declared)))
    if len(guesses) != len(rows) or not all(isinstance(one, str | Skip) for one in guesses):
        raise PscError(
            f"{type(decoder).__name__}.decode must return a str or a Skip for each of its "
            f"{len(rows)} examples, but returned {len(guesses)} values: {repr(guesses)[:80]}"
        )
    return guesses
