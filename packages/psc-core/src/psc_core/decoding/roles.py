"""The record of a decoder's role in a comparison, which goes into the header of its predictions."""

from psc_core.contracts.decoder import Decoder
from psc_core.io.digests import digest
from psc_core.io.methods import Method, Training
from psc_core.registry.installed import plugins
from psc_core.registry.recipes import Recipe
from psc_core.store.checkpoints import DecoderHeader


def describe_decoder(
    decoder: Decoder,
    recipe: Recipe,
    shuffle: str | None,
    random_control: bool,
    header: DecoderHeader | None = None,
) -> Method:
    """Return a decoder's record. With other activations than the true ones, it is a control.

    `header` is that of its checkpoint, if it has been trained.
    """
    description = decoder.description
    if description is None:
        registered_help = plugins().find("decoder", recipe.name).help
        description = f"is a plugin's decoder: {registered_help.rstrip('.')}"
    method = Method.reading(decoder.reads, recipe.name, description)
    method.recipe = digest(recipe.settings)
    method.true_tokens = decoder.true_tokens
    if header and header.training_examples:
        method.training = _training_of(header, recipe, header.training_examples)
    if header and header.peer:
        method = method.of_peer(header.peer.name, header.peer.parameters)
    usual_name = decoder.label or recipe.name
    if shuffle:
        return method.shuffled(shuffle, usual_name)
    if random_control:
        return method.randomised(usual_name)
    return method


def _training_of(header: DecoderHeader, recipe: Recipe, examples: int) -> Training:
    decoding = {key: value for key, value in recipe.settings.items() if key != "checkpoint"}
    fitting = {f"training {key}": value for key, value in header.settings["fit"].items()}
    settings = decoding | fitting | {"training store": header.settings["examples"]}
    limit, hide = header.settings.get("limit"), header.settings.get("hide")
    return Training(settings=settings, examples=examples, limit=limit, hide=hide)
