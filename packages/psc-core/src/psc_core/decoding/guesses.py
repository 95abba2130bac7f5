"""Builds a decoder, and hands it what it declared and nothing else."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from psc_core.base.errors import PscError, unknown
from psc_core.contracts.decoder import READS, Batch, Context, Decoder, Reference, Skip, Subject
from psc_core.io.provenance import digest
from psc_core.io.table_reader import Row
from psc_core.model.protocol import Floats
from psc_core.model.sites import require_sites
from psc_core.registry.installed import plugins
from psc_core.registry.recipes import Recipe, is_trained
from psc_core.store.checkpoints import read_checkpoint, read_checkpoint_header
from psc_core.text.scripts import encodable


def decoder_recipe(name: str, options: Mapping[str, Any] | None) -> Recipe:
    """With the options that a trained decoder was fitted with."""
    path = Path((options or {}).get("checkpoint") or "") if is_trained("decoder", name) else Path()
    if path.suffix != ".safetensors" or not path.is_file():
        return Recipe.of("decoder", name, options)
    header = read_checkpoint_header(path)
    if header.decoder != name:
        raise PscError(f"{path} was trained for the decoder {header.decoder}, and not for {name}.")
    fitted = Recipe.of("decoder", name, header.options).options
    recipe = Recipe.of("decoder", name, {**header.options, **(options or {})})
    for key in header.options.keys() - set(plugins().find("decoder", name).load().adjustable):
        if recipe.options[key] != fitted[key]:
            raise PscError(f"{path} was trained with {key}={fitted[key]}. Leave that option out.")
    return recipe


def build_decoder(recipe: Recipe, subject: Subject) -> Decoder:
    """The decoder, with what it has learnt, if that fits the subject."""
    if not recipe.is_trained:
        return build_untrained(recipe, subject)
    if not (path := recipe.options["checkpoint"]):
        raise PscError(
            f"The decoder {recipe.name!r} has to be trained. Run `psc fit`, and add "
            "-O checkpoint=FILE."
        )
    if path.suffix != ".safetensors":
        decoder = recipe.build(subject)
        decoder.load_published(str(path))
        _require_declared(decoder, recipe.name, subject)
        return decoder
    header, weights, prompts = read_checkpoint(path)
    header.model.require_same(subject.info, str(path), "what is to be decoded")
    if header.unit != (unit := subject.division.unit):
        raise PscError(f"{path} was trained for the unit {header.unit}, and not for {unit}.")
    require_sites(header.sites, subject.sites, str(path))
    decoder = build_untrained(recipe, subject)
    if "activations" in decoder.reads:
        decoder.sites = decoder.sites or header.sites
        if list(decoder.sites) != header.sites:
            raise PscError(f"{path} was trained on other sites than {recipe.name} now reads.")
    decoder.load(weights)
    if header.made_with not in (None, digest(decoder.provenance)):
        raise PscError(f"What {recipe.name} depends on has changed since {path} was trained.")
    decoder.trained_on = prompts
    return decoder


def build_untrained(recipe: Recipe, subject: Subject) -> Any:
    decoder = recipe.build(subject)
    _require_declared(decoder, recipe.name, subject)
    return decoder


def _require_declared(decoder: Decoder, name: str, subject: Subject) -> None:
    """That what it declares can be handed to it."""
    for read in set(decoder.reads) - set(READS):
        raise unknown(f"entry in the `reads` of the decoder {name!r}:", read, READS)
    if "activations" in decoder.reads:
        require_sites(decoder.sites or (), subject.sites, f"The decoder {name!r}")


def context_of(row: Row) -> Context:
    """All that is visible at a store's example."""
    text = (row.get("text") or "")[: row.get("seen")]
    return Context(list(row["tokens"][: row["position"] + 1]), row["prompt"], row["previous"], text)


def hand_over(
    reads: Collection[str], rows: Sequence[Row], seeds: Sequence[int], read: Callable[[], Floats]
) -> Batch:
    """A store's rows, with no more of them than `reads` names."""
    declared: dict[str, Any] = {}
    if "activations" in reads:
        declared["activations"] = read()
    if "context" in reads:
        declared["context"] = list(map(context_of, rows))
    if "reference" in reads:
        declared["reference"] = [
            Reference(row["reference"], list(row["tokens"][row["position"] + 1 : row["end"]]))
            for row in rows
        ]
    return Batch(seeds, **declared)


def guess(
    decoder: Decoder,
    rows: Sequence[Row],
    seeds: Sequence[int],
    activations: Callable[[Sequence[str] | None], Floats],
) -> Sequence[str | Skip]:
    """Hand a decoder what it declares of a store's rows, and check its answer."""
    batch = hand_over(decoder.reads, rows, seeds, partial(activations, decoder.sites))
    guesses = list(decoder.decode(batch))
    if len(guesses) != len(rows) or not all(isinstance(one, str | Skip) for one in guesses):
        raise PscError(
            f"{type(decoder).__name__}.decode must return a str or a Skip for each of its "
            f"{len(rows)} examples, but returned {len(guesses)} values: {repr(guesses)[:80]}"
        )
    return [one if isinstance(one, Skip) else encodable(one) for one in guesses]
