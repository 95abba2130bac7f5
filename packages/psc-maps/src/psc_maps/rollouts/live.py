"""Draws and counts rollouts a few at a time, for psc-core's `Explorer`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from psc_core import Example, Sampling, Transplant, internal
from psc_maps.outcomes.named import NamedOutcome
from psc_maps.outcomes.stored_future import stored_futures
from psc_maps.rollouts.document import ResampledDocument
from psc_maps.rollouts.drawing import Draw, draw_rollouts, rollout_seed, sample_of
from psc_maps.rollouts.responses import Response
from psc_maps.rollouts.saved import PLAIN, SavedRollout


class LiveRollouts:
    """A `RolloutDrawer`. At a store's boundary it draws the plain rollouts of `psc resample`."""

    def __init__(self, cursor: internal.Cursor, outcome: str) -> None:
        self._cursor = cursor
        self._outcome = NamedOutcome(outcome)

    @staticmethod
    def merge(outcome: str, spellings: Iterable[str]) -> dict[str, str]:
        return NamedOutcome(outcome).merge(spellings)

    def check(self, examples: Sequence[Example]) -> None:
        outcome = self._outcome
        call_format = self._cursor.model.render_any_prompt().call_format
        outcome.require_calls(call_format, "this model")
        outcome.check_label([examples[0].labels])
        # Within a horizon, even a response that was cut off has a value.
        future = next(stored_futures(examples, horizon=len(examples[0].tokens) + 1))
        outcome.spell_value(outcome.read(future))  # This refuses a number.

    def draw(
        self,
        example: Example,
        numbers: Sequence[int],
        seed: int,
        sampling: Sampling,
        transplants: Sequence[Transplant],
    ) -> list[internal.Sample]:
        seeds = [rollout_seed(seed, example.id, PLAIN, number) for number in numbers]
        draws = [Draw(example, own_seed, transplants=transplants) for own_seed in seeds]
        sampling = replace(sampling, one_paragraph=self._outcome.scope == "unit")
        cursor = self._cursor
        samples = []
        for rollout in draw_rollouts(
            cursor.model, sampling.division, draws, sampling, None, cursor
        ):
            internal.check_interruption()
            samples.append(sample_of(rollout, self._outcome))
        return samples

    def count(
        self, examples: Sequence[Example], samples: Sequence[Sequence[internal.Sample]]
    ) -> internal.OutcomeCounts:
        rollouts = [
            SavedRollout(
                example=example.id,
                document=example.document,
                condition=PLAIN,
                sample=number,
                tokens=[],
                inserted=None,
                **sample.model_dump(),
            )
            for example, of_boundary in zip(examples, samples, strict=True)
            for number, sample in enumerate(of_boundary)
        ]
        by_key = {rollout.key: rollout for rollout in rollouts}
        document = ResampledDocument(Response.of(list(examples)), by_key, [], frozenset())
        return document.counts(self._outcome, [len(of_boundary) for of_boundary in samples])
