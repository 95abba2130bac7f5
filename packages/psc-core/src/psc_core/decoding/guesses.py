"""Builds a decoder, and hands it what it declared and nothing else."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from psc_core.base.errors import PscError, unknown
from psc_core.contracts.batch import READS, Batch, Context, Sites
from psc_core.contracts.decoder import Decoder, Skip, Subject
from psc_core.io.digests import digest
from psc_core.model.request import Floats
from psc_core.model.sites import require_sites
from psc_core.registry.installed import plugins
from psc_core.registry.recipes import Recipe, is_trained
from psc_core.store.checkpoints import DecoderHeader, read_checkpoint, read_checkpoint_header
from psc_core.store.example import Example
from psc_core.text.scripts import encodable


def decoder_recipe(name: str, options: Mapping[str, Any] | None) -> Recipe:
    """A decoder's name and options. Those that it was trained with come from its checkpoint."""
    options = options or {}
    checkpoint = Path(str(options.get("checkpoint", "")))
    is_psc_checkpoint = checkpoint.suffix == ".safetensors" and checkpoint.is_file()
    if not (is_psc_checkpoint and is_trained("decoder", name)):
        return Recipe.of("decoder", name, options)

    header = read_checkpoint_header(checkpoint, DecoderHeader)
    if header.decoder != name:
        raise PscError(
            f"{checkpoint} was trained for the decoder {header.decoder}, and not for {name}."
        )
    trained_with = Recipe.of("decoder", name, header.options).options
    recipe = Recipe.of("decoder", name, {**header.options, **options})
    adjustable = plugins().find("decoder", name).load().adjustable
    for key in header.options:
        if key not in adjustable and recipe.options[key] != trained_with[key]:
            raise PscError(
                f"{checkpoint} was trained with {key}={trained_with[key]}. Leave that option out."
            )
    return recipe


def checkpoint_header(recipe: Recipe) -> DecoderHeader | None:
    """The header of a decoder's checkpoint, if it has one from `psc fit`."""
    checkpoint = recipe.options["checkpoint"] if recipe.is_trained else None
    if not checkpoint or checkpoint.suffix != ".safetensors":
        return None
    return read_checkpoint_header(checkpoint, DecoderHeader)


def build_decoder(recipe: Recipe, subject: Subject, has_peer: bool = False) -> Decoder:
    """A decoder that is ready to decode: with its checkpoint loaded, if it is one that learns.

    `has_peer` says that the caller hands a peer's activations to one that was trained on those.
    """
    if not recipe.is_trained:
        return build_untrained(recipe, subject)
    checkpoint = recipe.options["checkpoint"]
    if not checkpoint:
        raise PscError(
            f"The decoder {recipe.name!r} has to be trained. Run `psc fit`, and add "
            "-O checkpoint=FILE."
        )
    header = checkpoint_header(recipe)
    if header:
        if header.peer and not has_peer:
            raise PscError(
                f"{checkpoint} is a control that reads the activations of {header.peer.name}. "
                "Only `psc decode` can run it."
            )
        return _build_from_checkpoint(recipe, subject, checkpoint)
    decoder = recipe.build(subject)
    decoder.load_published(str(checkpoint))  # Published weights may decide the sites.
    _check_declarations(decoder, recipe.name, subject)
    return decoder


def build_untrained(recipe: Recipe, subject: Subject) -> Any:
    decoder = recipe.build(subject)
    _check_declarations(decoder, recipe.name, subject)
    return decoder


def _build_from_checkpoint(recipe: Recipe, subject: Subject, path: Path) -> Decoder:
    """Load what `psc fit` wrote, unless it was trained for another model, unit or set of sites."""
    checkpoint = read_checkpoint(path, DecoderHeader)
    header = checkpoint.header
    header.model.require_same(subject.info, str(path), "what is to be decoded")
    unit = subject.division.unit
    if header.unit != unit:
        raise PscError(f"{path} was trained for the unit {header.unit}, and not for {unit}.")
    require_sites(header.sites, subject.sites, str(path))
    decoder = build_untrained(recipe, subject)
    if "activations" in decoder.reads:
        decoder.sites = decoder.sites or header.sites
        if list(decoder.sites) != header.sites:
            raise PscError(f"{path} was trained on other sites than {recipe.name} now reads.")
    decoder.load(checkpoint.tensors)
    if header.made_with not in (None, digest(decoder.provenance)):
        raise PscError(f"What {recipe.name} depends on has changed since {path} was trained.")
    decoder.trained_on = checkpoint.trained_on
    return decoder


def _check_declarations(decoder: Decoder, name: str, subject: Subject) -> None:
    """Refuse a decoder whose `reads` or `sites` name something that cannot be handed to it."""
    for part in decoder.reads:
        if part not in READS:
            raise unknown(f"entry in the `reads` of the decoder {name!r}:", part, READS)
    if "activations" in decoder.reads:
        require_sites(decoder.sites or (), subject.sites, f"The decoder {name!r}")


def guess(
    decoder: Decoder,
    examples: Sequence[Example],
    seeds: Sequence[int],
    read_activations: Callable[[Sites], Floats],
    folds: Sequence[int | None] = (),
) -> list[str | Skip]:
    """A decoder's guess for each example, from the parts of it that the decoder declares.

    A decoder that has `folds` is also told the fold of each.
    """
    batch = Batch.of(examples, decoder.reads, seeds, partial(read_activations, decoder.sites))
    if decoder.folds and folds:
        return _checked(decoder.decode_folds(batch, folds), decoder, batch)
    return _checked(decoder.decode(batch), decoder, batch)


def guess_live(
    decoder: Decoder, context: Context, seed: int, read_activations: Callable[[Sites], Floats]
) -> str | Skip:
    """A decoder's guess at a boundary whose unit has not been written yet."""
    batch = Batch(
        [seed],
        activations=read_activations(decoder.sites) if "activations" in decoder.reads else None,
        context=[context] if "context" in decoder.reads else None,
    )
    return _checked(decoder.decode(batch), decoder, batch)[0]


def _checked(answers: Iterable[str | Skip], decoder: Decoder, batch: Batch) -> list[str | Skip]:
    guesses = list(answers)
    if len(guesses) != len(batch) or not all(isinstance(text, str | Skip) for text in guesses):
        raise PscError(
            f"{type(decoder).__name__}.decode must return a str or a Skip for each of its "
            f"{len(batch)} examples, but returned {len(guesses)} values: {repr(guesses)[:80]}"
        )
    return [text if isinstance(text, Skip) else encodable(text) for text in guesses]
