"""Which layers a map leans on: the Frobenius norm of its weights for each site."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from psc_core import PscError
from psc_core.kit import atomic
from psc_maps.map.checkpoint import Map

Norms = dict[int, dict[str, float]]
"""The norms by layer, and then by `attention`, `mlp` or `block`."""


def weight_norms(fitted: Map) -> Norms:
    """Return the norm of the weights on each block of inputs. Of an MLP, its first layer's."""
    header = fitted.header
    blocks = header.inputs.blocks(header.model.layers)
    # Any columns beyond the blocks are those of the context.
    columns = fitted.network.state_dict()["0.weight"].split(header.model.d_model, dim=1)
    norms: Norms = {}
    for (site, _), weights in zip(blocks, columns, strict=False):
        part, layer = site.split(".")
        if header.inputs.parts == "blocks":
            part = "block"
        elif part == "attn":
            part = "attention"
        norms.setdefault(int(layer), {})[part] = weights.norm().item()
    return norms


def draw_weight_norms(norms: Norms, path: Path) -> None:
    if not norms:
        raise PscError("This map reads no activations, so it has no weights by layer to draw.")
    if path.suffix not in (".svg", ".png", ".pdf"):
        raise PscError(f"Cannot write {path}: the name must end in .svg, .png or .pdf.")
    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.subplots()
    for part in next(iter(norms.values())):
        axes.plot(list(norms), [norm[part] for norm in norms.values()], marker="o", label=part)
    axes.set(xlabel="layer", ylabel="Frobenius norm of the map's weights", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with atomic(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:], dpi=200)
