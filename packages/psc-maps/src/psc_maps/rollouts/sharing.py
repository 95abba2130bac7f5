"""Shares the drawing among processes, and shows how far it has come."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

from psc_core import internal, kit
from psc_maps.rollouts.costs import Cost
from psc_maps.rollouts.document import ResampledDocument
from psc_maps.rollouts.goals import CurveGoal, ScreeningGoal
from psc_maps.rollouts.worker import RolloutWorker

# The documents of a group share their calls. Smaller groups keep more of a cluster at work.
_GROUP_BOUNDARIES = 1024
_GROUP_BOUNDARIES_ON_RAY = 128


def draw_all(
    label: str,
    worker: RolloutWorker,
    goal: CurveGoal | ScreeningGoal,
    documents: Iterable[ResampledDocument],
    cost: Cost,
) -> None:
    """Bring documents to a goal, in this process or on Ray. `cost` is what that should take."""
    workers = worker.stage.workers
    size = _GROUP_BOUNDARIES_ON_RAY if workers.ray else _GROUP_BOUNDARIES
    if workers.ray and workers.part_size:
        size = min(size, workers.part_size)
    groups = (
        (group, round(worker.costs.of(goal, group).rollouts)) for group in _groups(documents, size)
    )
    with kit.progress(label, round(cost.rollouts)) as bar:
        if workers.ray:
            task = _Task(worker, goal)
            for rollouts in internal.run_on_ray(task, groups, workers.ray, workers.ray_gpus):
                bar.advance(rollouts)
            return
        for group, rollouts in groups:
            share = _ShareOfBar(bar, rollouts)
            worker.draw_until_met(goal, group, share.step)
            bar.advance(share.left)


def _groups(documents: Iterable[ResampledDocument], size: int) -> Iterator[list[ResampledDocument]]:
    """Yield runs of documents that have about `size` boundaries together."""
    return internal.chunked_by_weight(
        documents, lambda document: len(document.response.examples), size
    )


@dataclass(frozen=True)
class _Task:
    """The work on one group of documents, for a Ray worker."""

    worker: RolloutWorker
    goal: CurveGoal | ScreeningGoal

    def __call__(self, group: list[ResampledDocument], rollouts: int) -> int:
        self.worker.draw_until_met(self.goal, group)
        return rollouts


@dataclass
class _ShareOfBar:
    """Moves a bar by a group's expected rollouts, whether it takes fewer of them or more."""

    bar: internal.Bar
    left: int

    def step(self, rollouts: int) -> AbstractContextManager[None]:
        size = min(rollouts, self.left)
        self.left -= size
        return self.bar.step(size)
