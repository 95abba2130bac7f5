"""Turns the page's commands into jobs for an `Explorer`. Each returns at once, on any thread."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from psc_core import Branch, Explorer, Push, Update
from psc_eval.workbench import bodies
from psc_eval.workbench.board import Board, Card
from psc_eval.workbench.jobs import Job, JobQueue
from psc_eval.workbench.offer import Offer
from psc_eval.workbench.pictures import blank_picture, push_view
from psc_eval.workbench.restoring import restored_card
from psc_eval.workbench.saver import Saver
from psc_eval.workbench.worker import Worker

Answer = dict[str, Any]


class Workbench:
    """The methods that take a body are the commands. Those named `_do…` run on the worker."""

    def __init__(self, explorer: Explorer, offer: Offer, output: Path) -> None:
        self._explorer = explorer
        self.offer = offer
        self.board = Board(first_id=explorer.exploration.branches_made + 1)
        self.jobs = JobQueue(self.board, explorer.interrupt)
        self.saver = Saver(explorer, self.board, output)
        self.worker = Worker(self.board, self.jobs, offer, self.saver)
        for branch in explorer.exploration.branches:
            self.board.add(restored_card(branch, offer))

    def state(self, since: int | None) -> Answer:
        with self.board.lock:
            return self.board.view(since) | {"jobs": self.jobs.views()}

    def close(self) -> None:
        """Stop all work and save. The worker must have ended."""
        for removal in self.jobs.close():
            removal.work()
        self.saver.save()

    # New branches

    def begin(self, body: bodies.Prompt) -> Answer:
        make = partial(
            self._explorer.begin,
            [message.in_openai_shape() for message in body.messages],
            body.begun,
            temperature=body.temperature,
            max_new_tokens=body.max_new_tokens,
            seed=body.seed,
        )
        messages = [message.model_dump(exclude_defaults=True) for message in body.messages]
        card = Card(make=make, made_by="prompt", picture=blank_picture(messages))
        return self._add(card, body, self.offer.usual_decoders)

    def open_transcript(self, body: bodies.Writing, place: int) -> Answer:
        transcript = self.offer.transcripts.at(place)
        for card in self.board.cards():
            if card.made_by == "transcript" and card.picture.view["transcript"] == transcript.id:
                return {"job": None, "branch": card.id}
        card = Card(
            make=partial(self._explorer.open_transcript, transcript.id),
            made_by="transcript",
            picture=blank_picture([{"role": "user", "content": transcript.prompt}], transcript.id),
        )
        return self._add(card, body, self.offer.usual_decoders)

    def edit(self, body: bodies.Edit, card_id: int) -> Answer:
        parent = self._parent(card_id, body.unit)

        def make() -> Branch:
            return self._explorer.edit(
                parent.made(), body.unit, body.text, keep_rest=body.keep_rest
            )

        card = parent.child(body.unit, "edit" if body.text.strip() else "delete", make)
        return self._add(card, body, parent.decoders)

    def redraw(self, body: bodies.Redraw, card_id: int) -> Answer:
        parent = self._parent(card_id, body.unit)
        card = parent.child(
            body.unit, "redraw", lambda: self._explorer.fork(parent.made(), body.unit)
        )
        return self._add(card, body, parent.decoders)

    def push(self, body: bodies.Push, card_id: int) -> Answer:
        parent = self._parent(card_id, body.unit)
        push = Push(forecast=self.offer.forecast_to_push(body.forecast), strength=body.strength)
        card = parent.child(
            body.unit, "push", lambda: self._explorer.fork(parent.made(), body.unit, push)
        )
        card.push = push_view(push, self.offer)
        return self._add(card, body, parent.decoders)

    def _parent(self, card_id: int, unit: int) -> Card:
        card = self.board.card(card_id)
        card.require_idle()
        card.require_unit(unit)
        return card

    def _add(self, card: Card, body: bodies.Writing, usual_decoders: list[int]) -> Answer:
        card.decoders = self.offer.checked_decoders(body.decoders, usual_decoders)
        self.board.require_room()
        self.jobs.require_room()
        with self.board.lock:
            self.board.add(card)
            if card.made_by == "transcript":
                reading = partial(self._do_read, card)
                return self._queue(Job("open", card, reading, then=self._guess_job(card)))
            return self._queue(self._write_job(card))

    # Work on a branch

    def go_on(self, body: bodies.Writing, card_id: int) -> Answer:
        card = self.board.card(card_id)
        card.require_idle()
        decoders = self.offer.checked_decoders(body.decoders, card.decoders)
        self.jobs.require_room()
        card.decoders = decoders
        return self._queue(self._write_job(card))

    def guess(self, body: bodies.Guess, card_id: int) -> Answer:
        card = self.board.card(card_id)
        with self.board.changing(card):
            card.decoders = self.offer.checked_decoders(body.decoders, card.decoders)
        return self._queue(self._guess_job(card))

    def roll_out(self, body: bodies.Rollouts, card_id: int) -> Answer:
        card = self.board.card(card_id)
        if body.unit is not None:
            card.require_unit(body.unit)
        outcome = self.offer.outcomes.spell(body.outcome)
        self.jobs.require_room()
        work = partial(self._do_roll_out, card, body.unit, outcome, body.count)
        return self._queue(Job("rollouts", card, work, body.unit))

    def remove(self, body: bodies.Body, card_id: int) -> Answer:
        with self.board.lock:
            card = self.board.card(card_id)
            self.jobs.stop(lambda job: job.card is card)
            self.board.remove(card)
            self.jobs.add(Job("remove", card, partial(self._do_remove, card)))
        return {}

    def stop(self, body: bodies.Body, job_id: int) -> Answer:
        self.jobs.stop(lambda job: job.id == job_id and job.kind != "remove")
        return {}

    def _write_job(self, card: Card) -> Job:
        return Job("write", card, partial(self._do_write, card), then=self._guess_job(card))

    def _guess_job(self, card: Card) -> Job:
        return Job("guess", card, partial(self._do_guess, card))

    def _queue(self, job: Job) -> Answer:
        return {"job": self.jobs.add(job).id, "branch": job.card.id}

    def _do_read(self, card: Card) -> Iterator[Update]:
        return self._explorer.read(card.made())

    def _do_write(self, card: Card) -> Iterator[Update]:
        return self._explorer.write(card.made(), decoders=self._decoder_names(card))

    def _do_guess(self, card: Card) -> Iterator[Update]:
        return self._explorer.guess(card.made(), self._decoder_names(card))

    def _decoder_names(self, card: Card) -> list[str]:
        return [self.offer.decoders[place] for place in card.decoders]

    def _do_roll_out(
        self, card: Card, unit: int | None, outcome: str, count: int
    ) -> Iterator[Update]:
        """Draw `count` more than the boundary has, or than the one that has the fewest."""
        units = range(len(card.picture.unit_texts)) if unit is None else [unit]
        drawn = [card.picture.rollouts.get((index, outcome)) for index in units]
        fewest = min((len(rollouts.samples) if rollouts else 0 for rollouts in drawn), default=0)
        return self._explorer.roll_out(card.made(), unit, outcome, fewest + count)

    def _do_remove(self, card: Card) -> Iterator[Update]:
        if card.branch is not None:
            self._explorer.remove(card.branch)
        return iter(())
