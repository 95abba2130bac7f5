"""The settings of `psc eval` and `psc report`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from psc_core import Flag
from psc_core.internal import options_by_name
from psc_core.kit import Count, Device, Location, Options, Settings

Database = Annotated[Location, Flag(help="The results are in this DuckDB file.")]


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
