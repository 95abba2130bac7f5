"""`psc report`: lays the chapters out as one page that needs nothing else."""

import json
import re
from base64 import b64encode
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from psc_core import PscError
from psc_core.kit import Row, atomic, printable, write_text
from psc_eval.report import recipe
from psc_eval.report.chapters.chapter import Chapter
from psc_eval.report.contents import chapters, find_runs
from psc_eval.report.figures.plate import FORMS, Plate, styled
from psc_eval.report.tables import Table, cell
from psc_eval.report.transcripts import as_json
from psc_eval.settings import WriteReport

_TRANSCRIPT_BYTES = 2_800_000
_TYPES = {
    "pdf": "application/pdf",
    "svg": "image/svg+xml",
    "csv": "text/csv",
    "tex": "application/x-tex",
    "md": "text/markdown",
}


def write_page(stage: WriteReport) -> None:
    db, output = Path(stage.db), Path(stage.output)
    if output.suffix.lower() not in (".html", ".htm"):
        raise PscError(f"Cannot write {output}: the name must end in .html.")
    runs = find_runs(db, stage.run)
    found, files = chapters(runs), _Files(stage)
    page = (
        templates()
        .get_template("page.html")
        .render(
            chapters=[_contents(one, files, _TRANSCRIPT_BYTES // len(found)) for one in found],
            commands=recipe.commands(db, runs),
            runs=list(map(recipe.described, runs)),
        )
    )
    write_text(output, page)


def plates_of(chapter: Chapter) -> list[Plate]:
    with styled():
        return list(chapter.plates())


def _contents(chapter: Chapter, files: "_Files", budget: int) -> Row:
    return {
        "subtitle": chapter.subtitle,
        "answers": chapter.answers(),
        "warnings": chapter.warnings,
        "figures": [files.of_figure(chapter.run, plate) for plate in plates_of(chapter)],
        "tables": [files.of_table(chapter.run, table) for table in chapter.tables()],
        "transcripts": chapter.transcripts(budget),
    }


class _Files:
    """What can be saved from the page. It also goes into the folders that were asked for."""

    def __init__(self, stage: WriteReport) -> None:
        self._stage, self._taken = stage, set[tuple[str, str]]()

    def of_figure(self, run: str, plate: Plate) -> Row:
        forms = [form for form in FORMS if form in _TYPES or self._stage.figures]
        contents = {form: plate.render(form) for form in forms}
        return {"caption": plate.caption} | self._offer(run, plate.name, contents, "figures")

    def of_table(self, run: str, table: Table) -> Row:
        contents = {"tex": table.latex().encode(), "md": table.markdown().encode()}
        return {"table": table} | self._offer(run, table.name, contents, "tables")

    def _offer(self, run: str, name: str, contents: dict[str, bytes], kind: str) -> Row:
        name = re.sub(r"[^\w+-]", "_", f"{run}-{name}")[:120]
        while (kind, name.lower()) in self._taken:  # Two names may differ only in what was cut.
            name += "_"
        self._taken.add((kind, name.lower()))
        for form, content in contents.items() if (folder := getattr(self._stage, kind)) else ():
            with atomic(Path(folder) / f"{name}.{form}") as scratch:
                scratch.write_bytes(content)
        return {"name": name} | {
            form: f"data:{_TYPES[form]};base64,{b64encode(content).decode()}"
            for form, content in contents.items()
            if form in _TYPES
        }


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("psc_eval.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {"cell": cell, "prose": _prose, "as_json": as_json, "spelt": _spelt}
    return environment


def _prose(text: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))


def _spelt(settings: Row) -> str:
    return json.dumps({k: v for k, v in settings.items() if v is not None}, ensure_ascii=False)
