"""Describes the methods of tables that carry no record of them.

Those are users' own tables, and the files and databases of earlier releases. This is the only place
that reads a meaning into a name. The descriptions are of what those releases had built in.
"""

import re
from dataclasses import dataclass

from psc_core import plugins
from psc_core.internal import Controlled, Method, Row
from psc_core.kit import digest

_INPUTS = {
    "activations": "the activations",
    "activations+context": "the activations and the visible text",
    "context": "the visible text",
}
_DECODERS = {
    "continuation": "has the model write on from the activations alone",
    "guided": "has the model write on from the activations, steered by a map",
    "map": "is fitted to predict the {noun}'s meaning from {inputs}",
    "oracle": "is the model itself, trained to write the {noun} from {inputs}",
    "auto-decoded": "puts the true {noun} through a map's autoencoder: the best a map could do",
    "regenerated": "has the model write again from all the visible text",
    "previous": "copies the previous {noun}",
    "steered": "has the model write on from the visible text, with altered activations",
}
_READERS = {
    "activations": "the stream after one layer",
    "both": "the activations and the best text reader",
    "words": "the words of all the visible text",
    "context": "embeddings of all the visible text",
    "position": "only how far the response has come",
    "against": "another model's stream on the same text",
}


@dataclass(frozen=True)
class Declared:
    """What the rows of a table, and the settings in its header, say of one method."""

    name: str
    family: str | None
    reads: str | None
    shuffle: str | None
    settings: Row


def infer_method(kind: str, declared: Declared) -> Method:
    """Return the record of a decoder, a map, a forecast's reader or a push of its steering."""
    if kind == "decoder":
        return _decoder(declared)
    if kind in ("map", "contest"):
        return _map(declared)
    if kind == "steering":
        return _push(declared.name)
    return _reader(declared)


def looks_built_in(target: str) -> bool:
    """Return whether a forecast's target is spelt as a built-in one, and not as a label."""
    return target in ("remaining", "last", "kind") or target.startswith(("matches:", "correct:"))


def _decoder(declared: Declared) -> Method:
    true_tokens = _true_tokens(declared)
    description = _decoder_description(declared, true_tokens)
    if declared.reads:
        reads = set(declared.reads.split("+")) - {"nothing"}
        method = Method.reading(reads, declared.family, description)
    elif true_tokens is not None:
        method = Method.reading(["reference"] if true_tokens else [], declared.family, description)
    else:
        method = Method(role="other", description=description, family=declared.family)
    method.true_tokens = true_tokens
    if declared.settings.get("decoder"):
        method.recipe = digest(declared.settings["decoder"])

    if declared.shuffle:
        original = declared.name.removesuffix(f"-shuffled-{declared.shuffle}")
        return method.shuffled(declared.shuffle, original)
    probe = declared.settings.get("probe") or {}
    is_steering = declared.family == "steered" or probe.get("name") == "steer"
    if is_steering and declared.name == f"{declared.family}-random":
        return method.randomised(declared.name.removesuffix("-random"))
    return method


def _true_tokens(declared: Declared) -> int | None:
    """Return the K of `cheat-K`, 0 for `blank`, and None for any other decoder."""
    if (declared.family or declared.name) == "blank":
        return 0
    recipe = declared.settings.get("decoder")
    if recipe:
        return int(recipe["k"]) if declared.family == "cheat" and "k" in recipe else None
    match = re.fullmatch(r"cheat-([0-9]{1,9})", declared.name)
    if match and declared.family in (None, "cheat"):
        return int(match[1])
    return None


def _decoder_description(declared: Declared, true_tokens: int | None) -> str:
    if true_tokens == 0:
        return "has the model write unaided"
    if true_tokens == 1:
        return "has the model write on from the first true token"
    if true_tokens is not None:
        return f"has the model write on from the first {true_tokens} true tokens"
    if declared.family in _DECODERS:
        inputs = _INPUTS.get(declared.reads or "", "its inputs")
        return _DECODERS[declared.family].replace("{inputs}", inputs)
    for entry in plugins().of_kind("decoder"):
        if entry.name == declared.family:
            return f"is a plugin's decoder: {entry.help.rstrip('.')}"
    return "was made outside psc"


def _map(declared: Declared) -> Method:
    reads = declared.settings.get("reads")
    if reads is None:
        return Method(role="other", description="was made outside psc")
    if reads == "both":
        reads = "activations+context"
    description = _DECODERS["map"].replace("{inputs}", _INPUTS.get(reads, "its inputs"))
    return Method.reading(reads.split("+"), "map", description)


def _reader(declared: Declared) -> Method:
    description = "reads " + _READERS.get(declared.name, f"the {declared.reads}")
    if declared.name == "against":
        controls = Controlled(name="activations")
        return Method(role="peer", description=description, family="forecast", controls=controls)
    return Method.reading((declared.reads or "").split("+"), "forecast", description)


def _push(name: str) -> Method:
    """Describe `none`, `up` or `down`, or a random push such as `random-1 up`."""
    if name == "none":
        description = "leaves the stream as it is"
        return Method(
            role="blank", description=description, family="steering", controls=Controlled()
        )
    if name.endswith("down"):
        description = "pushes as far as {original}, the opposite way"
        controls = Controlled(name=name.removesuffix("down") + "up")
        return Method(role="other", description=description, family="steering", controls=controls)
    description = "pushes the stream along the forecast's direction"
    up = Method(role="activations", description=description, family="steering")
    return up if name == "up" else up.randomised("up")
