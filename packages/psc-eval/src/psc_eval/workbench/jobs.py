"""The work that has been asked of the model, and the order in which it is done."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal

from psc_core import Update
from psc_eval.workbench import limits
from psc_eval.workbench.board import Board, Card
from psc_eval.workbench.limits import RefusedError

Kind = Literal["write", "open", "guess", "rollouts", "remove"]
_WORDS: dict[Kind, tuple[str, str]] = {
    "write": ("Writing", "tokens"),
    "open": ("Reading the response", "boundaries"),
    "guess": ("Guessing", "guesses"),
    "rollouts": ("Drawing rollouts", "rollouts"),
    "remove": ("Removing a branch", "branches"),
}
"""The title of each kind of job, and what its progress counts."""
_ENDED_JOBS_SHOWN = 8
_SECONDS_BETWEEN_LOOKS = 0.5
"""On Windows, a wait without a limit would keep Ctrl-C from the worker."""


@dataclass(eq=False)
class Job:
    """One piece of work on one branch."""

    kind: Kind
    card: Card
    work: Callable[[], Iterator[Update]]
    """Only the worker calls it."""
    unit: int | None = None
    then: "Job | None" = None
    """It is queued once this one is done, but not if this one is stopped or fails."""
    id: int = field(init=False)
    state: Literal["waiting", "running", "stopping", "done", "stopped", "failed"] = "waiting"
    gives_way: bool = False
    """Whether it has to pause for another job, after which it goes on."""
    done: int = 0
    total: int | None = None
    error: str | None = None

    @property
    def can_pause(self) -> bool:
        """Guesses are slow, and come unasked after each response, so any other job goes first."""
        return self.kind == "guess"

    @property
    def makes_text(self) -> bool:
        return self.kind in ("write", "open")

    @property
    def must_halt(self) -> bool:
        return self.state == "stopping" or self.gives_way

    def view(self, ahead: int) -> dict[str, Any]:
        title, counts = _WORDS[self.kind]
        return {
            "id": self.id,
            "kind": self.kind,
            "branch": self.card.id,
            "unit": self.unit,
            "state": self.state,
            "ahead": ahead,
            "title": title,
            "done": self.done,
            "total": self.total,
            "counts": counts,
            "error": self.error,
        }


class JobQueue:
    """The jobs that run, wait or have lately ended. Any thread may use it."""

    def __init__(self, board: Board, interrupt: Callable[[], None]) -> None:
        self._board = board
        self._interrupt = interrupt
        self._has_work = threading.Condition(board.lock)
        self._ids = count(1)
        self._running: Job | None = None
        self._waiting: list[Job] = []
        self._ended: deque[Job] = deque(maxlen=_ENDED_JOBS_SHOWN)

    def require_room(self) -> None:
        with self._board.lock:
            waiting = sum(not job.can_pause for job in self._waiting)
        if waiting >= limits.WAITING_JOBS:
            raise RefusedError(429, f"{waiting} jobs are waiting already. Wait, or stop some.")

    def add(self, job: Job) -> Job:
        """Queue a job, and return the one that will do its work, which may be an earlier one."""
        with self._board.changing():
            for waiting in self._waiting:
                if job.kind == "guess" and (waiting.kind, waiting.card) == (job.kind, job.card):
                    return waiting
            job.id = next(self._ids)
            self._enqueue(job)
            if job.makes_text:
                self._board.set_state(job.card, "waiting")
            if self._running and self._running.can_pause and not job.can_pause:
                self._running.gives_way = True
                self._interrupt()
            return job

    def _enqueue(self, job: Job) -> None:
        self._waiting.append(job)
        self._waiting.sort(key=lambda waiting: waiting.can_pause)
        self._has_work.notify()

    def take(self) -> Job | None:
        """Wait for the next job, and mark it as running. Returns None once the board is closed."""
        with self._board.lock:
            while not self._waiting and not self._board.is_closed:
                self._has_work.wait(_SECONDS_BETWEEN_LOOKS)
            if self._board.is_closed:
                return None
            with self._board.changing():
                job = self._running = self._waiting.pop(0)
                job.state = "running"
                if job.makes_text:
                    self._board.set_state(job.card, "writing")
            return job

    def finish(self, job: Job, error: str | None) -> None:
        """Take note that the worker has left the running job."""
        with self._board.changing():
            self._running = None
            job.error = error
            if error:
                job.state = "failed"
            elif job.state == "stopping":
                job.state = "stopped"
            elif job.gives_way:
                job.state = "waiting"
                job.gives_way = False
                self._enqueue(job)
                return
            else:
                job.state = "done"
                if job.then and job.card.decoders:
                    self.add(job.then)
            self._retire(job)

    def _retire(self, job: Job) -> None:
        self._ended.append(job)
        if not job.makes_text:
            return
        if job.state == "failed":
            self._board.set_state(job.card, "failed", job.error)
        elif job.card.picture.finished:
            self._board.set_state(job.card, "finished")
        elif job.state == "stopped":
            self._board.set_state(job.card, "stopped")
        else:
            self._board.set_state(job.card, "cut")

    def stop(self, is_meant: Callable[[Job], bool]) -> None:
        """Stop some of the jobs that run or wait. What they have made so far is kept."""
        with self._board.changing():
            for job in list(filter(is_meant, self._waiting)):
                self._waiting.remove(job)
                job.state = "stopped"
                self._retire(job)
            if self._running and is_meant(self._running):
                self._running.state = "stopping"
                self._interrupt()

    def close(self) -> list[Job]:
        """Stop all work, and let the worker and the page's waiting requests go.

        Returns the removals that still wait, which the page has shown as done.
        """
        with self._board.changing():
            self.stop(lambda job: job.kind != "remove")
            self._board.is_closed = True
            self._has_work.notify()
            return list(self._waiting)

    def views(self) -> list[dict[str, Any]]:
        """The ended jobs, the running one and those that wait. A removal is not worth showing."""
        with self._board.lock:
            ended = [job for job in self._ended if job.kind != "remove"]
            active = [job for job in (self._running, *self._waiting) if job]
            active = [job for job in active if job.kind != "remove"]
            views = [job.view(ahead=0) for job in ended]
            return views + [job.view(ahead) for ahead, job in enumerate(active)]
