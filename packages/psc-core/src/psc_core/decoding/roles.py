"""The record of a decoder's role in a comparison, which goes into the header of its predictions."""

from psc_core.contracts.decoder import Decoder
from psc_core.io.digests import digest
from psc_core.io.methods import Method
from psc_core.registry.installed import plugins
from psc_core.registry.recipes import Recipe


def describe_decoder(
    decoder: Decoder, recipe: Recipe, shuffle: str | None, random_control: bool
) -> Method:
    """Return a decoder's record. With shuffled or randomly pushed activations it is a control."""
    description = decoder.description
    if description is None:
        registered_help = plugins().find("decoder", recipe.name).help
        description = f"is a plugin's decoder: {registered_help.rstrip('.')}"
    method = Method.reading(decoder.reads, recipe.name, description)
    method.recipe = digest(recipe.settings)
    method.true_tokens = decoder.true_tokens
    usual_name = decoder.label or recipe.name
    if shuffle:
        return method.shuffled(shuffle, usual_name)
    if random_control:
        return method.randomised(usual_name)
    return method
