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
    return [names[i] for i in sorted({2 * layer + step for layer in chosen for step in range(3)})]


def parse_layers(text: str, layers: int) -> list[int]:
    """The layers in a list such as `0,4,16-27`, counted from 0, with both ends of a range."""
    chosen: set[int] = set()
    for item in text.split(","):
        match = re.fullmatch(r"\s*(\d+)(?:-(\d+))?\s*", item)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < layers:
            raise PscError(
                f"Cannot use the layers {text!r}: this model has layers 0-{layers - 1}, "
                "and a list looks like 0,4,6-9."
            )
        chosen.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(chosen)


def require_sites(needed: Sequence[str], held: Sequence[str], user: str) -> None:
    missing = [site for site in needed if site not in held]
    if missing:
        shown = ", ".join(missing[:4]) + (", ..." if len(missing) > 4 else "")
        raise PscError(
            f"{user} needs {len(missing)} sites that the store does not hold ({shown}).\n"
            "Capture again without --layers. A model whose blocks do not split has no `attn` sites."
        )
