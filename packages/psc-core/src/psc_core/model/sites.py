"""Sites: the places where the residual stream is read.

`embed` is the stream as it enters layer 0. `attn.3` and `mlp.3` are the stream after layer 3's
attention and after its MLP. A contribution is a site minus the site before it.
"""

import re
from collections.abc import Iterable, Sequence

from psc_core.base.errors import PscError


def all_sites(layers: int) -> list[str]:
    """Every site of a model, in order."""
    return ["embed", *(f"{part}.{layer}" for layer in range(layers) for part in ("attn", "mlp"))]


def block_sites(layers: int) -> list[str]:
    """The sites between blocks. They alone decide what later tokens see of a position."""
    return all_sites(layers)[::2]


def site_index(site: str) -> int:
    """The place of a site in `all_sites`."""
    if site == "embed":
        return 0
    part, layer = site.split(".")
    return 2 * int(layer) + {"attn": 1, "mlp": 2}[part]


def sites_of_layers(chosen: Iterable[int], layers: int) -> list[str]:
    """The sites that give the contributions of the chosen layers."""
    names = all_sites(layers)
    # A layer's input, its stream after attention, and its output.
    indices = {2 * layer + step for layer in chosen for step in range(3)}
    return [names[index] for index in sorted(indices)]


def parse_layers(text: str, layers: int) -> list[int]:
    """The layers in a list such as `0,4,16-27`, counted from 0, with both ends of a range."""
    chosen: set[int] = set()
    for item in text.split(","):
        match = re.fullmatch(r"\s*(?P<first>\d+)(?:-(?P<last>\d+))?\s*", item)
        if not match:
            raise _bad_layers(text, layers)
        first = int(match["first"])
        last = int(match["last"] or first)
        if not first <= last < layers:
            raise _bad_layers(text, layers)
        chosen.update(range(first, last + 1))
    return sorted(chosen)


def _bad_layers(text: str, layers: int) -> PscError:
    return PscError(
        f"Cannot use the layers {text!r}: this model has layers 0-{layers - 1}, "
        "and a list looks like 0,4,6-9."
    )


def require_sites(needed: Sequence[str], held: Sequence[str], user: str) -> None:
    """Refuse a store that lacks a site. `user` names what needs the sites, for the message."""
    missing = [site for site in needed if site not in held]
    if missing:
        shown = ", ".join(missing[:4])
        if len(missing) > 4:
            shown += ", ..."
        raise PscError(
            f"{user} needs {len(missing)} sites that the store does not hold ({shown}).\n"
            "Capture again without --layers. A model whose blocks do not split has no `attn` sites."
        )
