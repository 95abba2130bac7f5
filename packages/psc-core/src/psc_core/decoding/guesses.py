"""Builds a decoder, and hands it what it declared and nothing else."""

from collections.abc import Callable, Sequence
from typing import Any

from psc_core.contracts.decoder import READS, Batch, Context, Decoder, Reference, Skip, Subject
from psc_core.contracts.errors import PscError, unknown
from psc_core.contracts.model import Floats
from psc_core.contracts.sites import require_sites
from psc_core.formats.table_reader import Row
from psc_core.registry.recipes import Recipe
from psc_core.text.scripts import encodable


def build_decoder(recipe: Recipe, subject: Subject) -> Decoder:
    """The decoder, if what it declares can be handed to it."""
    decoder, name = recipe.build(subject), recipe.name
    for read in set(decoder.reads) - set(READS):
        raise unknown(f"entry in the `reads` of the decoder {name!r}:", read, READS)
    if "activations" in decoder.reads:
        require_sites(decoder.sites or (), subject.sites, f"The decoder {name!r}")
    return decoder


def context_of(row: Row) -> Context:
    """All that is visible at a store's example."""
    text = (row.get("text") or "")[: row.get("seen")]
    return Context(row["tokens"][: row["position"] + 1], row["prompt"], row["previous"], text)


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
        declared["context"] = list(map(context_of, rows))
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
    return [one if isinstance(one, Skip) else encodable(one) for one in guesses]
