"""The settings of `psc eval` and `psc report`."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from psc_core import Flag, Stage, plugins
from psc_core.kit import Device, Location, Options, as_function, options_by_name

if TYPE_CHECKING:
    from psc_eval.results import Results

Database = Annotated[Location, Flag(help="The results are in this DuckDB file.")]


@dataclass(frozen=True)
class Evaluate(Stage["Results"]):
    """Score tables of guesses, add them to the results database, and say what they show. It also
    takes the tables that `psc map fit` and `psc forecast` write.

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

    def scorer_names(self) -> list[str]:
        """Return the scorers that were asked for, or else the default ones."""
        from psc_eval.scorers.neural import models_installed

        if self.scorers:
            return list(dict.fromkeys(self.scorers))
        light = ["bleu", "rouge", "length", "repetition"]
        return ["cosine", *light] if models_installed() else light

    def check(self) -> None:
        for scorer in (*self.scorers, *self.options_by_scorer()):
            plugins().find("scorer", scorer)

    def execute(self) -> "Results":
        from psc_eval.pipeline import add_to_run
        from psc_eval.results import Results

        add_to_run(self)
        return Results(self.db, self.run)

    def status(self) -> str:
        from psc_eval.pipeline import run_status

        return run_status(self)

    def outputs(self) -> list[Path]:
        return [Path(self.db)]

    def discard(self) -> None:
        """Only this run goes. The database keeps its others, and the scores that were paid for."""
        from psc_eval.pipeline import drop_run

        drop_run(self)

    def take_out(self, files: Collection[str], scorers: Collection[str]) -> None:
        """Remove from the run what came from some files, by their names, and from some scorers."""
        from psc_eval.pipeline import take_out_of_run

        take_out_of_run(self, files, scorers)

    def show(self, result: "Results") -> None:
        from psc_eval.report.contents import print_findings

        if not self.quiet:
            print_findings(Path(self.db), self.run, brief=False)


@dataclass(frozen=True)
class WriteReport(Stage[None]):
    """Write the results as one HTML file that opens offline."""

    db: Database = "results.duckdb"
    output: Location = "report.html"
    """The report is written to this .html file."""
    _: KW_ONLY
    run: str | None = None
    """Show only this run. By default all are shown, and compared."""
    figures: Location | None = None
    """Also save each figure in this folder, as PDF, SVG and PNG, with its data as CSV."""
    tables: Location | None = None
    """Also save each table in this folder, as LaTeX and Markdown."""
    finding: bool = False
    """Also print the finding in a few sentences, with a small table."""

    def execute(self) -> None:
        from psc_eval.report.page import write_page

        write_page(self)

    def status(self) -> str:
        page = Path(self.output).read_bytes()
        if b"\0" in page or not page.rstrip().endswith(b"</html>"):
            return f"{self.output} is cut short or damaged"
        if Path(self.db).stat().st_mtime_ns > Path(self.output).stat().st_mtime_ns:
            return f"{self.db} has changed since"
        return ""

    def show(self, result: None) -> None:
        from psc_eval.report.contents import print_findings

        if self.finding:
            print_findings(Path(self.db), self.run, brief=True)
        print(f"\nThe report is {self.output}" if self.finding else self.output)


evaluate, write_report = as_function(Evaluate, "evaluate"), as_function(WriteReport, "write_report")
