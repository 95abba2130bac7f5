"""Figures, their data and tables, as files."""

import re
from html import unescape

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from psc_core import PscError
from psc_eval import Results, write_report

ODD = "=1|2 <b>*x*</b> _a_ 50% $\\input{x} [l](u)"


@pytest.fixture
def results(scored, db):
    names = {"plain": 1, ODD: 2, "[2]": 3}
    scored(
        [
            {"decoder": d, "example": n, "text": str(v * n)}
            for d, v in names.items()
            for n in range(9)
        ]
    )
    return Results(db)


@pytest.mark.figures
def test_each_figure_is_a_column_wide_and_comes_with_its_data(results, tmp_path):
    write_report(results.db, tmp_path / "r.html", figures=tmp_path / "f", tables=tmp_path / "t")
    pdfs = list((tmp_path / "f").glob("*.pdf"))
    assert len(pdfs) >= 3
    for pdf in pdfs:
        width = float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf.read_bytes())[1]) / 72
        assert 3.25 <= width <= 3.5
        assert b"/Type3" not in pdf.read_bytes()
        assert len(pd.read_csv(pdf.with_suffix(".csv")))
    data = pd.read_csv(tmp_path / "f/default-scores.csv")
    assert dict(data[["decoder", "mean"]].values) == {"plain": 4, f"'{ODD}": 8, "[2]": 12}
    assert (tmp_path / "t/default-decoders.tex").read_text() == results.table().latex()


def test_a_markdown_table_renders_as_its_cells(results):
    table = results.table("decoders")
    html = MarkdownIt("commonmark").enable("table").render(table.markdown())
    rows = re.findall(r"<tr>(.*?)</tr>", html, re.DOTALL)[1:]
    shown = [list(map(unescape, re.findall(r"<td>([^<]*)</td>", row))) for row in rows]
    assert shown == table.cells()


def test_a_latex_table_escapes_its_text(results):
    text = results.table().latex()
    assert r"50\% \$\textbackslash{}input\{x\}" in text
    assert "\n {[}2]" in text
    assert text.count(r"\\") == 5


def test_an_unknown_figure_or_table_is_refused_with_the_known_names(results, tmp_path):
    with pytest.raises(PscError, match="scores"):
        results.figure("score")
    with pytest.raises(PscError, match="must end in"):
        results.figure().save(tmp_path / "figure.doc")


def test_two_reports_that_share_a_folder_both_keep_their_tables(results, tmp_path, scored):
    folder = tmp_path / "t"
    write_report(results.db, tmp_path / "first.html", tables=folder)
    first = (folder / "default-decoders.md").read_text()
    scored([{"decoder": "later", "example": n, "text": str(n)} for n in range(9)])
    write_report(results.db, tmp_path / "second.html", tables=folder)
    second = (folder / "default-decoders.md").read_text()
    assert "later" in second
    assert "later" not in first
    kept = {
        path.parent.name.rpartition("-")[2]: path.read_text()
        for path in folder.glob("*/default-decoders.md")
    }
    assert kept == {"first": first, "second": second}
