"""Tunes a reader inside every training set, and scores each fold with the fit that left it out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from psc_core import PscError, internal
from psc_maps.readers.blocks import Block, DenseBlock
from psc_maps.readers.monitoring import FittedMonitor, fit_monitor
from psc_maps.readers.problem import NEVER_SCORED, Problem
from psc_maps.readers.search import Attempt, Mixture
from psc_maps.readers.training import TrainingSet

Candidate = Callable[[], Block]
"""One of the blocks among which a reader chooses. A layer is read again, to spare the memory."""


@dataclass(frozen=True)
class Trial:
    """How well one of a reader's blocks does on left-out groups, in the fit on everything."""

    reader: str
    features: str
    penalty: float | None
    """None if the block is given no weight, or if the reader has a penalty for each of several."""
    loss: float
    metric: str
    value: float
    chosen: bool


@dataclass(frozen=True)
class LinearProbe:
    """A linear reading of one site: `streams @ weights + bias`."""

    site: str
    weights: np.ndarray
    bias: np.ndarray
    pooling: internal.Pooling = field(default_factory=internal.Pooling)
    alarm: internal.Alarm | None = None
    query: np.ndarray | None = None
    """`[d_model + 1]`, as a `Forecast` has it."""


class FoldMonitors:
    """For each scored example, what the monitor of its fold has chosen and forecasts."""

    def __init__(self, examples: int) -> None:
        self.logits = np.full(examples, np.nan)
        self.poolings = np.full(examples, None, object)
        self.thresholds = np.full(examples, np.nan)

    def record(self, is_scored: np.ndarray, monitor: FittedMonitor) -> None:
        self.logits[is_scored] = monitor.logits[is_scored]
        self.poolings[is_scored] = monitor.pooling.name
        if monitor.alarm:
            self.thresholds[is_scored] = monitor.alarm.threshold


@dataclass(frozen=True)
class OutOfFold:
    """A reader's results for each example, from a fit that never saw the example's group."""

    scores: np.ndarray
    """`[examples, outputs]`, NaN if it is never scored. For classes they are calibrated logits."""
    choices: list[str]
    """The features that each fold chose."""
    monitors: FoldMonitors | None
    """Set if the problem asks for monitoring."""


class FoldFitter:
    """Fits readers on a training set for each fold, and last, if asked, on that of everything."""

    def __init__(self, problem: Problem, with_everything: bool) -> None:
        self._problem = problem
        numbers = np.unique(problem.folds[problem.folds != NEVER_SCORED])
        self._fold_count = len(numbers)
        self.training_sets = [TrainingSet(problem, problem.folds != fold) for fold in numbers]
        self._everything = TrainingSet(problem, problem.learnable) if with_everything else None
        if self._everything:
            self.training_sets.append(self._everything)
        self.trials: list[Trial] = []

    def extend(
        self,
        reader: str,
        bases: Sequence[Mixture],
        candidates: Iterable[Candidate],
        record: bool = True,
    ) -> Iterator[Mixture]:
        """Yield each training set's mixture of `bases`, with the candidate that adds most to it."""
        best: dict[int, tuple[Attempt, Candidate]] = {}
        trials = []
        penalty: float | None
        for candidate in candidates:
            block = candidate()
            for index, base in enumerate(bases):
                attempt = base.screen(block)
                if index not in best or attempt.loss < best[index][0].loss:
                    best[index] = attempt, candidate
            if record and self._everything:
                # The last attempt is that of the training set of everything.
                penalty = 1 / attempt.weight
                trials.append(
                    self._trial(reader, block.name, penalty, attempt.errors, chosen=False)
                )
            del block  # Before the next one is read.
        if not best:
            raise PscError(f"The reader {reader!r} gave no features.")

        for index, base in enumerate(bases):
            attempt, candidate = best[index]
            block = candidate()
            mixture = base.extended(block, attempt)
            is_of_everything = index == self._fold_count
            if trials and is_of_everything:
                penalty = None if mixture is base else 1 / mixture.terms[-1].weight
                chosen = self._trial(reader, block.name, penalty, mixture.errors, chosen=True)
                for trial in trials:
                    self.trials.append(chosen if trial.features == chosen.features else trial)
            yield mixture
            del block, mixture

    def record(self, reader: str, mixtures: Sequence[Mixture]) -> None:
        """Add the trial of a reader that has several blocks, and no choice among them."""
        if self._everything:
            self.trials.append(self._trial(reader, "", None, mixtures[-1].errors, chosen=True))

    def _trial(
        self, reader: str, features: str, penalty: float | None, errors: np.ndarray, chosen: bool
    ) -> Trial:
        assert self._everything is not None
        metric, value = self._everything.measure(errors)
        loss = self._everything.blank.sample.loss(errors)
        return Trial(reader, features, penalty, loss, metric, value, chosen)

    def score(self, mixtures: Iterator[Mixture]) -> OutOfFold:
        """Take a mixture for each fold, and score that fold with it."""
        problem = self._problem
        scores = np.full(problem.targets.shape, np.nan)
        choices = []
        monitors = FoldMonitors(len(scores)) if problem.monitoring else None
        for training in self.training_sets[: self._fold_count]:
            mixture = next(mixtures)
            is_scored = ~training.is_training
            refit = training.refit(mixture)
            scores[is_scored] = refit.scores[is_scored]
            choices.append("+".join(term.block.name for term in mixture.terms))
            if monitors:
                monitors.record(is_scored, fit_monitor(problem, mixture, refit))
            del mixture, refit
        return OutOfFold(scores, choices, monitors)

    def probe(self, mixture: Mixture) -> LinearProbe:
        """Return the fit of one layer on everything, for the streams as a store holds them."""
        [term] = mixture.terms
        block = term.block
        assert self._everything is not None
        assert isinstance(block, DenseBlock)
        refit = self._everything.refit(mixture)
        [coefficients] = refit.solver.coefficients()
        weights, bias = _on_streams(block, refit.slope * coefficients.astype(float), refit.scores)
        if not self._problem.monitoring:
            return LinearProbe(block.name, weights, bias)
        monitor = fit_monitor(self._problem, mixture, refit)
        query = None
        if monitor.query:
            [coefficients] = monitor.query.coefficients
            query = np.append(*_on_streams(block, coefficients, monitor.query.relevance[:, None]))
        return LinearProbe(block.name, weights, bias, monitor.pooling, monitor.alarm, query)


def _on_streams(
    block: DenseBlock, coefficients: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights and the bias that give a fit's scores from the block's raw features."""
    weights = block.scale[:, None] * coefficients
    bias = (scores - block.times(coefficients)).mean(0) - block.mean @ weights
    return weights, bias
