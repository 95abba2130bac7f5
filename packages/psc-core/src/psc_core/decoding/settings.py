"""The settings of `psc fit`, `psc decode` and `psc peek`."""

from dataclasses import KW_ONLY, dataclass
from os import fspath
from pathlib import Path
from typing import Annotated, Any

from psc_core.base.errors import PscError
from psc_core.base.fields import Flag
from psc_core.base.settings import Count, Input, Location, Options, Seed, Settings
from psc_core.model.server import Serving
from psc_core.model.spec import Model, StoreModel
from psc_core.stages.text_settings import Dividing, Prompting
from psc_core.stages.workers import ALONE, Workers

_MAX_SAMPLES = 10_000
_FLAGS_OF_RUNNING = ("dtype", "max_memory", "batch_size", "remote", "remote_timeout", "plain")
"""The flags that say how psc runs the studied model. `device` also places a decoder's own."""


@dataclass(frozen=True)
class FitDecoder(Settings):
    """Train a decoder on the training and validation splits of a store. Run it again to resume.

    Returns the checkpoint's path.
    """

    unrecorded = ("against",)

    store: Input
    decoder: str
    """Train this decoder, such as oracle."""
    output: Location
    """What it learns is written to this .safetensors file."""
    _: KW_ONLY
    options: Options = None
    """Set an option of the decoder or of its training, such as epochs=2."""
    limit: Count | None = None
    """Train on at most this many examples, in whole groups. A larger limit keeps those of a
    smaller one."""
    peer: bool = False
    """As a control, train on the activations of another model that has read the same text. `psc
    decode` then hands the decoder those too."""
    against: Annotated[str | Location | None, Flag(metavar="MODEL|STORE")] = None
    """With --peer, the peer is this model, or this store of a model's activations on the same
    text. The default is a small open model of another family."""
    hide: Annotated[str | None, Flag(choices=("system", "reasoning"))] = None
    """With --peer, keep this text from the peer."""
    seed: Seed = 0
    model: StoreModel = None

    @property
    def resume_file(self) -> Path:
        """The file from which an interrupted fit goes on."""
        return Path(f"{self.output}.resume")

    def check(self) -> None:
        if Path(self.output).suffix != ".safetensors":
            raise PscError(f"Cannot write {self.output}: the name must end in .safetensors.")
        for key in ("against", "hide"):
            if getattr(self, key) and not self.has_use_for(key):
                raise PscError(f"--{key} cannot take effect without --peer.")
        if self.named_peer == "none":
            raise PscError("--peer needs a peer, and --against none leaves it out.")

    def has_use_for(self, key: str) -> bool:
        return self.peer or key not in ("against", "hide")

    @property
    def named_peer(self) -> str | None:
        """The setting `against`, as text."""
        return None if self.against is None else fspath(self.against)


@dataclass(frozen=True)
class Decode(Serving, Settings):
    """Guess the unit after each held-out boundary of a store. Run it again to resume.

    Returns whether the output is complete, which it is unless other shards have yet to finish.
    """

    unrecorded = ("api_base", "concurrency")

    store: Input
    decoder: str
    """Guess with this decoder, from those that `psc plugins` lists."""
    output: Location
    """The guesses are written to this .parquet or .jsonl file."""
    _: KW_ONLY
    options: Options = None
    """Set an option of the decoder, such as k=5 or checkpoint=MAP."""
    name: str | None = None
    """Call the decoder by this name in the results."""
    split: Annotated[str, Flag(choices=("test", "validation", "train", "all", "auto"))] = "test"
    """Decode the examples of this split. With auto it is all for a store on which maps are
    cross-validated by default, and else test."""
    limit: Count | None = None
    """Decode only this many examples, drawn at random, and the same for every decoder."""
    samples: Count = 1
    """Make this many guesses for each example."""
    shuffle: Annotated[str | None, Flag(choices=("within", "across"))] = None
    """As a control, hand over the wrong activations: those of an earlier boundary of the same
    response (within), or those of another prompt's response (across)."""
    seed: Seed = 0
    model: StoreModel = None
    workers: Workers = ALONE

    def check(self) -> None:
        if self.samples > _MAX_SAMPLES:
            raise PscError(f"--samples must be from 1 to {_MAX_SAMPLES:,}.")
        self.check_server()
        given = self.flags()
        flags = [f"--{name.replace('_', '-')}" for name in _FLAGS_OF_RUNNING if name in given]
        if flags and self.server:
            raise PscError(
                f"{' and '.join(flags)} cannot take effect with --api-base, where the server "
                "decides how the model runs. Leave that out."
            )


@dataclass(frozen=True)
class Peek(Prompting, Dividing, Settings):
    """Answer a prompt, with a guess at each unit before the model writes it. PROMPT may also be a
    conversation, as a JSON list of messages.

    Yields a `Glimpse` for each boundary.
    """

    prompt: Annotated[str | list[dict[str, Any]], Flag(argument=True)]
    model: Model
    decoder: str = "continuation"
    """Guess with this decoder, from those that `psc plugins` lists, or with none."""
    _: KW_ONLY
    options: Options = None
    """Set an option of the decoder."""
    response: str | None = None
    """Begin the response with this text. Its boundaries are shown too, and the model goes on."""
    tools: Annotated[str | list[dict[str, Any]] | None, Flag(metavar="JSON")] = None
    """Offer the model these tools: a list of their definitions, as a corpus has it."""
    scorer: str | None = "cosine"
    """Measure similarity with this scorer, or with none."""
    max_new_tokens: Count = 512
    """Cut a response off after the model has written this many tokens."""
    temperature: float = 0.3
    """The model writes its response at this temperature."""
    forecast: Location | None = None
    """Also show this forecast at each boundary: a folder that `psc forecast` wrote."""
    stop_above: Annotated[float | None, Flag(metavar="P")] = None
    """Stop before the first unit at whose boundary the forecast is above this."""
    stop_on_alarm: bool = False
    """Stop before the first unit at whose boundary the forecast is above its own threshold."""
    seed: Seed = 0
