"""The settings of `psc contest`."""

from dataclasses import KW_ONLY, dataclass
from os import fspath
from pathlib import Path
from typing import Annotated

from annotated_types import Ge, Le

from psc_core import Flag, PscError, internal, kit


@dataclass(frozen=True)
class Contest(kit.Settings):
    """Predict the embedding of each next unit from the text alone, and from the text with the
    activations of the store's model, of an untrained model and of a peer.

    `psc eval` takes the table in beside the decoders' guesses, and says whether the activations
    tell more than the text. Returns the table's path.
    """

    unrecorded = ("against", "within", "encoder")

    store: kit.Input
    output: kit.Location
    """Each reader's result for each example is written to this .parquet file."""
    _: KW_ONLY
    folds: Annotated[int, Ge(1), Le(20), Flag(metavar="K")] = internal.FOLDS
    """Cut the groups into this many folds, and test each on a fit to the others. With 1, only the
    store's test split is tested."""
    against: Annotated[str | kit.Location | None, Flag(metavar="MODEL|STORE|none")] = None
    """The peer is this model, or this store of a model's activations on the same text. The default
    is a small open model of another family."""
    within: Annotated[str | None, Flag(metavar="COLUMN")] = None
    """Shuffle the activations only among examples that have the same value of this label."""
    hide: Annotated[str | None, Flag(choices=("system", "reasoning"))] = None
    """Keep this text from the readers of the text, from the untrained model and from the peer."""
    encoder: Annotated[str | None, Flag(metavar="NAME")] = None
    """Embed the texts with this sentence encoder. The default is the one that maps use for the
    store's language."""
    limit: kit.Count = 6000
    """Use at most this many examples, drawn at random. More than the default are much slower."""
    seed: kit.Seed = 0
    model: kit.StoreModel = None

    @property
    def peer(self) -> str | None:
        """The setting `against`, as text."""
        return None if self.against is None else fspath(self.against)

    def check(self) -> None:
        if Path(self.output).suffix != ".parquet":
            raise PscError(f"Cannot write {self.output}: the name must end in .parquet.")
