"""`psc report`: lays the chapters out as one page that needs nothing else."""

from base64 import b64encode
from pathlib import Path

from psc_core import PscError
from psc_core.internal import Row, write_text
from psc_eval.database.connection import kept_open
from psc_eval.findings.run_results import RunResults
from psc_eval.findings.runs import open_runs
from psc_eval.report import recipe
from psc_eval.report.chapters.chapter import Chapter
from psc_eval.report.contents import chapters_of
from psc_eval.report.environment import as_json, render
from psc_eval.report.saved_files import save_files
from psc_eval.report.titles import file_name, page_title, report_name, run_of
from psc_eval.report.wording import model_name
from psc_eval.settings import WriteReport

_TRANSCRIPT_BYTES = 2_800_000
_LONGEST_FILE_NAME = 120
_MEDIA_TYPES = {
    "pdf": "application/pdf",
    "svg": "image/svg+xml",
    "csv": "text/csv",
    "tex": "application/x-tex",
    "md": "text/markdown",
}
"""The forms that can be saved from the page."""


class _Downloads:
    """Names the files of figures or of tables, and gathers them if a folder was asked for."""

    def __init__(self, folder: Path | None, report_name: str) -> None:
        self.folder = folder
        self.files: dict[str, bytes] = {}
        self._report_name = report_name
        self._taken: set[str] = set()

    def add(self, name: str, contents: dict[str, bytes]) -> dict[str, str]:
        """Take a file in several forms. Return its `name`, and each form as a data URL.

        A browser saves the files of all reports in one folder, so there it has the report's name.
        """
        name = file_name(name, _LONGEST_FILE_NAME)
        while name.lower() in self._taken:  # Two names may differ only in what was cut.
            name += "_"
        self._taken.add(name.lower())
        download = {"name": f"{self._report_name}-{name.removeprefix('default-')}"}
        for form, content in contents.items():
            if self.folder:
                self.files[f"{name}.{form}"] = content
            if form in _MEDIA_TYPES:
                download[form] = f"data:{_MEDIA_TYPES[form]};base64,{b64encode(content).decode()}"
        return download


def write_page(settings: WriteReport) -> None:
    db = Path(settings.db)
    output = Path(settings.output)
    if output.suffix.lower() not in (".html", ".htm"):
        raise PscError(f"Cannot write {output}: the name must end in .html.")
    with open_runs(db, settings.run) as runs:
        chapters = chapters_of(runs, settings.document)
        commands = recipe.commands(db, runs)
    name = report_name(db, output, runs)
    figure_files = _Downloads(Path(settings.figures) if settings.figures else None, name)
    table_files = _Downloads(Path(settings.tables) if settings.tables else None, name)
    contents = []
    bytes_left = _TRANSCRIPT_BYTES
    for place, chapter in enumerate(chapters):
        with kept_open(db):
            content: Row = {
                "is_ranking": chapter.is_ranking,
                "topic": chapter.topic,
                "run": run_of(chapter, runs),
                "subtitle": chapter.subtitle,
                "verdicts": chapter.verdicts(),
                "answers": chapter.answers(),
                "opening_figures": chapter.opening_figures,
                "warnings": chapter.warnings,
                "section": chapter.section(),
                "tables": _tables(chapter, table_files),
            }
        content["figures"] = _figures(db, chapter, figure_files)
        # What one chapter does not use is left to the later ones.
        with kept_open(db):
            content["transcripts"] = chapter.transcripts(bytes_left // (len(chapters) - place))
        bytes_left = max(bytes_left - len(as_json(content["transcripts"]).encode()), 0)
        contents.append(content)
    page = render(
        "page.html",
        title=page_title(db, output, runs, chapters),
        chapters=contents,
        commands=commands,
        runs=[_how_it_was_made(run) for run in runs],
    )
    for downloads in (figure_files, table_files):
        if downloads.folder and downloads.files:
            save_files(downloads.folder, downloads.files, db, output, name)
    write_text(output, page)


def _how_it_was_made(run: RunResults) -> Row:
    return {
        "name": run.run,
        "model": model_name(run.model or ""),
        "revision": run.revision or "",
        "opponents": recipe.opponents(run),
        "packages": recipe.package_versions(run),
        "settings": recipe.settings_in_words(run),
    }


def _figures(db: Path, chapter: Chapter, files: _Downloads) -> list[Row]:
    # matplotlib is slow to import, and a report that is up to date draws nothing.
    from psc_eval.report.figures.by_chapter import figures_of

    forms = ["pdf", "svg", "png", "csv"] if files.folder else ["pdf", "svg", "csv"]
    entries = []
    with kept_open(db):
        figures = list(figures_of(chapter))
    for figure in figures:
        contents = {form: figure.render(form) for form in forms}
        download = files.add(f"{chapter.file_prefix}-{figure.name}", contents)
        entries.append(
            {"caption": figure.caption, "is_wide": figure.is_wide, "key": figure.name, **download}
        )
    return entries


def _tables(chapter: Chapter, files: _Downloads) -> list[Row]:
    entries = []
    for table in chapter.tables():
        contents = {"tex": table.latex().encode(), "md": table.markdown().encode()}
        download = files.add(f"{chapter.file_prefix}-{table.name}", contents)
        entries.append({"table": table, "key": table.name, **download})
    return entries
