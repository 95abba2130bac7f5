"""Does the jobs, one after another. Only its thread runs the model, or touches a branch."""

import time
import traceback
from collections.abc import Generator

from psc_core import PscError, kit
from psc_eval.workbench.board import Board, Card
from psc_eval.workbench.jobs import Job, JobQueue
from psc_eval.workbench.offer import Offer
from psc_eval.workbench.pictures import picture_of
from psc_eval.workbench.saver import Saver

_SECONDS_BETWEEN_TOKENS_SHOWN = 0.03


class Worker:
    """Shows each job's branch as it grows, and saves after each job."""

    def __init__(self, board: Board, jobs: JobQueue, offer: Offer, saver: Saver) -> None:
        self._board = board
        self._jobs = jobs
        self._offer = offer
        self._saver = saver

    def run(self) -> None:
        """Work until the queue is closed."""
        while job := self._jobs.take():
            error = self._try(job)
            if not job.gives_way:  # The job that it gives way to will save its work.
                self._saver.save()
            self._jobs.finish(job, error)

    def _try(self, job: Job) -> str | None:
        """Do a job, and return why it has failed, if it has."""
        try:
            try:
                self._follow(job)
            finally:
                self._show(job.card)
        except PscError as error:
            return str(error)
        except Exception as error:  # Such as a plugin's fault, or a lack of memory.
            kit.note(traceback.format_exc())
            return f"{type(error).__name__}: {kit.first_line(error)}"
        return None

    def _follow(self, job: Job) -> None:
        updates = job.work()
        try:
            self._show(job.card)
            shown_at = 0.0
            # A stop that came before the explorer had begun its work did not reach that work.
            while not job.must_halt and (update := next(updates, None)):
                job.done, job.total = update.done, update.total
                is_due = time.monotonic() - shown_at > _SECONDS_BETWEEN_TOKENS_SHOWN
                if update.kind != "text" or is_due:
                    self._show(job.card)
                    shown_at = time.monotonic()
        finally:
            if isinstance(updates, Generator):
                updates.close()

    def _show(self, card: Card) -> None:
        if card.branch is None:
            return
        picture = picture_of(card.branch, self._offer)
        with self._board.changing(card):
            card.picture = picture
