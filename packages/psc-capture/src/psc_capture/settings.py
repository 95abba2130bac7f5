"""The settings of `psc prompts`, `psc generate`, `psc capture` and `psc intervene`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Annotated, Any

from annotated_types import Ge, Le, Lt

from psc_core import Flag, ModelSpec, PscError, Sampling, Workers
from psc_core.internal import ALONE, Dividing, Prompting, UnitName
from psc_core.kit import Count, Input, Location, Model, Seed, Serving, Settings


def _refuse(given: Mapping[str, Any], settings: Iterable[str], reason: str) -> None:
    """Raise if any of these settings is among those given. `reason` says why it is of no use."""
    flags = [f"--{name.replace('_', '-')}" for name in settings if name in given]
    if flags:
        raise PscError(f"{' and '.join(flags)} cannot take effect {reason}. Leave that out.")


def _check_device(given: Mapping[str, Any]) -> None:
    """Refuse --device with --remote, in a stage that runs no model but the studied one."""
    if given.get("remote"):
        _refuse(given, ["device"], "with --remote, where the host places the model")


@dataclass(frozen=True, kw_only=True)
class Writing(Serving, Settings):
    """The settings of a stage that has a model answer each row of a table."""

    unrecorded = ("column", "limit", "api_base", "concurrency", "endpoint")

    limit: Count | None = None
    """Use only this many rows, from the first."""
    temperature: float = 0.3
    """The higher this is, the more freely the model samples. At 0 it takes the likeliest token."""
    top_k: Annotated[int, Ge(0)] = 50
    """Sample among this many of the likeliest tokens, or at 0 among all."""
    top_p: float = 1.0
    """Of those, keep the fewest that hold this share of the probability."""
    min_p: float = 0.0
    """Of those, keep the ones with at least this share of the likeliest token's probability."""
    repetition_penalty: float = 1.0
    """Lower by this factor the logit of each token that is in the prompt or the response so far."""
    generation_config: bool = False
    """Take the temperature, top-k, top-p, min-p and repetition penalty from the model's own
    generation_config.json."""
    seed: Seed = 0
    endpoint: Annotated[str, Flag(choices=("auto", "completions", "chat"))] = "auto"
    """Send that server token ids (completions) or messages (chat). With auto, vLLM, SGLang and
    llama.cpp get ids if the model's tokeniser is at hand."""
    workers: Workers = ALONE

    @property
    def distribution(self) -> dict[str, Any]:
        """The fields of `Sampling` that the flags give."""
        return {name: getattr(self, name) for name in Sampling.NEUTRAL}

    def check(self) -> None:
        Sampling(**self.distribution)
        given = self.flags()
        if self.generation_config:
            _refuse(given, Sampling.NEUTRAL, "with --generation-config, which sets that itself")
        if self.temperature == 0:
            limits = [name for name in Sampling.TRUNCATIONS if given.get(name)]
            _refuse(given, limits, "with --temperature 0, which does not sample")
        self.check_server()
        if self.api_base:
            # With token ids, it is psc that applies the chat template.
            own_flags = ("name", "chat_template")
            model_flags = [field.name for field in fields(ModelSpec) if field.name not in own_flags]
            _refuse(
                given, model_flags, "with --api-base, where the server decides how the model runs"
            )
        else:
            _refuse(given, ["endpoint"], "without --api-base")
        _check_device(given)


@dataclass(frozen=True)
class WritePrompts(Writing):
    """Have a model turn the start of each chunk of web text into a writing prompt."""

    chunks: Input
    model: Model
    output: Location
    """The prompts are written to this .jsonl or .parquet file."""
    _: KW_ONLY
    column: str = "text"
    """Read the chunks from this column."""


@dataclass(frozen=True)
class Generate(Prompting, Writing):
    """Have a model write a response to each prompt. Run it again to resume.

    Returns whether the corpus is complete, which it is unless other shards have yet to finish.
    """

    prompts: Input
    model: Model
    output: Location
    """The responses are written to this .jsonl or .parquet file."""
    _: KW_ONLY
    column: str = "prompt"
    """Read the prompts, or lists of messages, from this column."""
    max_new_tokens: Count = 1024
    """Cut a response off after this many tokens."""
    samples: Annotated[Count, Le(10_000)] = 1
    """Write this many responses to each prompt. They form one group, and so share a split."""


@dataclass(frozen=True)
class Capture(Prompting, Dividing, Settings):
    """Store the residual stream at every boundary of a corpus. Run it again to resume.

    Returns whether the store is complete, which it is unless other shards have yet to finish.
    """

    unrecorded = ("column", "group")

    corpus: Input
    model: Model
    output: Location
    """The store is written into this folder."""
    _: KW_ONLY
    layers: str | None = None
    """Keep only these layers, counted from 0, such as 0,4,16-27."""
    held_out: Annotated[float, Ge(0), Lt(0.5)] = 0.1
    """Keep this share of the prompts for the test split, and as many again for validation."""
    group: Annotated[str | None, Flag(metavar="COLUMN")] = None
    """Keep the rows that have one value in this column together, in one split and one fold."""
    column: str = "prompt"
    """Read the prompts, or lists of messages, from this column. PROMPT,COMPLETION names two."""
    workers: Workers = ALONE

    def check(self) -> None:
        _ = self.division  # It raises for an unknown unit, or malformed markers.
        _check_device(self.flags())


@dataclass(frozen=True)
class Intervene(Settings):
    """Write the store of a probe (layers, tokens, breaks or steer), to decode it yourself.

    Returns `output/activations`, and for `steer` its control beside it.
    """

    unrecorded = ("probe", "form", "keep_all", "limit", "window", "step", "strengths", "scorer")

    probe: Annotated[str, Flag(argument=True, choices=("layers", "tokens", "breaks", "steer"))]
    model: Model
    output: Location
    """This folder gets the prompts, the store and all that follows from them."""
    _: KW_ONLY
    pairs: Location | None = None
    """Take the pairs of topics from this table, with the columns first and second."""
    form: Annotated[str, Flag(choices=("auto", "unnamed", "named"))] = "auto"
    """Say whether the model may name its topics. With auto it may not, unless it then fails most of
    the pairs."""
    keep_all: bool = False
    """Also use the pairs that the model failed."""
    limit: Count | None = None
    """Use only this many of the usable pairs."""
    window: Annotated[Count, Le(10_000)] = 10
    """Look at this many tokens on each side of the boundary."""
    step: Count | None = None
    """Put a curve's points this far apart. The default is 1, and 2 for breaks."""
    strengths: Annotated[Sequence[float], Flag("strength")] = (0, 0.5, 1, 2)
    """Move the activations this far towards the other prompt's. At 1 they are swapped."""
    scorer: str = "cosine"
    """Measure similarity with this scorer, which also decides whether the model followed a
    prompt."""
    scorer_options: Annotated[Mapping[str, Any] | None, Flag("scorer_option")] = None
    """Set an option of that scorer."""
    unit: UnitName = "paragraph"
    seed: Seed = 0
