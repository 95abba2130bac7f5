"""Chooses the weight of each block in a joint ridge fit, by the errors on left-out groups.

A block's weight is the inverse of its ridge penalty. Blocks join one at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from psc_maps.readers.blocks import Block, DenseBlock
from psc_maps.readers.leave_out import NarrowUpdate, TuningSample

_STEP = 10**0.5
_SCREENED_WEIGHTS = (_STEP**-3, _STEP**-1, _STEP)
_MIN_WEIGHT = 0.9e-4
_MAX_WEIGHT = 1.1e4
_MIN_GAIN = 1e-4
"""A step that lowers the loss by a smaller share than this is not taken."""

_ErrorsAt = Callable[[float], np.ndarray]


@dataclass(frozen=True)
class Term:
    """One block of a mixture, with its weight."""

    block: Block
    weight: float


@dataclass(frozen=True)
class Attempt:
    """How a fit does on left-out groups, at one value of the weight that is being searched."""

    weight: float
    errors: np.ndarray
    loss: float


class Mixture:
    """A joint ridge fit of some weighted blocks, on the tuning sample of one training set."""

    def __init__(
        self,
        sample: TuningSample,
        targets: np.ndarray,
        copies: np.ndarray | None,
        terms: Sequence[Term] = (),
        errors: np.ndarray | None = None,
    ) -> None:
        """`targets` and `copies` are the `Problem`'s, at the sample's rows.

        `errors` are the left-out errors of these `terms`, if a search has found them already.
        """
        self.sample = sample
        self.terms = terms
        self._targets = targets
        self._copies = copies
        self.copy_weights = np.zeros(0)
        self._remainder = targets
        """What the copies leave of the targets, for the blocks to fit."""
        if copies is not None:
            self.copy_weights = self._fit_copies(copies)
            self._remainder = targets - self.copy_weights @ copies
        if errors is None or copies is not None:
            errors = sample.errors_under(self._precision, self._remainder)
        self.errors = errors
        self.loss = sample.loss(errors)

    @cached_property
    def _gram(self) -> np.ndarray:
        rows = self.sample.rows
        gram = np.zeros((len(rows), len(rows)))
        for term in self.terms:
            gram += term.weight * term.block.gram(rows)
        return gram

    @cached_property
    def _precision(self) -> np.ndarray:
        return self.sample.precision(self._gram.copy())

    def _fit_copies(self, copies: np.ndarray) -> np.ndarray:
        """Return the copies' best weights. Left-out errors are linear in the targets."""
        rows, vectors, outputs = copies.shape
        stacked = np.hstack([copies.reshape(rows, -1), self._targets])
        errors = self.sample.errors_under(self._precision, stacked)
        errors = errors.reshape(rows, vectors + 1, outputs)
        products = np.tensordot(self.sample.weights, errors @ errors.swapaxes(1, 2), 1)
        weights, *_ = np.linalg.lstsq(products[:-1, :-1], products[:-1, -1], rcond=1e-8)
        return weights

    def screen(self, block: Block) -> Attempt:
        """Return the best of a few weights for one more block, by which blocks are compared."""
        errors_at = self._errors_with(block)
        attempts = (self._attempt(errors_at, weight) for weight in _SCREENED_WEIGHTS)
        return min(attempts, key=lambda attempt: attempt.loss)

    def extended(self, block: Block, screened: Attempt) -> "Mixture":
        """Return the mixture with one more block, or this one if that block does not help.

        The first block always stays, so that a reader ranks the examples even on little evidence.
        """
        added = self._climb(self._errors_with(block), screened)
        if not self.terms:
            return self._with_terms([Term(block, added.weight)], added.errors)
        if not _is_better(added.loss, self.loss):
            return self

        # Beside the new block, the earlier ones may be best at another weight. So search one factor
        # for all of them, and then the new block's weight again.
        gram = block.gram(self.sample.rows)
        errors_at = self._errors_along(fixed_gram=added.weight * gram, weighted_gram=self._gram)
        largest = max(term.weight for term in self.terms)
        scaled = self._climb(errors_at, Attempt(1.0, added.errors, added.loss), largest)
        if scaled.weight != 1:
            errors_at = self._errors_along(
                fixed_gram=scaled.weight * self._gram, weighted_gram=gram
            )
            added = self._climb(errors_at, Attempt(added.weight, scaled.errors, scaled.loss))
        terms = [Term(term.block, scaled.weight * term.weight) for term in self.terms]
        return self._with_terms([*terms, Term(block, added.weight)], added.errors)

    def rebalanced(self) -> "Mixture":
        """Return the mixture after each earlier block's weight has been searched once more."""
        if len(self.terms) <= 2:
            return self
        terms = list(self.terms)
        gram = self._gram
        errors = self.errors
        for index, term in enumerate(self.terms[:-1]):
            block_gram = term.block.gram(self.sample.rows)
            others = gram - term.weight * block_gram
            start = Attempt(term.weight, errors, self.sample.loss(errors))
            best = self._climb(self._errors_along(others, block_gram), start)
            terms[index] = Term(term.block, best.weight)
            gram = others + best.weight * block_gram
            errors = best.errors
        return self._with_terms(terms, errors)

    def _with_terms(self, terms: Sequence[Term], errors: np.ndarray) -> "Mixture":
        return Mixture(self.sample, self._targets, self._copies, terms, errors)

    def _errors_with(self, block: Block) -> _ErrorsAt:
        """Return the left-out errors as a function of the weight of one more block."""
        rows = self.sample.rows
        if isinstance(block, DenseBlock) and block.width <= len(rows) / 2:
            columns = block.rows(rows)
            return NarrowUpdate(self.sample, self._precision, self._remainder, columns).errors
        return self._errors_along(self._gram, block.gram(rows))

    def _errors_along(self, fixed_gram: np.ndarray, weighted_gram: np.ndarray) -> _ErrorsAt:
        """Return the left-out errors as a function of the weight on the second Gram matrix."""

        def errors_at(weight: float) -> np.ndarray:
            gram = weight * weighted_gram
            gram += fixed_gram
            return self.sample.errors_under(self.sample.precision(gram), self._remainder)

        return errors_at

    def _attempt(self, errors_at: _ErrorsAt, weight: float) -> Attempt:
        errors = errors_at(weight)
        return Attempt(weight, errors, self.sample.loss(errors))

    def _climb(self, errors_at: _ErrorsAt, start: Attempt, unit: float = 1.0) -> Attempt:
        """Step the weight down, or else up, while the loss falls.

        If the weight is a factor on several blocks, `unit` is the largest of their own weights.
        """
        best = start
        for step in (1 / _STEP, _STEP):
            while _MIN_WEIGHT <= best.weight * step * unit <= _MAX_WEIGHT:
                attempt = self._attempt(errors_at, best.weight * step)
                if not _is_better(attempt.loss, best.loss):
                    break
                best = attempt
            if best is not start:
                break
        return best


def _is_better(loss: float, earlier_loss: float) -> bool:
    return loss < (1 - _MIN_GAIN) * earlier_loss
