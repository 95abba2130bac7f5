"""Brings some documents to a goal: draws what they lack, in large calls, and saves each call."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import groupby, zip_longest
from math import ceil
from typing import Any

import torch

from psc_core import LanguageModel, Sampling, Store, Subject, internal, kit
from psc_maps.outcomes.named import NamedOutcome
from psc_maps.outcomes.rollout_future import FutureBuilder
from psc_maps.rollouts.costs import CostEstimator
from psc_maps.rollouts.document import ResampledDocument
from psc_maps.rollouts.drawing import Draw, Rollout, draw_rollouts, rollout_seed, sample_of
from psc_maps.rollouts.goals import Goal, WantedRollout
from psc_maps.rollouts.sampling import CorpusSampling
from psc_maps.rollouts.saved import PERTURBED, REPLACEMENT, RolloutFolder, SavedRollout
from psc_maps.rollouts.settings import Resample
from psc_maps.rollouts.units import RolloutUnits

# A call ends in a thin batch, so it should be large. But a kill loses the call that is under way.
_CALL_TOKENS = 120_000
_FEWEST_CALL_ROWS = 256
_MOST_CALL_ROWS = 2048
_SMALL_MODEL = 200_000_000
"""On a CPU, a model with more parameters gets fewer tokens in a call."""
_SERVER_TURNS = 8
"""How many rollouts a call has for each request that the server gets at one time."""
_LONGEST_REPLACEMENT = 4
"""Under --max-new-tokens, a replacement may be so many times as long as the true unit."""

Step = Callable[[int], AbstractContextManager[Any]]
"""Wraps the drawing of so many rollouts, to show progress."""


@dataclass(frozen=True)
class RolloutWorker:
    """Draws a stage's rollouts, here or on Ray."""

    stage: Resample
    sampling: CorpusSampling
    provenance: kit.Provenance

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the model and the outcome, since a Ray worker opens its own."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def outcome(self) -> NamedOutcome:
        return NamedOutcome(self.stage.outcome)

    @cached_property
    def costs(self) -> CostEstimator:
        return CostEstimator(self.sampling, self.outcome)

    @cached_property
    def units(self) -> RolloutUnits:
        return RolloutUnits(FutureBuilder(self._model, self._subject.division))

    @cached_property
    def _subject(self) -> Subject:
        return Subject.of(Store(self.stage.store), self.stage.model, self.stage.server)

    @property
    def _model(self) -> LanguageModel:
        return self._subject.model

    @cached_property
    def _checked_provenance(self) -> kit.Provenance:
        """The provenance with the model's precision, which must be that of earlier rollouts."""
        provenance = _with_settings(self.provenance, dtype=self._model.info.dtype)
        RolloutFolder(self.stage.output).require_same(provenance)
        return provenance

    def draw_until_met(
        self, goal: Goal, documents: Sequence[ResampledDocument], step: Step = nullcontext
    ) -> None:
        """Draw, round by round, what the documents lack of a goal."""
        all_rounds = [goal.rounds(document, self.outcome) for document in documents]
        for rounds in zip_longest(*all_rounds, fillvalue=()):
            of_round = [wanted for of_document in rounds for wanted in of_document]
            for call in self._calls(of_round):
                missing = [wanted for wanted in call if wanted.is_missing]
                if missing:
                    with step(len(missing)):
                        self._draw_and_save(missing)

    def _calls(self, of_round: list[WantedRollout]) -> Iterator[list[WantedRollout]]:
        """Cut what a round lacks into even calls, each of rollouts that stop by one rule."""

        def stops_at_unit(wanted: WantedRollout) -> bool:
            return self.costs.stops_at_unit(wanted.condition)

        # What the finished table holds is left out first, and what parts hold only afterwards,
        # so that a resumed run makes the same calls as the one that was killed.
        new = [wanted for wanted in of_round if wanted.key not in wanted.document.in_tables]
        for _, members in groupby(sorted(new, key=stops_at_unit), stops_at_unit):
            alike = list(members)
            tokens = sum(
                self.costs.tokens(wanted.document.response, wanted.boundary, wanted.condition)
                for wanted in alike
            )
            calls = ceil(len(alike) / self._call_rows(tokens / len(alike)))
            yield from internal.chunked(alike, ceil(len(alike) / calls))

    def _call_rows(self, tokens_of_a_row: float) -> int:
        """Return how many rollouts one call may have. It is meant to take about a minute."""
        if self.stage.workers.part_size:
            return self.stage.workers.part_size
        if self.stage.server:
            return _SERVER_TURNS * self.stage.server.concurrency
        tokens = float(_CALL_TOKENS)
        spec = self._subject.spec
        if not spec.remote and kit.find_device(torch, spec.device).type == "cpu":
            parameters = Store(self.stage.store).manifest.parameters or 1
            tokens *= min(1, _SMALL_MODEL / parameters)
        return min(max(round(tokens / tokens_of_a_row), _FEWEST_CALL_ROWS), _MOST_CALL_ROWS)

    def _draw_and_save(self, call: list[WantedRollout]) -> None:
        provenance = self._checked_provenance
        if not any(wanted.condition == PERTURBED for wanted in call):
            provenance = _with_settings(provenance, meaning=None)
        draws = [self._draw_of(wanted) for wanted in call]
        sampling = Sampling(
            max_new_tokens=max(draw.max_new_tokens or 1 for draw in draws),
            one_paragraph=self.costs.stops_at_unit(call[0].condition),
            **self.sampling.distribution,
        )
        rollouts = draw_rollouts(self._model, self._subject.division, draws, sampling)
        rows = [self._row(wanted, rollout) for wanted, rollout in zip(call, rollouts, strict=True)]
        RolloutFolder(self.stage.output).add(rows, provenance)
        for wanted, row in zip(call, rows, strict=True):
            wanted.document.rollouts[row.key] = row

    def _draw_of(self, wanted: WantedRollout) -> Draw:
        response = wanted.document.response
        example = response.examples[wanted.boundary]
        limit = self.sampling.limit_at(response, wanted.boundary, len(wanted.inserted))
        if wanted.condition == REPLACEMENT and self.sampling.limit:
            # That limit is for what follows the unit, and would let only short ones replace it.
            limit = max(limit, _LONGEST_REPLACEMENT * (example.end - example.position))
        return Draw(example, rollout_seed(self.stage.seed, *wanted.key), limit, wanted.inserted)

    def _row(self, wanted: WantedRollout, rollout: Rollout) -> SavedRollout:
        response = wanted.document.response
        example = response.examples[wanted.boundary]
        row = SavedRollout(
            example=example.id,
            document=example.document,
            condition=wanted.condition,
            sample=wanted.sample,
            tokens=rollout.tokens,
            text=rollout.text,
            finished=False,
            outcome=None,
            inserted=rollout.inserted or None,
        )
        if wanted.condition != REPLACEMENT:
            return replace(row, **sample_of(rollout, self.outcome).model_dump())

        replacement = self.units.replacement(example, rollout.tokens)
        if replacement is None:
            return row
        room = self.sampling.limit_at(response, wanted.boundary, len(replacement.tokens))
        if self.sampling.context:
            room = min(room, self.sampling.context - example.position - len(replacement.tokens))
        return replace(row, tokens=replacement.tokens, text=replacement.unit, finished=room > 0)


def _with_settings(provenance: kit.Provenance, **settings: Any) -> kit.Provenance:
    return provenance.model_copy(update={"settings": provenance.settings | settings})
