"""The settings of `psc forecast`."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, get_args

from annotated_types import Ge, Gt, Le, Lt

from psc_core import Flag, Futures, PscError, internal, kit
from psc_maps.forecasts.steering.settings import Steering
from psc_maps.outcomes.named import find_outcome
from psc_maps.readers.choice import reader_recipes

DEFAULT_CUE = "The final answer is \\boxed{"
POOLINGS: tuple[str, ...] = get_args(internal.PoolingName)
ALARM_SETTINGS = ("false_alarms", "pooling")
"""These need a target of two classes. They change neither a forecast's layer nor its weights."""


@dataclass(frozen=True)
class FitForecast(kit.Settings):
    """Forecast a target at each boundary of a store, from the activations and from the text.

    It says whether the target can be forecast, and whether the activations add to the text, and
    to what other models read from it.
    """

    unrecorded = ("steering", "seed", "readers", "no_context", "layers", "cue", "no_weights")

    store: kit.Input
    target: str | None = None
    """Forecast this: one of your labels, or an outcome that `psc plugins` lists, such as remaining,
    last, kind, matches:REGEX or correct:LABEL."""
    output: Annotated[kit.Location, Flag(required=True)] = ""
    """This folder gets forecast.safetensors, results.duckdb and report.html."""
    _: KW_ONLY
    futures: Annotated[kit.Location | None, Flag(metavar="DIR")] = None
    """In place of a target, forecast how the outcomes are distributed in this folder of `psc
    resample`."""
    cue: Annotated[str, Flag(metavar="TEXT")] = DEFAULT_CUE
    """With --futures, write this at each boundary to make the model answer at once."""
    no_weights: bool = False
    """With --futures, leave out the forced answer and the entropy, for which the model has to be
    loaded."""
    labels: kit.Location | None = None
    """Take more labels from this table, whose rows are named by a document's `id`, an `example` or
    a `group`."""
    read_as: Annotated[str | None, Flag("as", choices=("classes", "number"))] = None
    """Read the label as classes or as a number. By default, numbers with more than two values are a
    number."""
    positive: Annotated[str | None, Flag(metavar="CLASS")] = None
    """Forecast this class against all the others. Of two, by default the last in sorted order."""
    horizon: Annotated[kit.Count | None, Flag(metavar="TOKENS")] = None
    """Ask a built-in target within this many tokens. If responses were cut off, the default is half
    of their token budget."""
    false_alarms: Annotated[float, Gt(0), Lt(1), Flag(metavar="RATE")] = 0.01
    """For a target of two classes, set the threshold so that this share of the negative responses
    raises an alarm."""
    pooling: Annotated[str, Flag(choices=("auto", *POOLINGS))] = "auto"
    """For two classes of a whole response, pool its boundaries so far in this way. With auto, each
    fit chooses on its left-out groups."""
    folds: Annotated[int | None, Ge(1), Le(20), Flag(metavar="K")] = None
    """Cross-validate by group with this many folds. With 1, test on the store's test split. The
    default is 5, or 1 for a store of more than 20,000 examples."""
    hold_out: Annotated[Sequence[str], Flag(metavar="COLUMN=VALUE")] = ()
    """Test on the examples that have this label, and train on none of their groups. It makes a
    single split, whatever --folds says."""
    against: Annotated[kit.Location | None, Flag(metavar="MODEL|STORE|none")] = None
    """Compare with this model's activations on the same text, or with those in this store. The
    default is a small model of another family."""
    within: Annotated[str | None, Flag(metavar="COLUMN")] = None
    """Compare only examples that share this label, such as their topic."""
    hide: Annotated[str | None, Flag(choices=("system", "reasoning"))] = None
    """Keep the system message or the reasoning from the readers of the text and from the other
    models."""
    readers: Annotated[Sequence[str], Flag("reader")] = ()
    """Add this reader, from those that `psc plugins` lists."""
    no_context: bool = False
    """Leave out the sentence embeddings, for which an encoder has to run over the store."""
    options: kit.Options = None
    """Set an option of a reader, such as context.encoder=NAME."""
    layers: str | None = None
    """Choose the best of these layers, such as 8-20. By default it is chosen from all that the
    store holds."""
    steering: Steering | None = None
    seed: kit.Seed = 0
    model: kit.StoreModel = None

    def check(self) -> None:
        if not self.output:
            raise PscError("The setting output is needed.")
        if self.futures is None and self.target is None:
            raise PscError("Say what to forecast: a --target, or the --futures of `psc resample`.")
        if not self.cue.strip():
            raise PscError("--cue needs some words, such as 'The answer is'.")
        given = self.flags()
        useless = ("horizon", "as", *ALARM_SETTINGS) if self.futures else ("cue", "no_weights")
        for key in useless:
            if key in given:
                case = "with" if self.futures else "without"
                raise PscError(f"--{key.replace('_', '-')} cannot take effect {case} --futures.")

    def has_use_for(self, key: str) -> bool:
        if key != "horizon":
            return True
        if self.futures or self.target is None:
            return False
        target = find_outcome(self.target)
        return target is not None and target.scope != "response"

    def recipes(self, language: str = "en") -> list["kit.Recipe"]:
        """Return the readers to fit: the built-in ones, and those that were added."""
        return reader_recipes(self.readers, self.options, self.no_context, language)

    @property
    def target_name(self) -> str:
        """What is forecast: the target, or else the outcome of the rollouts, which must exist."""
        if self.target is not None:
            return self.target
        return self.futures_folder.outcome

    @property
    def futures_folder(self) -> Futures:
        """The folder that the setting `futures` names, which must be set."""
        assert self.futures is not None
        return Futures(self.futures)

    @property
    def peer(self) -> str | None:
        """The value of `against` as text, even if a path or a store was given."""
        return None if self.against is None else os.fspath(self.against)

    @property
    def forecasts_file(self) -> Path:
        return Path(self.output, "forecasts.parquet")

    @property
    def tuning_file(self) -> Path:
        return Path(self.output, "tuning.parquet")

    @property
    def forced_file(self) -> Path:
        return Path(self.output, "forced.parquet")

    @property
    def steering_file(self) -> Path:
        return Path(self.output, "steering.parquet")

    def tables(self) -> list[Path]:
        return [self.forecasts_file, self.tuning_file, self.forced_file, self.steering_file]
