"""What users see: results on stdout, notes and progress on stderr, and text always as text."""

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
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TextColumn
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LOG_EVERY = 30.0
_LINE = 100
_stderr = Console(
    stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True, force_jupyter=False
)


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that it cannot drive a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def note(message: str, style: str = "") -> None:
    _stderr.print(Text(printable(message), style=style))


def is_terminal() -> bool:
    """Whether progress goes to a screen, and not to a log."""
    return _stderr.is_terminal


def live(draw: Callable[[], RenderableType]) -> Live:
    """Keeps a picture below the notes on a screen. Progress bars go under it."""
    return Live(console=_stderr, get_renderable=draw, transient=True, redirect_stdout=False)


def print_prose(text: str, opening: str = "") -> None:
    """A paragraph of a result, with a bold opening. Only a screen gets it spaced and wrapped."""
    console = Console(highlight=False, force_jupyter=False)
    words = Text(" ").join(filter(None, [Text(printable(opening), "bold"), _cell(text)]))
    if opening and console.is_terminal:
        console.line()
    console.print(words, width=min(console.width, _LINE), soft_wrap=not console.is_terminal)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], title: str = "") -> None:
    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, column in enumerate(columns):
        numeric = any(isinstance(row[index], int | float) for row in rows)
        table.add_column(_cell(column), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    console = Console(highlight=False, force_jupyter=False)
    if not console.is_terminal:
        console.width = 200
    if title:
        console.print(Text(printable(title), style="bold"))
    console.print(table)


def _cell(value: Any) -> Text:
    if isinstance(value, float):
        value = f"{value:.3g}" if 0 < abs(value) < 0.001 else f"{value:.3f}"
    return Text(printable("" if value is None else str(value)))


class Bar:
    """A progress bar on a terminal, and an occasional line in a log."""

    def __init__(self, display: Progress, label: str, total: int | None) -> None:
        self._display, self._label, self._total = display, label, total or 0
        self._task = display.add_task(printable(label), total=total)
        self._done = self._step = 0
        self._started = self._logged = time.monotonic()

    def advance(self, size: int) -> None:
        self._done += size
        self.show(0)

    @contextmanager
    def step(self, size: int) -> Iterator[None]:
        """A stretch of `size` rows, inside which slow code may call `report_progress`."""
        self._step = size
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)
        self.advance(size)

    def show(self, fraction: float) -> None:
        done, now = self._done + fraction * self._step, time.monotonic()
        self._display.update(self._task, completed=done)
        if self._display.disable and done >= 1 and now - self._logged > _LOG_EVERY:
            self._logged = now
            note(f"{self._label}: {_position(done, self._total, now - self._started)}")


_current: ContextVar[Bar | None] = ContextVar("bar", default=None)


class _Remaining(ProgressColumn):
    def render(self, task: Task) -> Text:
        if task.total is None:
            return Text(str(timedelta(seconds=round(task.elapsed or 0))))
        return Text(_position(task.completed, task.total, task.elapsed or 0))


def _position(done: float, total: float, elapsed: float) -> str:
    """The first rows carry the time of loading a model, so they give no estimate."""
    count = f"{done:,.0f} of {total:,.0f}"
    if done <= min(total / 10, 100):
        return count
    return f"{count}, about {timedelta(seconds=round(elapsed * (total - done) / done))} left"


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Bar]:
    """Without a `total`, it shows only that something is going on."""
    with Progress(
        TextColumn("  {task.description}", markup=False),
        BarColumn(20),
        _Remaining(),
        console=_stderr,
        transient=True,
        redirect_stdout=False,
        disable=not _stderr.is_terminal,
    ) as display:
        yield Bar(display, label, total)


def report_progress(fraction: float) -> None:
    """Say how much of the current step is done. Without a bar, nothing happens."""
    if bar := _current.get():
        bar.show(fraction)
