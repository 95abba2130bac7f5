"""What a report is called in a browser's tab, and in the names of the files saved from it."""

import re
from pathlib import Path

from psc_eval.findings.run_results import RunResults
from psc_eval.report.chapters.chapter import Chapter
from psc_eval.report.chapters.runs import RunsChapter
from psc_eval.report.environment import quoted
from psc_eval.report.wording import model_name

_LONGEST_NAME = 80
"""In bytes. With that of a figure, it stays within what a file system allows."""


def page_title(db: Path, output: Path, runs: list[RunResults], chapters: list[Chapter]) -> str:
    """Return a title such as "quick, Decoders of the next paragraph, gpt2, psc".

    A narrow tab shows only its start, so what the user has named comes first.
    """
    topics = [quoted(chapter.topic) for chapter in chapters[:1]]
    run_names = [run.run for run in runs if len(runs) == 1 and run.run != "default"]
    parts = [*_given_names(db, output), *run_names, *topics, *_model(runs), "psc"]
    return " \u00b7 ".join(dict.fromkeys(parts))


def report_name(db: Path, output: Path, runs: list[RunResults]) -> str:
    """Return a name such as `quick-gpt2`, with which a file's name can start."""
    parts = [*_given_names(db, output), *_model(runs)]
    return file_name("-".join(parts) or "psc", _LONGEST_NAME)


def file_name(name: str, most_bytes: int) -> str:
    safe = re.sub(r"[^\w+-]", "_", name)
    return safe.encode()[:most_bytes].decode(errors="ignore")


def run_of(chapter: Chapter, runs: list[RunResults]) -> str:
    """Return the run that a link to a chapter must name. It is empty if that tells nothing."""
    if len(runs) == 1 or isinstance(chapter, RunsChapter):
        return ""
    return chapter.results.run


def _given_names(db: Path, output: Path) -> list[str]:
    """Return the names of the database's folder, and of the two files unless they are the usual."""
    names = [db.resolve().parent.name, db.stem, output.stem]
    return [name for name in dict.fromkeys(names) if name not in ("", "results", "report")]


def _model(runs: list[RunResults]) -> list[str]:
    """Return the model's name, if all runs are of one."""
    models = {model_name(run.model, brief=True) for run in runs if run.model}
    return list(models) if len(models) == 1 else []
