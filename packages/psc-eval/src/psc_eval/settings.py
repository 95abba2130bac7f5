"""The settings of `psc eval`, `psc report` and `psc serve`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge, Le

from psc_core import Flag, ModelSpec, PscError
from psc_core.internal import Prompting, options_by_name
from psc_core.kit import Count, Device, Location, Options, Settings

Database = Annotated[Location, Flag(help="The results are in this DuckDB file.")]
QUICK_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
"""The model of the study `quick`."""


@dataclass(frozen=True)
class Evaluate(Settings):
    """Score tables of guesses, add them to the results database, and say what they show. It also
    takes the tables that `psc map fit`, `psc forecast` and `psc resample` write.

    In Python, `options` can also be by scorer: `{"cosine": {"model": ...}}`.
    """

    files: Annotated[Sequence[Location], Flag(argument=True, metavar="PREDICTIONS...")]
    db: Database = "results.duckdb"
    _: KW_ONLY
    scorers: Annotated[Sequence[str], Flag("scorer")] = ()
    """Use this scorer, from those that `psc plugins` lists. Repeat the flag for more. The defaults
    are cosine, bleu, rouge, length and repetition."""
    options: Options = None
    """Set an option of a scorer, such as rubric.model=NAME."""
    futures: Location | None = None
    """Score each guess against the units that could have followed, and not against the true one.
    This is a folder of `psc resample --outcome next`."""
    max_rollouts: Count | None = None
    """With --futures, score a guess against at most so many rollouts. The default is all, but 4 for
    rubric and 8 for bleurt."""
    run: str = "default"
    """Add the results to the run of this name. Runs in one database are compared."""
    replace: bool = False
    """Drop the run's earlier rows of these decoders. Without it, a changed guess is an error."""
    rescore: bool = False
    """Compute the scores again, even those that are cached."""
    device: Device = "auto"
    quiet: bool = False
    """Do not print the comparison at the command line."""

    def options_by_scorer(self) -> dict[str, dict[str, Any]]:
        return options_by_name(self.options, self.scorers, "scorer")


@dataclass(frozen=True)
class WriteReport(Settings):
    """Write the results as one HTML file that opens offline."""

    db: Database = "results.duckdb"
    output: Location = "report.html"
    """The report is written to this .html file."""
    _: KW_ONLY
    run: str | None = None
    """Show only this run. By default all are shown, and compared."""
    figures: Location | None = None
    """Also save each figure in this folder, as PDF, SVG and PNG, with its data as CSV."""
    document: str | None = None
    """Draw this response beside its outcomes' probabilities. By default it is the one in which a
    unit had the clearest effect."""
    tables: Location | None = None
    """Also save each table in this folder, as LaTeX and Markdown."""
    finding: bool = False
    """Also print the finding in a few sentences, with a small table."""


@dataclass(frozen=True, kw_only=True)
class _ServedModel(ModelSpec):
    """A spec whose name may be left out."""

    name: Annotated[str, Flag("model")] = ""
    """Use this model: a name on the Hugging Face hub, or a folder. The default is that of the
    FOLDERs, or else of the study quick."""


@dataclass(frozen=True)
class Serve(Prompting, Settings):
    """Keep a model loaded, and explore its responses in the browser: watch it write, edit a
    sentence, and draw rollouts from any boundary. The FOLDER of a study, a forecast or a store adds
    its transcripts, decoders and forecasts.

    It prints its address, and runs until it is interrupted.
    """

    folders: Annotated[Sequence[Location], Flag(argument=True, metavar="[FOLDER]...")] = ()
    _: KW_ONLY
    port: Annotated[int, Ge(0), Le(65535)] | None = None
    """Listen on this port of 127.0.0.1, or at 0 on any. The default is the first free one from
    7720."""
    output: Location = Path("runs", "workbench")
    """What you explore is saved in a new folder below this one."""
    resume: Location | None = None
    """Start with the branches that were saved in this folder, which stays as it is."""
    unit: str | None = None
    """Cut each response into these units: paragraph, line, sentence, turn, tokens:N, or one from a
    plugin. The default is that of the FOLDERs, or else sentence."""
    section: Annotated[str | None, Flag(choices=("answer", "reasoning", "all"))] = None
    """Study this part of each response. The default is that of the FOLDERs, or else answer."""
    markers: Annotated[str | None, Flag(metavar="OPEN...CLOSE")] = None
    """These marks enclose the reasoning. By default they are those of the model's chat template."""
    decoders: Annotated[Sequence[str], Flag("decoder")] = ()
    """Offer this decoder, beside those of the FOLDERs. Repeat the flag for more. Where there is no
    other, it is continuation."""
    options: Options = None
    """Set an option of such a decoder, such as continuation.max_new_tokens=24."""
    temperature: float | None = None
    """The model writes at this temperature. The default is that of the FOLDERs, or else 0.3."""
    max_new_tokens: Count | None = None
    """Cut a response off after this many tokens. The default is that of the FOLDERs, or else
    256."""
    seed: int | None = None
    """All randomness starts from this number. The default is that of the FOLDERs, or else 0."""
    model: _ServedModel | ModelSpec | str | None = None

    def check(self) -> None:
        for name in options_by_name(self.options, self.decoders, "decoder"):
            if name not in self.decoders:
                raise PscError(f"-O sets an option of the decoder {name}, so add -d {name}.")

    def options_by_decoder(self) -> dict[str, dict[str, Any]]:
        given = options_by_name(self.options, self.decoders, "decoder")
        return {name: given.get(name, {}) for name in self.decoders}
