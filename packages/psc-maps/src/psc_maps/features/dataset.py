"""A store as the inputs and targets of a map, read a batch at a time."""

import copy
import math
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch

from psc_core import PscError, Store
from psc_core.internal import SPLITS
from psc_core.kit import progress
from psc_maps.features.embeddings import Embeddings
from psc_maps.features.inputs import build_inputs
from psc_maps.features.normalizer import ColumnMoments, Normalizer
from psc_maps.settings import Inputs

InputsAndTargets = tuple[torch.Tensor, torch.Tensor]
_FLOAT_BYTES = 4
_BATCH_BYTES = 2**26
_MAX_READER_THREADS = 8
_MAX_READ_AHEAD_BYTES = 2**30
_MAX_RUN = 16
"""Neighbouring rows that are read together when shuffling: about one document."""


class Dataset:
    """The examples of a store, known by their index in it. Only the indices are held in memory."""

    def __init__(
        self,
        store: Store,
        inputs: Inputs,
        embeddings: Embeddings,
        normalizers: tuple[Normalizer, Normalizer] | None = None,
        train: np.ndarray | None = None,
    ) -> None:
        """Fit the normalisers of the inputs and the targets, unless they are given.

        `train` holds the training examples, if they are not those of the store's training split.
        """
        self.store = store
        self._embeddings = embeddings
        table = store.rows(["example", "split", "shard", "row"])
        self._ids = table["example"]
        self._shards = table["shard"].to_numpy()
        self._rows = table["row"].to_numpy()
        split_names = table["split"].to_numpy()
        self.splits = {split: np.flatnonzero(split_names == split) for split in SPLITS}
        if train is not None:
            self.splits["train"] = train

        self._blocks = inputs.blocks(store.model.layers)
        self._sites = inputs.sites(store.model.layers)
        self._activation_width = len(self._blocks) * store.model.d_model
        self._context_width = len(embeddings.context_names) * embeddings.width
        self.width = self._activation_width + self._context_width
        self.target_width = embeddings.width
        self.input_normalizer, self.target_normalizer = normalizers or self._fit_normalizers()

    def _fit_normalizers(self) -> tuple[Normalizer, Normalizer]:
        input_moments = ColumnMoments(self.width)
        target_moments = ColumnMoments(self.target_width)
        batches = self.in_order(self.splits["train"])
        for inputs, targets in self._read_ahead("normalising", batches, normalize=False):
            input_moments.consume(inputs)
            target_moments.consume(targets)
        input_normalizer = input_moments.normalizer()
        if self._activation_width and self._context_width:
            # Both get the same total variance. Else one penalty would have to suit a few hundred
            # context columns and tens of thousands of activations, and would drown the context.
            factor = (self._context_width / self._activation_width) ** 0.5
            input_normalizer.scale[self._activation_width :] *= factor
        return input_normalizer, target_moments.normalizer()

    def with_normalizers(
        self, inputs: Normalizer, targets: Normalizer, train: np.ndarray | None = None
    ) -> "Dataset":
        """Return the same examples as another fit sees them, which has learnt from `train`."""
        view = copy.copy(self)
        view.input_normalizer, view.target_normalizer = inputs, targets
        if train is not None:
            view.splits = self.splits | {"train": train}
        return view

    def in_order(self, indices: np.ndarray, min_size: int = 1) -> list[np.ndarray]:
        """Cut the indices into batches of a size that is convenient to read."""
        size = max(min_size, _BATCH_BYTES // (_FLOAT_BYTES * self.width))
        return [indices[start : start + size] for start in range(0, len(indices), size)]

    def shuffled(self, size: int, generator: np.random.Generator) -> list[np.ndarray]:
        """Cut the training split into batches, each of short runs from all over the store."""
        train = np.roll(self.splits["train"], generator.integers(_MAX_RUN))
        run_length = max(1, min(_MAX_RUN, size // 32))
        place_of_run = generator.permutation(math.ceil(len(train) / run_length))
        run_of_row = np.arange(len(train)) // run_length
        order = np.argsort(place_of_run[run_of_row], kind="stable")
        return np.split(train[order], range(size, len(train), size))

    def read(self, label: str, batches: list[np.ndarray]) -> Iterator[InputsAndTargets]:
        """Yield each batch's normalised inputs and targets, under a progress bar's `label`."""
        return self._read_ahead(label, batches, normalize=True)

    def read_split(self, label: str, split: str, min_size: int = 1) -> Iterator[InputsAndTargets]:
        """Yield the normalised inputs and targets of a split, in the store's order."""
        return self.read(label, self.in_order(self.splits[split], min_size))

    def read_columns(self, label: str, indices: np.ndarray) -> Iterator[torch.Tensor]:
        """Yield the normalised inputs of all these examples, a block of columns at a time."""
        shards, rows = self._shards[indices], self._rows[indices]
        d_model = self.store.model.d_model
        with progress(label, self.width) as bar:
            for number, block in enumerate(self._blocks):
                sites = [site for site in block if site]
                inputs = build_inputs([block], sites, self.store.read(shards, rows, sites), None)
                columns = slice(number * d_model, (number + 1) * d_model)
                yield self.input_normalizer.apply_(inputs, columns)
                bar.advance(d_model)
        if self._context_width:
            inputs = build_inputs([], [], None, self._embeddings.context(shards, rows))
            yield self.input_normalizer.apply_(inputs, slice(self._activation_width, None))

    def raw_targets(self, indices: np.ndarray) -> torch.Tensor:
        """Return the references' vectors as the encoder gave them."""
        vectors = self._embeddings.targets(self._shards[indices], self._rows[indices])
        return torch.from_numpy(vectors)

    def _read_ahead(
        self, label: str, batches: list[np.ndarray], normalize: bool
    ) -> Iterator[InputsAndTargets]:
        batch_bytes = _FLOAT_BYTES * self.width * max(map(len, batches), default=1)
        fitting_in_memory = _MAX_READ_AHEAD_BYTES // batch_bytes
        threads = max(1, min(_MAX_READER_THREADS, os.cpu_count() or 1, fitting_in_memory))
        pending: deque[Future[InputsAndTargets]] = deque()
        with progress(label, sum(map(len, batches))) as bar, ThreadPoolExecutor(threads) as pool:
            for number, batch in enumerate(batches):
                # Keep this batch under way, and one more for each thread.
                first_unsubmitted = number + len(pending)
                for coming in batches[first_unsubmitted : number + 1 + threads]:
                    pending.append(pool.submit(self._read_batch, coming, normalize))
                yield pending.popleft().result()
                bar.advance(len(batch))

    def _read_batch(self, indices: np.ndarray, normalize: bool) -> InputsAndTargets:
        shards, rows = self._shards[indices], self._rows[indices]
        activations = self.store.read(shards, rows, self._sites) if self._blocks else None
        context = self._embeddings.context(shards, rows) if self._context_width else None
        inputs = build_inputs(self._blocks, self._sites, activations, context)
        targets = self.raw_targets(indices)
        self._require_finite("input", inputs, indices)
        self._require_finite("target embedding", targets, indices)
        if not normalize:
            return inputs, targets
        return self.input_normalizer.apply_(inputs), self.target_normalizer.apply_(targets)

    def _require_finite(self, noun: str, values: torch.Tensor, indices: np.ndarray) -> None:
        faulty = indices[~values.sum(1).isfinite().numpy()]
        if len(faulty):
            example = self._ids[faulty[0]].as_py()
            raise PscError(
                f"The {noun} of example {example} in {self.store.path} holds NaN or infinity.\n"
                "Capture again, in bfloat16 or float32."
            )
