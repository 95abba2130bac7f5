"""What users see: results on stdout, notes and progress on stderr, and text always as text."""

import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.table import Table
from rich.text import Text

from psc_core.base.spelling import spelt

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SECONDS_BETWEEN_LOG_LINES = 30.0
_PROSE_WIDTH = 100
_PIPED_TABLE_WIDTH = 200
_stderr = Console(
    stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True, force_jupyter=False
)


def printable(text: str) -> str:
    """Return `text` with its control characters spelt out, so that it cannot drive a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def note(message: str, style: str = "") -> None:
    """Tell the user something on stderr, where it stays out of the results."""
    _stderr.print(Text(printable(message), style=style))


def is_terminal() -> bool:
    """Return whether progress goes to a screen, and not to a log."""
    return _stderr.is_terminal


def live(draw: Callable[[], RenderableType]) -> Live:
    """Return a display that keeps what `draw` gives below the notes, and above progress bars."""
    return Live(console=_stderr, get_renderable=draw, transient=True, redirect_stdout=False)


def print_prose(text: str, opening: str = "") -> None:
    """Print a paragraph of a result, after a bold opening. A screen gets it spaced and wrapped."""
    console = Console(highlight=False, force_jupyter=False)
    pieces = [Text(printable(opening), "bold"), Text(printable(text))]
    paragraph = Text(" ").join(piece for piece in pieces if piece)
    if opening and console.is_terminal:
        console.line()
    width = min(console.width, _PROSE_WIDTH)
    console.print(paragraph, width=width, soft_wrap=not console.is_terminal)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], title: str = "") -> None:
    """Print a table of results. A column that holds a number is aligned to the right."""
    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, column in enumerate(columns):
        numeric = any(isinstance(row[index], int | float) for row in rows)
        table.add_column(_cell(column), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    console = Console(highlight=False, force_jupyter=False)
    if not console.is_terminal:
        console.width = _PIPED_TABLE_WIDTH
    if title:
        console.print(Text(printable(title), style="bold"))
    console.print(table)


def _cell(value: Any) -> Text:
    return Text(printable(spelt(value, _scalar_text)))


def _scalar_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if 0 < abs(value) < 0.001 else f"{value:z.3f}"
    return "" if value is None else str(value)


class Bar:
    """A progress bar on a terminal, and an occasional line in a log."""

    def __init__(self, display: Progress, label: str, total: int | None, done: int) -> None:
        self._display = display
        display.add_task(printable(label), total=total, completed=done)
        [self._task] = display.tasks
        self._rows_done = done
        self._rows_in_step = 0
        self._last_logged = time.monotonic()

    def advance(self, size: int) -> None:
        """Count `size` more rows as done."""
        self._rows_done += size
        self.show(0)

    @contextmanager
    def step(self, size: int) -> Iterator[None]:
        """Wrap the work on `size` rows, inside which slow code may call `report_progress`."""
        self._rows_in_step = size
        token = _current_bar.set(self)
        try:
            yield
        finally:
            _current_bar.reset(token)
        self.advance(size)

    def show(self, fraction: float) -> None:
        """Show the rows that are done, and this fraction of the current step."""
        completed = self._rows_done + fraction * self._rows_in_step
        self._display.update(self._task.id, completed=completed)
        is_due = time.monotonic() - self._last_logged > _SECONDS_BETWEEN_LOG_LINES
        if self._display.disable and completed >= 1 and is_due:
            self._log()

    def _log(self) -> None:
        task = self._task
        line = f"{task.description}: {task.completed:,.0f} of {task.total or 0:,.0f}"
        if task.time_remaining:
            line += f", about {timedelta(seconds=task.time_remaining)} left"
        note(line)
        self._last_logged = time.monotonic()


_current_bar: ContextVar[Bar | None] = ContextVar("bar", default=None)


@contextmanager
def progress(label: str, total: int | None, done: int = 0) -> Iterator[Bar]:
    """Show a bar for `total` rows. Without a total, it shows only that something is going on.

    `done` are the rows of an earlier run, which do not count towards the speed.
    """
    columns: list[ProgressColumn] = [
        TextColumn("  {task.description}", markup=False),
        BarColumn(20),
    ]
    if total is None:
        columns.append(TimeElapsedColumn())
    else:
        columns += [MofNCompleteColumn(separator=" of "), TimeRemainingColumn(), TextColumn("left")]
    with Progress(
        *columns,
        console=_stderr,
        transient=True,
        redirect_stdout=False,
        disable=not _stderr.is_terminal,
        get_time=time.monotonic,
        speed_estimate_period=math.inf,  # One step may take longer than any fixed period.
    ) as display:
        yield Bar(display, label, total, done)


def report_progress(fraction: float) -> None:
    """Say how much of the current step is done. Without a bar, nothing happens."""
    bar = _current_bar.get()
    if bar is not None:
        bar.show(fraction)
