"""A database's results, for a notebook.

The figures are imported where they are drawn, since matplotlib is slow to import.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from psc_core import PscError
from psc_core.kit import printable, unknown
from psc_eval.database.queries import Parameters
from psc_eval.findings.runs import open_runs
from psc_eval.report.chapters.chapter import Chapter
from psc_eval.report.contents import chapters_of, featuring
from psc_eval.report.environment import render
from psc_eval.report.tables import Table
from psc_eval.sql import query

if TYPE_CHECKING:
    import pandas

    from psc_eval.report.figures.figure import ReportFigure
    from psc_eval.report.figures.picture import ResponsePicture

_Named = TypeVar("_Named", "ReportFigure", Table)


class Results:
    """The findings, figures and tables of a database, or of a study's folder. Jupyter shows it.

    Without a `run` it is of all runs, and then their comparison comes first.
    """

    def __init__(self, db: str | PathLike[str] = "results.duckdb", run: str | None = None) -> None:
        self.db = Path(db, "results.duckdb") if Path(db).is_dir() else Path(db)
        self.run = run
        if not self.db.is_file():
            raise PscError(f"{self.db} does not exist. `psc eval` creates it.")

    def query(self, sql: str, parameters: Parameters = ()) -> "pandas.DataFrame":
        """Return the result of a read-only query on the whole database."""
        return query(self.db, sql, parameters)

    @property
    def findings(self) -> "pandas.DataFrame":
        """The rows of the view `findings`: each question, with its verdict and its evidence."""
        with open_runs(self.db, self.run) as runs:
            names = [results.run for results in runs]
            return self.query("FROM findings WHERE list_contains(?::TEXT[], run)", [names])

    def figure(self, name: str | None = None) -> "ReportFigure":
        """Return a figure of the report, by default its first. It has `save`, `figure`, `data`."""
        from psc_eval.report.figures.by_chapter import figures_of

        with self._chapters() as chapters:
            return _find("figure", name, chain.from_iterable(map(figures_of, chapters)))

    def picture(self, document: str | None = None) -> "ResponsePicture":
        """Return one response beside its outcomes' probabilities, as a figure that has `save`.

        By default it is the response in which a unit had the clearest effect.
        """
        from psc_eval.report.figures.picture import response_picture

        with self._chapters(document) as chapters:
            return response_picture(featuring(chapters, document))

    def table(self, name: str | None = None) -> Table:
        """Return a table of the report, by default its first. It has `latex` and `markdown`."""
        with self._chapters() as chapters:
            tables = (table for chapter in chapters for table in chapter.tables())
            return _find("table", name, tables)

    @contextmanager
    def _chapters(self, document: str | None = None) -> Iterator[list[Chapter]]:
        """Yield the chapters, with the database held open for their many small queries."""
        with open_runs(self.db, self.run) as runs:
            yield chapters_of(runs, document)

    def __repr__(self) -> str:
        lines = []
        with self._chapters() as chapters:
            for chapter in chapters:
                lines += [f"{question} {text}" for question, text in chapter.answers()]
                lines += [f"Warning: {warning}" for warning in chapter.warnings]
        return printable("\n".join(lines))

    def _repr_html_(self) -> str:
        from psc_eval.report.figures.by_chapter import first_figure_of

        with self._chapters() as chapters:
            with_figures = [(chapter, first_figure_of(chapter)) for chapter in chapters]
        return render("notebook.html", chapters=with_figures)


def _find(kind: str, name: str | None, candidates: Iterable[_Named]) -> _Named:
    """Return the figure or table of a name, or without a name the first."""
    names = []
    for candidate in candidates:
        if name in (None, candidate.name):
            return candidate
        names.append(candidate.name)
    if name:
        raise unknown(kind, name, names)
    raise PscError(f"These results have no {kind}.")
