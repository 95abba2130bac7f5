"""A fast path: on a GPU, a step whose shapes repeat is recorded once and then replayed.

It has been run only against a stand-in for CUDA. So every recording is compared with the step
itself, and after any doubt no more are made.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from psc_capture.engine.decode import Step

_REPEATS_BEFORE_RECORDING = 6
"""Recording takes as long as several steps, and the first steps also warm the kernels up."""


class StepRecorder:
    """Stands in for `run`, which must give the same logits if it is called again with a step."""

    def __init__(self, run: Callable[[Step], torch.Tensor]) -> None:
        self._run = run
        self._is_trusted = True
        self._shapes: list[Any] = []
        self._repeats = 0
        self._recording: _Recording | None = None

    def forget(self) -> None:
        """Drop the recording, since the rows have changed, and a cache that it reads may move."""
        self._recording = None
        self._repeats = 0

    def __call__(self, step: Step) -> torch.Tensor:
        shapes = [getattr(leaf, "shape", leaf) for leaf in tree_leaves(step)]
        if shapes != self._shapes:
            self._shapes = shapes
            self.forget()
        if self._recording:
            return self._recording.replay(step)
        logits = self._run(step)
        self._repeats += 1
        if self._is_trusted and self._repeats == _REPEATS_BEFORE_RECORDING:
            self._recording = self._checked_recording(step, logits)
            self._is_trusted = self._recording is not None
            if not self._is_trusted:  # A faulty replay may have written to the cache.
                return self._run(step)
        return logits

    def _checked_recording(self, step: Step, expected: torch.Tensor) -> _Recording | None:
        try:
            recording = _Recording(self._run, step)
            agrees = torch.equal(recording.replay(step), expected)
        except RuntimeError:
            return None
        return recording if agrees else None


class _Recording:
    def __init__(self, run: Callable[[Step], torch.Tensor], step: Step) -> None:
        self._step = tree_map_only(torch.Tensor, torch.clone, step)
        self._graph, self._logits = _record(lambda: run(self._step), step.tokens.device)

    def replay(self, step: Step) -> torch.Tensor:
        for recorded, given in zip(tree_leaves(self._step), tree_leaves(step), strict=True):
            if isinstance(recorded, torch.Tensor):
                recorded.copy_(given)
        self._graph.replay()
        return self._logits.clone()


def _record(work: Callable[[], torch.Tensor], device: torch.device) -> tuple[Any, torch.Tensor]:
    """A graph of the work, and the tensor into which each replay puts its result."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device), torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        result = work()
    return graph, result
