"""Has the model read and write a branch, and puts the forecasts and guesses into its units."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from psc_core.contracts.batch import Sites
from psc_core.contracts.decoder import Decoder, Skip
from psc_core.decoding.guesses import guess
from psc_core.decoding.response import Response
from psc_core.exploring.branch import (
    Branch,
    BranchUnit,
    ForecastReading,
    Guess,
    PlacedPush,
    Push,
    Update,
)
from psc_core.exploring.setup import Setup
from psc_core.io.digests import derive_seed, digest
from psc_core.model.boundaries import TokenizedDocument
from psc_core.model.request import Floats, Request, Transplant
from psc_core.model.sampling import Sampling
from psc_core.store.example import Example, examples_of
from psc_core.store.forecast import Forecast
from psc_core.text.overlap import shared_length

_BOUNDARIES_READ_AT_ONCE = 8
_BOUNDARIES_GUESSED_AT_ONCE = 4


class Guesser(NamedTuple):
    """A decoder, with the seed and the fold that `psc decode` would give it for one branch."""

    name: str
    decoder: Decoder
    seed: int
    fold: int | None


class LiveBranch:
    """A branch with its `Response`. It takes over what a `parent` has at a boundary of both."""

    def __init__(self, setup: Setup, branch: Branch, parent: Branch | None) -> None:
        self.setup = setup
        self.branch = branch
        self._parent = parent
        self._response = Response(setup.cursor, setup.division, branch.prompt_tokens, branch.tokens)
        self._response.finished = branch.finished

    def position_of(self, written: int) -> int:
        """The boundary after so many tokens of the response, as an index among all tokens."""
        return len(self.branch.prompt_tokens) + written - 1

    def examples(self) -> dict[int, Example]:
        """The examples that `psc capture` would make of the branch, by their units' `written`."""
        document = self.branch.document.model_copy(update={"finished": self.branch.finished})
        examples = examples_of(document, self._response.divided(), split="", with_cut_unit=True)
        return {example.position - self.position_of(0): example for example in examples}

    def divide(self) -> int | None:
        """Bring the branch's text and units up to its tokens. Returns the first unit to change."""
        branch, response = self.branch, self._response
        text = response.text
        known = {unit.written: unit for unit in branch.units}
        places_before = [(unit.written, unit.section) for unit in branch.units]
        texts_before = [(unit.gap, unit.text) for unit in branch.units]
        units = []
        end = 0
        divided = response.divided()
        for boundary in divided.begun_units:
            written = boundary.position - self.position_of(0)
            start = text.find(boundary.reference, max(end, boundary.seen - response.start))
            unit = known.get(written) or self._new_unit(written)
            unit.gap = text[end:start]
            unit.text = boundary.reference
            unit.section = boundary.section
            units.append(unit)
            end = start + len(unit.text)
        self._mark_by_hand(units, divided)
        branch.tokens, branch.finished = response.written, response.finished
        branch.text, branch.units, branch.tail = text, units, text[end:]

        places = [(unit.written, unit.section) for unit in units]
        same_places = shared_length(places_before, places)
        for unit in units[same_places:]:
            if unit.written in known:  # It has pooled over other boundaries than there are now.
                unit.forecasts = {}
        texts = [(unit.gap, unit.text) for unit in units]
        if (places, texts) == (places_before, texts_before):
            return None
        return min(same_places, shared_length(texts_before, texts))

    def _mark_by_hand(self, units: Sequence[BranchUnit], divided: TokenizedDocument) -> None:
        """Mark the units that hold typed text, and each that has moved up after a deletion."""
        spans = self.branch.spans_by_hand
        typed_spans = [(first, last) for first, last in spans if first < last]
        deletions = [first for first, last in spans if first == last]
        previous_end = 0
        characters = self._response.start
        for unit, boundary in zip(units, divided.begun_units, strict=True):
            end = boundary.end - len(self.branch.prompt_tokens)
            typed_ends = [
                last for first, last in typed_spans if first < end and unit.written < last
            ]
            follows_deletion = any(previous_end <= deletion < end for deletion in deletions)
            unit.by_hand = bool(typed_ends) or follows_deletion
            unit.typed = ""
            characters += len(unit.gap)
            if typed_ends:
                last_typed = min(self.position_of(max(typed_ends)), boundary.end - 1)
                typed_length = divided.token_ends[last_typed] - characters
                unit.typed = unit.text[: max(typed_length, 0)]
            characters += len(unit.text)
            previous_end = end

    def _new_unit(self, written: int) -> BranchUnit:
        branch, parent = self.branch, self._parent
        unit = BranchUnit(written=written)
        if parent and _up_to(parent, written) == _up_to(branch, written):
            same = [other for other in parent.units if other.written == written]
            unit = same[0].model_copy(deep=True) if same else unit
        for rollouts in unit.rollouts:
            rollouts.actual = None
        for push in branch.pushes:
            if push.written == written:
                unit.push = Push(forecast=push.forecast, strength=push.strength)
        return unit

    def transplants(self, pushes: Sequence[PlacedPush]) -> list[Transplant]:
        """The stream after each of some pushes, which stand in their order."""
        transplants: list[Transplant] = []
        for count, push in enumerate(pushes, start=1):
            position = self.position_of(push.written)
            tokens = self._response.tokens[: position + 1]
            key = digest(tokens, [earlier.model_dump() for earlier in pushes[:count]])
            if key not in self.setup.pushed_streams:
                forecast = self.setup.forecasts[push.forecast]
                sites = forecast.header.sites
                request = Request(tokens, transplants=list(transplants))
                [stream] = self.setup.cursor.streams(request, [position], sites)
                pushed = (stream + forecast.push(push.strength)).astype(np.float32)
                self.setup.pushed_streams[key] = Transplant(pushed, position, sites)
            transplants.append(self.setup.pushed_streams[key])
        return transplants

    def read(self) -> Iterator[Update]:
        """Add the forecasts that are missing, a few boundaries at a time."""
        self._response.transplants = self.transplants(self.branch.pushes)
        units = self.branch.units
        unread = [index for index, unit in enumerate(units) if self._lacks_forecast(unit)]
        for start in range(0, len(unread), _BOUNDARIES_READ_AT_ONCE):
            indices = unread[start : start + _BOUNDARIES_READ_AT_ONCE]
            for name, forecast in self.setup.forecasts.items():
                self._read_forecast(name, forecast, units[: indices[-1] + 1])
            done = start + len(indices)
            yield Update(
                kind="forecast",
                branch=self.branch.id,
                unit=indices[0],
                done=done,
                total=len(unread),
            )

    def _lacks_forecast(self, unit: BranchUnit) -> bool:
        return any(
            name not in unit.forecasts and forecast.header.division.section in (unit.section, "all")
            for name, forecast in self.setup.forecasts.items()
        )

    def _read_forecast(self, name: str, forecast: Forecast, units: Sequence[BranchUnit]) -> None:
        """The units are the branch's first. A forecast has no value in another's section."""
        values = self._response.forecasts(forecast, self.position_of(units[-1].written))
        for unit in units:
            value = values.get(self.position_of(unit.written))
            if value is not None:
                unit.forecasts[name] = ForecastReading(
                    value=value, flagged=forecast.is_alarm(value), words=forecast.describe(value)
                )

    def write(self, most_tokens: int, guessers: Sequence[Guesser]) -> Iterator[Update]:
        """Write up to so many more tokens, with the forecasts and guesses at each new boundary."""
        branch, response = self.branch, self._response
        yield from self.read()
        sampling = Sampling(**branch.sampling)  # type: ignore[arg-type]
        start = len(branch.tokens)
        total = min(most_tokens, response.room)
        response.is_growing = not branch.finished and total > 0
        try:
            while response.is_growing and branch.tokens == response.written:
                shown = branch.text
                response.advance(sampling, branch.seed, start + total - len(branch.tokens))
                done = len(response.written) - start
                response.is_growing = not response.finished and done < total
                unit = self.divide()
                text = branch.text[len(shown) :]
                yield Update(
                    kind="text", branch=branch.id, unit=unit, text=text, done=done, total=total
                )
                for update in chain(self.read(), self.guess(guessers, from_token=start)):
                    yield update.model_copy(update={"done": done, "total": total})
        finally:
            # Another call may have written on while this one was left waiting.
            if response.is_growing and branch.tokens == response.written:
                response.is_growing = False
                self.divide()

    def guess(self, guessers: Sequence[Guesser], from_token: int = 0) -> Iterator[Update]:
        """Add the guesses that are missing, at the boundaries from a token of the response on."""
        names = {guesser.name for guesser in guessers}
        units = [unit for unit in self.branch.units if unit.written >= from_token]
        units = [unit for unit in units if not names.issubset(unit.guesses)]
        if not units:
            return
        self._response.transplants = self.transplants(self.branch.pushes)
        examples = self.examples()
        units = [unit for unit in units if unit.written in examples]
        total = sum(name not in unit.guesses for unit in units for name in names)
        done = 0
        for start in range(0, len(units), _BOUNDARIES_GUESSED_AT_ONCE):
            some_units = units[start : start + _BOUNDARIES_GUESSED_AT_ONCE]
            for name, decoder, seed, fold in guessers:
                missing = [unit for unit in some_units if name not in unit.guesses]
                if not missing:
                    continue
                batch = [examples[unit.written] for unit in missing]
                seeds = [derive_seed(seed, example.id, 0) for example in batch]
                read = partial(self._streams_of, batch)
                answers = guess(decoder, batch, seeds, read, [fold] * len(batch))
                for unit, answer in zip(missing, answers, strict=True):
                    unit.guesses[name] = _as_guess(answer)
                done += len(missing)
                first = batch[0].paragraph
                yield Update(
                    kind="guess", branch=self.branch.id, unit=first, done=done, total=total
                )

    def _streams_of(self, examples: Sequence[Example], sites: Sites) -> Floats:
        positions = [example.position for example in examples]
        return self._response.streams(positions, sites or self.setup.subject.sites)


def _up_to(branch: Branch, written: int) -> tuple[list[int], list[PlacedPush]]:
    """All that decides the stream at a boundary, apart from the prompt."""
    return branch.tokens[:written], [push for push in branch.pushes if push.written <= written]


def _as_guess(answer: str | Skip) -> Guess:
    if isinstance(answer, Skip):
        return Guess(text="", skipped=answer.reason)
    return Guess(text=answer)
