"""Chooses the weight of each block in a joint ridge fit, by the errors on left-out groups.

A block is one matrix of features, such as a layer's activations, and its weight is the inverse of
its ridge penalty. The fit's kernel is the weighted sum of the blocks' Gram matrices. Weights are
found by coordinate descent on a logarithmic grid:

1. `screen` tries a few weights for each candidate block, so that the best candidate can be chosen.
2. `extended` adds that block, and searches its weight and one factor on all the earlier ones.
3. `rebalanced` searches each earlier block's weight once more, after the last has joined.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from psc_maps.readers.blocks import Block, DenseBlock
from psc_maps.readers.leave_out import NarrowUpdate, TuningSample

_STEP = 10**0.5
"""The factor between neighbouring weights of the grid."""
_SCREENED_WEIGHTS = (_STEP**-3, _STEP**-1, _STEP)
_MIN_WEIGHT = 0.9e-4
_MAX_WEIGHT = 1.1e4
"""The grid runs from 1e-4 to 1e4. The limits lie just outside it, to allow for rounding."""
_MIN_GAIN = 1e-4
"""A step that lowers the loss by a smaller share than this is not taken."""

_ErrorsAt = Callable[[float], np.ndarray]
"""Gives the left-out errors `[rows, outputs]` at a value of the weight that is being searched."""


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
        """Fit the `terms` to the `Problem`'s targets `[rows, outputs]` at the sample's rows.

        `copies` `[rows, vectors, outputs]` are ready guesses at the targets, each of which gets one
        weight. `errors` are the left-out errors of these `terms`, if a search has found them.
        """
        self.sample = sample
        self.terms = terms
        self._targets = targets
        self._copies = copies
        self.copy_weights = np.zeros(0)
        self._residuals = targets
        """The targets less the weighted copies, which is what the blocks have to fit."""
        if copies is not None:
            self.copy_weights = self._fit_copies(copies)
            self._residuals = targets - self.copy_weights @ copies
        if errors is None or copies is not None:
            errors = sample.errors_under(self._precision, self._residuals)
        self.errors = errors
        self.loss = sample.loss(errors)

    @cached_property
    def gram(self) -> np.ndarray:
        rows = self.sample.rows
        gram = np.zeros((len(rows), len(rows)))
        for term in self.terms:
            gram += term.weight * term.block.gram(rows)
        return gram

    @cached_property
    def _precision(self) -> np.ndarray:
        return self.sample.precision(self.gram.copy())

    def _fit_copies(self, copies: np.ndarray) -> np.ndarray:
        """Return the copies' weights `[vectors]` that give the least left-out error.

        Left-out errors are linear in the targets. So the errors on the targets less the weighted
        copies are the targets' errors less the copies' weighted errors, and least squares applies.
        """
        rows, vectors, outputs = copies.shape
        stacked = np.hstack([copies.reshape(rows, -1), self._targets])
        errors = self.sample.errors_under(self._precision, stacked)
        errors = errors.reshape(rows, vectors + 1, outputs)
        products_by_row = errors @ errors.swapaxes(1, 2)
        products = np.tensordot(self.sample.weights, products_by_row, 1)
        among_copies = products[:-1, :-1]
        with_targets = products[:-1, -1]
        weights, *_ = np.linalg.lstsq(among_copies, with_targets, rcond=1e-8)
        return weights

    def screen(self, block: Block) -> Attempt:
        """Return the best of a few weights for one more block, by which blocks are compared."""
        errors_at = self._errors_with_block(block)
        attempts = (self._attempt(errors_at, weight) for weight in _SCREENED_WEIGHTS)
        return min(attempts, key=lambda attempt: attempt.loss)

    def extended(self, block: Block, screened: Attempt) -> "Mixture":
        """Return the mixture with one more block, or this one if that block does not help.

        The first block always stays, so that a reader ranks the examples even on little evidence.
        """
        added = self._line_search(self._errors_with_block(block), screened)
        if not self.terms:
            return self._with_terms([Term(block, added.weight)], added.errors)
        if not _is_better(added.loss, self.loss):
            return self
        return self._joined_with(block, added)

    def _joined_with(self, block: Block, added: Attempt) -> "Mixture":
        """Return the mixture with a block that helps, after searching the balance between them.

        Beside the new block, the earlier ones may be best at other weights. So one factor on all of
        them is searched, and then the new block's weight again.
        """
        block_gram = block.gram(self.sample.rows)
        errors_at_factor = self._errors_by_weight(
            fixed_gram=added.weight * block_gram, weighted_gram=self.gram
        )
        unscaled = Attempt(1.0, added.errors, added.loss)
        largest_weight = max(term.weight for term in self.terms)
        scaled = self._line_search(errors_at_factor, unscaled, largest_weight)
        factor = scaled.weight

        if factor != 1:
            errors_at_weight = self._errors_by_weight(
                fixed_gram=factor * self.gram, weighted_gram=block_gram
            )
            start = Attempt(added.weight, scaled.errors, scaled.loss)
            added = self._line_search(errors_at_weight, start)
        earlier_terms = [Term(term.block, factor * term.weight) for term in self.terms]
        return self._with_terms([*earlier_terms, Term(block, added.weight)], added.errors)

    def rebalanced(self) -> "Mixture":
        """Return the mixture after each earlier block's weight has been searched once more."""
        if len(self.terms) <= 2:  # `extended` has searched both of two weights.
            return self
        terms = list(self.terms)
        gram = self.gram
        errors = self.errors
        for index, term in enumerate(self.terms[:-1]):
            block_gram = term.block.gram(self.sample.rows)
            other_gram = gram - term.weight * block_gram
            start = Attempt(term.weight, errors, self.sample.loss(errors))
            errors_at = self._errors_by_weight(fixed_gram=other_gram, weighted_gram=block_gram)
            best = self._line_search(errors_at, start)
            terms[index] = Term(term.block, best.weight)
            gram = other_gram + best.weight * block_gram
            errors = best.errors
        return self._with_terms(terms, errors)

    def _with_terms(self, terms: Sequence[Term], errors: np.ndarray) -> "Mixture":
        return Mixture(self.sample, self._targets, self._copies, terms, errors)

    def _errors_with_block(self, block: Block) -> _ErrorsAt:
        """Return the left-out errors as a function of the weight of one more block."""
        rows = self.sample.rows
        if isinstance(block, DenseBlock) and block.width <= len(rows) / 2:
            # A low-rank update is cheaper than a new inverse at each weight.
            columns = block.rows(rows)
            return NarrowUpdate(self.sample, self._precision, self._residuals, columns).errors
        return self._errors_by_weight(fixed_gram=self.gram, weighted_gram=block.gram(rows))

    def _errors_by_weight(self, fixed_gram: np.ndarray, weighted_gram: np.ndarray) -> _ErrorsAt:
        """Return the left-out errors of the kernel `fixed_gram + weight * weighted_gram`."""

        def errors_at(weight: float) -> np.ndarray:
            gram = weight * weighted_gram
            gram += fixed_gram
            return self.sample.errors_under(self.sample.precision(gram), self._residuals)

        return errors_at

    def _attempt(self, errors_at: _ErrorsAt, weight: float) -> Attempt:
        errors = errors_at(weight)
        return Attempt(weight, errors, self.sample.loss(errors))

    def _line_search(
        self, errors_at: _ErrorsAt, start: Attempt, multiplied: float = 1.0
    ) -> Attempt:
        """Step the weight down, or else up, while the loss falls.

        If the weight is a factor on several blocks, `multiplied` is the largest of their own
        weights, which must stay within the grid.
        """
        best = start
        for step in (1 / _STEP, _STEP):
            while _MIN_WEIGHT <= best.weight * step * multiplied <= _MAX_WEIGHT:
                attempt = self._attempt(errors_at, best.weight * step)
                if not _is_better(attempt.loss, best.loss):
                    break
                best = attempt
            if best is not start:  # Once one direction has helped, the other is not tried.
                break
        return best


def _is_better(loss: float, earlier_loss: float) -> bool:
    return loss < (1 - _MIN_GAIN) * earlier_loss
