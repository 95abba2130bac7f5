"""The settings of `psc run` and `psc probe horizon`, which are made of other stages."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from psc_core import Flag
from psc_core.kit import Count, Input, Location, Options, Seed, Settings, StoreModel


@dataclass(frozen=True)
class RunStudy(Settings):
    """Run a whole study, and say what it found. STUDY is your own TOML file or a preset: quick
    (the default), laptop, long, scale, reasoning, arithmetic, futures or post. Run it again to
    resume.

    Returns the study's folder.
    """

    study: Annotated[Location, Flag(argument=True)] = "quick"
    output: Location | None = None
    """Everything is written into this folder. The default is runs/STUDY."""
    _: KW_ONLY
    model: str | None = None
    """Study this model instead."""
    chunks: Location | None = None
    """Start from these chunks of web text."""
    prompts: Location | None = None
    """Start from these prompts."""
    corpus: Location | None = None
    """Start from this corpus."""
    device: str | None = None
    """Run every model here, such as cpu, mps or cuda:0. By default, on a GPU if there is one."""
    api_base: Annotated[str | None, Flag(metavar="URL")] = None
    """Let the server at this address write all that needs no activations."""
    dry_run: bool = False
    """Only print the stages, their disk use, and which of them are current."""
    redo: Annotated[Sequence[str], Flag(metavar="STAGE")] = ()
    """Do a stage, a map or a decoder again, by its name, and all that depends on it."""
    only: Annotated[Sequence[str], Flag(metavar="RUN")] = ()
    """Do only this run of a study that compares several. The others can follow later."""


@dataclass(frozen=True)
class ProbeHorizon(Settings):
    """Map a store to units further and further ahead, each beside its context control.

    The horizons are the next `ahead` units, a finished document's last, and any `targets`.
    """

    store: Input
    output: Location
    """This folder gets results.duckdb, report.html and the steps between."""
    _: KW_ONLY
    ahead: Count = 3
    """Look up to this many units ahead, where 1 is the next."""
    targets: Location | None = None
    """Also predict the `text` that this table has for each document's `id`."""
    autoencoder: str = "nearest-paragraph"
    """The maps predict this autoencoder's vectors."""
    autoencoder_options: Annotated[Mapping[str, Any] | None, Flag("autoencoder_option")] = None
    """Set an option of that autoencoder."""
    decoders: Annotated[Sequence[str], Flag("decoder")] = ()
    """Score this decoder at each distance too."""
    options: Options = None
    """Set an option of those decoders."""
    limit: Count = 200
    """Decode this many test examples at each distance."""
    samples: Count = 1
    """Make this many guesses for each example."""
    scorer: str = "cosine"
    """Measure similarity with this scorer."""
    scorer_options: Annotated[Mapping[str, Any] | None, Flag("scorer_option")] = None
    """Set an option of that scorer."""
    seed: Seed = 0
    model: StoreModel = None
