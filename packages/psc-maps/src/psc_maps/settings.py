"""The settings of `psc map fit`: what goes into a map, and how it is fitted."""

from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Annotated

from annotated_types import Ge, Gt, Le

from psc_core import Flag, PscError, all_sites, kit

_Positive = Annotated[float, Gt(0)]
_PARTS = {"both": ["attn", "mlp"], "attention": ["attn"], "mlp": ["mlp"], "blocks": ["mlp"]}
"""The sites of a layer that each choice of `parts` reads."""


@dataclass(frozen=True, kw_only=True)
class Inputs(kit.Settings):
    """What a map reads."""

    reads: Annotated[str, Flag("inputs", choices=("activations", "context", "both"))] = (
        "activations"
    )
    """Fit the map on these inputs. With context it is a control, which sees only the visible
    text."""
    form: Annotated[str, Flag(choices=("contributions", "stream"))] = "contributions"
    """Read what each attention and MLP adds to the stream (contributions), or the sum so far
    (stream)."""
    parts: Annotated[str, Flag(choices=("both", "attention", "mlp", "blocks"))] = "both"
    """Read these parts of each layer. With blocks, each layer is read whole."""
    layers: str | None = None
    """Read these layers, such as 16-27, counted from 0. The default is the last three sevenths."""

    def blocks(self, layers: int) -> list[tuple[str, str | None]]:
        """Return a site for each `d_model` columns of the input, and any site to subtract."""
        if self.reads == "context":
            return []
        first_by_default = min(layers - 1, round(layers * 4 / 7))
        chosen_layers = kit.parse_layers(self.layers or f"{first_by_default}-{layers - 1}", layers)
        sites = [f"{part}.{layer}" for layer in chosen_layers for part in _PARTS[self.parts]]
        if self.form == "stream":
            return [(site, None) for site in sites]
        # A part's contribution is the change since the site before. A whole layer spans two.
        sites_back = 2 if self.parts == "blocks" else 1
        in_order = all_sites(layers)
        return [(site, in_order[kit.site_index(site) - sites_back]) for site in sites]

    def sites(self, layers: int) -> list[str]:
        """Return the sites that the blocks need, in the model's order."""
        used = {site for block in self.blocks(layers) for site in block if site}
        return sorted(used, key=kit.site_index)


@dataclass(frozen=True, kw_only=True)
class Training(kit.Settings):
    """How a map is fitted. The defaults of `linear` and `mlp` are the ParaScopes post's."""

    kind: Annotated[str, Flag(choices=("auto", "ridge", "linear", "mlp"))] = "auto"
    """Fit by ridge regression, or train a linear map or an MLP in steps. With auto it is ridge if
    the loss is mse, and else linear."""
    loss: Annotated[str, Flag(choices=("mse", "cosine", "contrastive"))] = "mse"
    """A linear map or an MLP minimises this loss."""
    penalty: _Positive | None = None
    """The higher this is, the more ridge shrinks the weights. By default, the value is taken that
    does best on groups which are set aside for that."""
    epochs: Annotated[kit.Count, Le(10_000)] = 10
    """A linear map or an MLP makes this many passes over the training split. The best is kept."""
    batch_size: kit.Count = 1024
    """A linear map or an MLP takes this many examples in one step."""
    learning_rate: _Positive = 2e-5
    """The first pass has this learning rate."""
    decay: _Positive = 0.8
    """The learning rate is multiplied by this after each pass."""
    weight_decay: Annotated[float, Ge(0)] | None = None
    """This pulls the weights towards zero. The default is 1e-7 for linear, and 2e-5 for mlp."""
    hidden: Annotated[kit.Count, Le(65_536)] = 8192
    """The MLP's two layers are this wide."""
    dropout: Annotated[float, Ge(0), Le(1)] = 0.05
    """In training, the MLP drops this share of its units."""
    soft_prompt: Annotated[int, Ge(0), Le(10_000)] = 0
    """Also train a soft prompt for the decoder guided, in this many passes. That runs the model.
    Try 2."""
    limit: kit.Count | None = None
    """Train on exactly this many examples, in each fold too, so that maps of different stores have
    equal data."""
    seed: kit.Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind == "ridge" and self.loss != "mse":
            raise PscError(f"Ridge minimises mse. For the {self.loss} loss, use --kind linear.")
        if self.limit and self.soft_prompt:
            raise PscError("A soft prompt learns from the whole training split. Leave --limit out.")

    @property
    def is_plain_ridge(self) -> bool:
        """Whether nothing is trained in steps, which would be too slow to repeat for each fold."""
        return self.resolved(may_use_ridge=True).kind == "ridge" and not self.soft_prompt

    def resolved(self, may_use_ridge: bool) -> "Training":
        """Return these settings with a `kind` and a `weight_decay`, where they were left open."""
        kind = self.kind
        if kind == "auto":
            kind = "ridge" if may_use_ridge and self.loss == "mse" else "linear"
        weight_decay = self.weight_decay
        if weight_decay is None:
            weight_decay = 2e-5 if kind == "mlp" else 1e-7
        return replace(self, kind=kind, weight_decay=weight_decay)


@dataclass(frozen=True)
class FitMap(kit.Settings):
    """Fit a map on a store, with cross-validation where that is cheap. Run it again to resume.

    The losses on held-out examples go to a table beside `output`, for `psc eval` to take in.
    """

    unrecorded = ("name", "device", "memory")

    store: kit.Input
    output: kit.Location
    """The map is written to this .safetensors file."""
    _: KW_ONLY
    inputs: Inputs | None = None
    training: Training | None = None
    folds: Annotated[kit.Count, Le(100)] | None = None
    """Cross-validate in this many folds of groups, or with 1 learn from the training split alone.
    The default is 5 for ridge on up to 5,000 examples, and else 1."""
    autoencoder: str | None = None
    """The map predicts this autoencoder's vectors. The default is sonar if that is installed, and
    else keyword-writer, or nearest-paragraph for text that is not English."""
    options: kit.Options = None
    """Set an option of the autoencoder."""
    name: str | None = None
    """Call the map by this name in the results. The default is its file's name."""
    device: kit.Device = "auto"
    memory: _Positive | None = None
    """Ridge may take this many gigabytes, beyond which it works in slower passes. The default is
    half of the device's memory."""
    model: kit.StoreModel = None
    """How to run the store's model, which only a soft prompt needs."""

    def check(self) -> None:
        if self.folds and self.folds > 1 and not (self.training or Training()).is_plain_ridge:
            raise PscError(
                "--folds needs a ridge map without a soft prompt. What is trained in steps has a "
                "single split, so leave --folds out."
            )

    @property
    def is_cross_validated(self) -> bool:
        """Whether the map is sure to have folds on any store that affords the usual ones."""
        if self.folds:
            return self.folds > 1
        training = self.training or Training()
        return training.is_plain_ridge and not training.limit and not self.memory

    @property
    def label(self) -> str:
        """The map's name in the results."""
        return self.name or Path(self.output).stem

    @property
    def losses_file(self) -> Path:
        return Path(self.output).with_suffix(".losses.parquet")

    @property
    def resume_file(self) -> Path:
        """Where an unfinished fit of the network is kept."""
        return Path(f"{Path(self.output)}.resume")

    @property
    def soft_prompt_resume_file(self) -> Path:
        return Path(f"{Path(self.output)}.soft")
