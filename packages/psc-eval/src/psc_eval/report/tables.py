"""A table of results, for the terminal, the page and a paper alike."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tabulate import tabulate

from psc_core.internal import print_prose
from psc_core.kit import print_table, printable
from psc_eval.report.environment import cell, render

TableRow = list[Any] | str
"""A row's cells, or the heading of the rows below it."""

_MARKDOWN = re.compile(
    r"""[\\`*_|<&$~!#]
    | \[(?![-\d.]+,[ ])  # A bracket, unless it opens an interval.
    | (?<=\])\(          # The address of a link.
    | (?<=\w)[:@]        # What would become a link by itself.
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Table:
    name: str
    """What its files are called."""
    title: str
    remark: str
    columns: list[str]
    rows: list[TableRow]
    explained: Mapping[str, str] = field(default_factory=dict)
    """What the names in its cells stand for."""

    def cells(self, indent: str = "") -> list[list[str]]:
        """Return the rows as text. If there are headings, the other rows get the `indent`."""
        has_headings = any(isinstance(row, str) for row in self.rows)
        margin = indent if has_headings else ""
        lines = []
        for row in self.rows:
            if isinstance(row, str):
                lines.append([row, *("" for _ in self.columns[1:])])
            else:
                lines.append([margin + cell(row[0]), *map(cell, row[1:])])
        return lines

    def print(self) -> None:
        if self.rows:
            print_table(self.columns, self.cells("  "), f"\n{self.title}")
            print_prose(self.remark)

    def _repr_html_(self) -> str:
        return render("notebook.html", chapters=[], table=self)

    def latex(self) -> str:
        """Return a `tabular` for the package booktabs, under its title and remark as comments."""
        text = self._tabulated("latex_booktabs", _one_line)
        # After a row's end, LaTeX would take either of these for an option of it.
        text = re.sub(r"(?m)^( *)([\[*])", r"\1{\2}", text).replace("|", r"\textbar{}")
        return f"% {_one_line(self.title)}\n% {_one_line(self.remark)}\n{text}\n"

    def markdown(self) -> str:
        table = self._tabulated("github", _as_markdown)
        return f"**{_as_markdown(self.title)}**\n\n{table}\n\n{_as_markdown(self.remark)}\n"

    def _tabulated(self, form: str, escape: Callable[[str], str]) -> str:
        header = [escape(column) for column in self.columns]
        rows = [[escape(text) for text in row] for row in self.cells()]
        return tabulate(rows, header, form, disable_numparse=True)


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def _as_markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", _one_line(text))
