"""The choices behind a map: what goes in, and how it is fitted."""

from dataclasses import dataclass, replace

from psc_core.errors import PscError, unknown
from psc_core.sites import all_sites, parse_layers, site_index

CHOICES = {
    "reads": ("activations", "context", "both"),
    "form": ("contributions", "stream"),
    "parts": ("both", "attention", "mlp"),
    "kind": ("auto", "ridge", "linear", "mlp"),
    "loss": ("mse", "cosine", "contrastive"),
}


def _check_choices(settings: object) -> None:
    for name, value in vars(settings).items():
        if name in CHOICES and value not in CHOICES[name]:
            raise unknown(name, value, CHOICES[name])


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """What a map reads."""

    reads: str = "activations"
    """`context` is the control: embeddings of the prompt and the previous paragraph."""
    form: str = "contributions"
    """What each attention and MLP adds, or the summed `stream` after it."""
    parts: str = "both"
    layers: str | None = None
    """Such as `16-27`. By default, the last three sevenths."""

    def __post_init__(self) -> None:
        _check_choices(self)

    def blocks(self, layers: int) -> list[tuple[str, str | None]]:
        """For each `d_model` columns of the input: a site, and the site to subtract from it."""
        if self.reads == "context":
            return []
        chosen = parse_layers(
            self.layers or f"{min(layers - 1, round(layers * 4 / 7))}-{layers - 1}", layers
        )
        parts = {"both": ("attn", "mlp"), "attention": ("attn",), "mlp": ("mlp",)}[self.parts]
        names = all_sites(layers)
        return [
            (site, names[site_index(site) - 1] if self.form == "contributions" else None)
            for site in (f"{part}.{layer}" for layer in chosen for part in parts)
        ]

    def sites(self, layers: int) -> list[str]:
        used = {site for block in self.blocks(layers) for site in block if site}
        return sorted(used, key=site_index)


@dataclass(frozen=True, kw_only=True)
class Training:
    """How a map is fitted. The defaults of `linear` and `mlp` are the post's."""

    kind: str = "auto"
    """`auto` is ridge, unless its Gram matrix is too large or the loss is not `mse`."""
    loss: str = "mse"
    penalty: float | None = None
    """Ridge's. By default it is chosen on the validation split."""
    epochs: int = 10
    batch_size: int = 1024
    learning_rate: float = 2e-5
    decay: float = 0.8
    """The learning rate's factor from one epoch to the next."""
    weight_decay: float | None = None
    """By default 1e-7 for `linear` and 2e-5 for `mlp`."""
    hidden: int = 8192
    dropout: float = 0.05
    soft_prompt: int = 0
    """Epochs for which a soft prompt is trained as well, for `guided`. That runs the model."""
    seed: int = 0

    def __post_init__(self) -> None:
        _check_choices(self)
        if self.kind == "ridge" and self.loss != "mse":
            raise PscError(f"Ridge minimises mse. For the {self.loss} loss, use --kind linear.")
        for name in ("penalty", "epochs", "batch_size", "learning_rate", "decay", "hidden"):
            if getattr(self, name) is not None and not getattr(self, name) > 0:
                raise PscError(f"--{name.replace('_', '-')} must be above 0.")
        if self.soft_prompt < 0:
            raise PscError("--soft-prompt is a number of epochs, and must be 0 or more.")

    def resolved(self, ridge_fits: bool) -> "Training":
        """With the open choices made."""
        kind = self.kind
        if kind == "auto":
            kind = "ridge" if ridge_fits and self.loss == "mse" else "linear"
        decay = (
            (2e-5 if kind == "mlp" else 1e-7) if self.weight_decay is None else self.weight_decay
        )
        return replace(self, kind=kind, weight_decay=decay)
