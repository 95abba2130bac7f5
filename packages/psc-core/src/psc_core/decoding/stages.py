"""The settings of `psc fit`, `psc decode` and `psc peek`."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import click

from psc_core.base.errors import PscError
from psc_core.base.settings import Count, Flag, Input, Location, Options, Seed
from psc_core.model.spec import Model, StoreModel
from psc_core.stages.stage import Stage, as_function
from psc_core.stages.text_settings import Dividing, Prompting
from psc_core.stages.workers import ALONE, Workers

if TYPE_CHECKING:
    from psc_core.decoding.peek import Glimpse

_MAX_SAMPLES = 10_000


@dataclass(frozen=True)
class FitDecoder(Stage[Path]):
    """Train a decoder on the training and validation splits of a store. Run it again to resume.

    Returns the checkpoint's path.
    """

    store: Input
    decoder: str
    """Train this decoder, such as oracle."""
    output: Location
    """What it learns is written to this .safetensors file."""
    _: KW_ONLY
    options: Options = None
    """Set an option of the decoder or of its training, such as epochs=2."""
    seed: Seed = 0
    model: StoreModel = None

    def check(self) -> None:
        from psc_core.decoding.training import divide_options

        divide_options(self.decoder, self.options)
        if Path(self.output).suffix != ".safetensors":
            raise PscError(f"Cannot write {self.output}: the name must end in .safetensors.")

    def execute(self) -> Path:
        from psc_core.decoding.training import write_decoder

        self.check()
        write_decoder(self)
        return Path(self.output)

    def status(self) -> str:
        from psc_core.decoding.training import fit_status

        return fit_status(self)

    def outputs(self) -> list[Path]:
        return [Path(self.output), Path(f"{self.output}.resume")]

    def show(self, result: Path) -> None:
        print(result)


@dataclass(frozen=True)
class Decode(Stage[bool]):
    """Guess the unit after each held-out boundary of a store. Run it again to resume.

    Returns whether the output is complete, which it is unless other shards have yet to finish.
    """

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
    split: Annotated[str, Flag(choices=("test", "validation", "train", "all"))] = "test"
    """Decode the examples of this split."""
    limit: Count | None = None
    """Decode only this many examples, the same for every decoder."""
    samples: Count = 1
    """Make this many guesses for each example."""
    shuffle: Annotated[str | None, Flag(choices=("within", "across"))] = None
    """As a control, hand over the wrong activations: those of an earlier boundary of the same
    response (within), or those of another prompt's response (across)."""
    seed: Seed = 0
    model: StoreModel = None
    workers: Workers = ALONE

    def check(self) -> None:
        from psc_core.decoding.guesses import decoder_recipe

        decoder_recipe(self.decoder, self.options)
        if self.samples > _MAX_SAMPLES:
            raise PscError(f"--samples must be from 1 to {_MAX_SAMPLES:,}.")

    def execute(self) -> bool:
        from psc_core.decoding.loop import write_predictions

        self.check()
        return write_predictions(self)

    def status(self) -> str:
        from psc_core.decoding.loop import predictions_status

        return predictions_status(self)

    def outputs(self) -> list[Path]:
        from psc_core.io.table_writer import table_files

        return table_files(Path(self.output))

    def require_own(self) -> None:
        from psc_core.io.table_writer import earlier_provenance

        earlier_provenance(Path(self.output))


@dataclass(frozen=True)
class Peek(Prompting, Dividing, Stage[Iterator["Glimpse"]]):
    """Answer a prompt, with a guess at each unit before the model writes it.

    Yields a `Glimpse` for each boundary.
    """

    prompt: Annotated[str, Flag(argument=True)]
    model: Model
    decoder: str = "continuation"
    """Guess with this decoder, from those that `psc plugins` lists, or with none."""
    _: KW_ONLY
    options: Options = None
    """Set an option of the decoder."""
    scorer: str | None = "cosine"
    """Measure similarity with this scorer, or with none."""
    max_new_tokens: Count = 512
    """Cut a response off after this many tokens."""
    temperature: float = 0.3
    """The model writes its response at this temperature."""
    forecast: Location | None = None
    """Also show this forecast at each boundary: a folder that `psc forecast` wrote."""
    stop_above: Annotated[float | None, Flag(metavar="P")] = None
    """Stop before the first unit at whose boundary the forecast is above this."""
    seed: Seed = 0

    def execute(self) -> Iterator["Glimpse"]:
        from psc_core.decoding.peek import glimpses

        return glimpses(self)

    def show(self, result: Iterator["Glimpse"]) -> None:
        from psc_core.base.terminal import printable
        from psc_core.store.forecast import load_forecast

        def line(label: object, text: str, **style: Any) -> None:
            width = 8 if self.forecast else 7
            lines = printable(text).replace("\n", "\n " + " " * width)
            click.echo(click.style(f"{label:{width}} ", bold=True) + click.style(lines, **style))

        section, forecast = "answer", load_forecast(self.forecast) if self.forecast else None
        for glimpse in result:
            if glimpse.section != section:
                click.secho(f"In the {(section := glimpse.section)}:\n", bold=True)
            if forecast and glimpse.forecast is not None:
                line("forecast", forecast.describe(glimpse.forecast), fg="yellow")
            if self.decoder != "none":
                line("guess", glimpse.guess, fg="cyan")
            if glimpse.stopped:
                line("stopped", f"The forecast is above {self.stop_above:g}.", fg="red")
                continue
            line("wrote", glimpse.paragraph or "(the response ended)")
            if glimpse.cut:
                line("", "(cut off by --max-new-tokens or the model's context)", dim=True)
            if (similarity := glimpse.similarity) is not None:
                line(self.scorer, f"{similarity:.2f}")
            click.echo()


fit_decoder = as_function(FitDecoder, "fit_decoder")
decode, peek = as_function(Decode, "decode"), as_function(Peek, "peek")
