"""Shows how far a list of steps has come: a live checklist on a screen, and lines in a log."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import groupby
from statistics import median_low
from typing import Self

from rich.text import Text

from psc_cli.runner.step import Step
from psc_core import internal, kit

_MAX_LINES = 8
"""The most unfinished items that are shown, so that the list fits on any screen."""


@dataclass
class _Item:
    """One line of the checklist: steps of one stage that follow each other."""

    steps: list[Step]
    started: float = 0
    durations: list[float] = field(default_factory=list)
    """The seconds that each finished step took."""

    @property
    def steps_done(self) -> int:
        return len(self.durations)

    @property
    def is_done(self) -> bool:
        return self.steps_done == len(self.steps)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def title(self) -> str:
        first = self.steps[0]
        count = len(self.steps)
        title = first.plan.title.format(count=count, s="s" if count > 1 else "")
        title = title or f"Run psc {first.name}"
        return f"{first.run}: {title}" if first.run else title

    @property
    def position(self) -> str:
        """Which of the item's steps is running, and about how much time the item has left."""
        if len(self.steps) == 1 or self.is_done:
            return ""
        outputs = self.steps[self.steps_done].plan.outputs()
        name = outputs[0].stem if outputs else ""
        count = f"{self.steps_done + 1} of {len(self.steps)}"
        seconds_left = self._seconds_left()
        if seconds_left < 1:
            return f"{name} ({count})"
        return f"{name} ({count}, about {_clock(seconds_left)} left)"

    def _seconds_left(self) -> float:
        """Return an estimate, or 0 until two steps are done."""
        if self.steps_done < 2 or not self.steps[0].plan.has_even_steps:
            return 0
        # One decoder can take as long as all the others, so a mean would mislead.
        typical = median_low(self.durations)
        expected = sum(self.durations) + typical * (len(self.steps) - self.steps_done)
        return expected - self.elapsed


class Checklist:
    """The progress of a list of steps. Open it around them, and wrap each in `doing_next_step`."""

    def __init__(self, steps: Sequence[Step]) -> None:
        groups = groupby(steps, lambda step: (step.run, step.name))
        self._items = [_Item(list(group)) for _, group in groups]
        self._items_done = 0
        self._screen = ExitStack()

    def __enter__(self) -> Self:
        if internal.is_terminal():
            self._screen.enter_context(internal.live(self._draw))
        return self

    def __exit__(self, *error: object) -> None:
        self._screen.close()

    @contextmanager
    def doing_next_step(self) -> Iterator[None]:
        """Time the next step, and tick its item off if it was that item's last."""
        item = self._items[self._items_done]
        if item.steps_done == 0:
            item.started = time.monotonic()
        if not internal.is_terminal():
            self._log_start(item)
        try:
            yield
        except BaseException:
            kit.note(f"✗ {item.title}  {item.position}".strip(), style="red")
            raise
        item.durations.append(item.elapsed - sum(item.durations))
        if item.is_done:
            self._tick_off(item)

    def _log_start(self, item: _Item) -> None:
        if item.steps_done == 0:
            kit.note(f"[{self._items_done + 1}/{len(self._items)}] {item.title}")
        if item.position:
            kit.note(f"  {item.position}")

    def _tick_off(self, item: _Item) -> None:
        self._items_done += 1
        if internal.is_terminal():
            kit.note(f"✓ {item.title}  {_clock(item.elapsed)}", style="green")
        else:
            kit.note(f"  done in {_clock(item.elapsed)}", style="green")

    def _draw(self) -> Text:
        unfinished = self._items[self._items_done :]
        if not unfinished:
            return Text()
        running = unfinished[0]
        lines = [Text(f"→ {running.title}  {running.position}", "bold")]
        lines += [Text(f"· {item.title}", "dim") for item in unfinished[1:_MAX_LINES]]
        if len(unfinished) > _MAX_LINES:
            lines.append(Text(f"  and {len(unfinished) - _MAX_LINES} more", "dim"))
        return Text("\n").join(lines)


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
