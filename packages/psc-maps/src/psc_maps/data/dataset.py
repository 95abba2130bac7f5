"""A store as the inputs and targets of a map, read a piece at a time."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch

from psc_core import PscError, Store
from psc_core.kit import SPLITS, digest, progress, require_sites
from psc_maps.data.embeddings import Embeddings
from psc_maps.data.features import Normalizer, build_features, fit_normalizers
from psc_maps.settings import Inputs

Pair = tuple[torch.Tensor, torch.Tensor]
_PASS_BYTES = 2**26
_READERS, _AHEAD_BYTES = 8, 2**30
"""The most threads that read ahead of a fit, and the most that their pieces take."""
_RUN = 16
"""Neighbouring rows that are read together when shuffling: about one document."""


def require_trainable(store: Store, inputs: Inputs, limit: int | None) -> None:
    require_sites(inputs.sites(store.model.layers), store.sites, "The map")
    splits = store.rows(["split"])["split"].to_pylist()
    train, validation = splits.count("train"), splits.count("validation")
    if train < 2 or not validation:
        groups = len(store.rows(["group"])["group"].unique())
        raise PscError(
            f"{store.path} is too small to fit a map: it has {train} training and {validation} "
            f"validation examples, of {groups:,} groups.\nCapture responses to more "
            "prompts, or use "
            "a larger --held-out. A corpus's column `group` overrides the grouping by prompt."
        )
    if limit and not 2 <= limit <= train:
        raise PscError(
            f"--limit is {limit:,}, but must be from 2 to the {train:,} training examples of "
            f"{store.path}. Lower it, or capture more."
        )


def count_leaks(store: Store) -> int:
    """How many held-out examples share their group or their prompt with a training one."""
    keys, rows = store.prompt_keys(), store.rows(["document", "group", "split"]).to_pylist()
    marks = [{row["group"], ("prompt", keys[row["document"]])} - {("prompt", "")} for row in rows]
    trained = {
        mark
        for row, own in zip(rows, marks, strict=True)
        if row["split"] == "train"
        for mark in own
    }
    return sum(
        row["split"] != "train" and bool(own & trained)
        for row, own in zip(rows, marks, strict=True)
    )


class Dataset:
    """Rows are known by their index in the store. Only the indices are held in memory."""

    def __init__(
        self,
        store: Store,
        inputs: Inputs,
        embeddings: Embeddings,
        normalizers: Sequence[Normalizer] = (),
        limit: int | None = None,
    ) -> None:
        self.store, self._embeddings = store, embeddings
        self.table = store.rows(["example", "document", "split", "shard", "row"])
        self._shards, self._rows = self.table["shard"].to_numpy(), self.table["row"].to_numpy()
        split = self.table["split"].to_numpy()
        self.splits = {name: np.flatnonzero(split == name) for name in SPLITS}
        if limit:
            names = self.table["example"].to_pylist()
            drawn = sorted(self.splits["train"], key=lambda index: digest(names[index]))
            self.splits["train"] = np.sort(drawn[:limit])
        self._blocks = inputs.blocks(store.model.layers)
        self._sites = inputs.sites(store.model.layers)
        self._context_width = len(embeddings.vectors) * embeddings.width
        self.width = len(self._blocks) * store.model.d_model + self._context_width
        self.target_width = embeddings.width
        self.inputs, self.targets = normalizers or self._normalizers()

    def _normalizers(self) -> list[Normalizer]:
        pieces = self.pieces(self.splits["train"])
        inputs, targets = fit_normalizers(self._stream("normalising", pieces, normalize=False))
        if self._blocks and self._context_width:
            # Both get the same total variance. Else one penalty would have to suit a few hundred
            # context columns and tens of thousands of activations, and would drown the context.
            start = self.width - self._context_width
            inputs.scale[start:] *= (self._context_width / start) ** 0.5
        return [inputs, targets]

    def pieces(self, indices: np.ndarray, at_least: int = 1) -> list[np.ndarray]:
        size = max(at_least, _PASS_BYTES // (4 * self.width))
        return [indices[start : start + size] for start in range(0, len(indices), size)]

    def shuffled(self, size: int, generator: np.random.Generator) -> list[np.ndarray]:
        """The training rows in batches, each made of short runs from all over the store."""
        train = np.roll(self.splits["train"], generator.integers(_RUN))
        run = max(1, min(_RUN, size // 32))
        places = generator.permutation(-(-len(train) // run))[np.arange(len(train)) // run]
        return np.split(train[np.argsort(places, kind="stable")], range(size, len(train), size))

    def batches(self, label: str, pieces: list[np.ndarray]) -> Iterator[Pair]:
        """Normalised inputs and targets for each piece."""
        return self._stream(label, pieces, normalize=True)

    def _stream(self, label: str, pieces: list[np.ndarray], normalize: bool) -> Iterator[Pair]:
        ahead: deque[Future[Pair]] = deque()
        size = 4 * self.width * max(map(len, pieces), default=1)
        readers = max(1, min(_READERS, os.cpu_count() or 1, _AHEAD_BYTES // size))
        with progress(label, sum(map(len, pieces))) as bar, ThreadPoolExecutor(readers) as reader:
            for index, piece in enumerate(pieces):
                for coming in pieces[index + len(ahead) : index + 1 + readers]:
                    ahead.append(reader.submit(self._read, coming, normalize))
                yield ahead.popleft().result()
                bar.advance(len(piece))

    def _read(self, indices: np.ndarray, normalize: bool) -> Pair:
        at = self._shards[indices], self._rows[indices]
        activations = self.store.read(*at, self._sites) if self._blocks else None
        context = self._embeddings.context(*at) if self._context_width else None
        x, y = (
            build_features(self._blocks, self._sites, activations, context),
            self.raw_targets(indices),
        )
        for what, rows in (("input", x), ("target embedding", y)):
            for faulty in torch.nonzero(~rows.sum(1).isfinite())[:1]:
                example = self.table["example"][indices[int(faulty)]].as_py()
                raise PscError(
                    f"The {what} of example {example} in {self.store.path} holds NaN or infinity."
                    "\nCapture again, in bfloat16 or float32."
                )
        return (self.inputs.apply_(x), self.targets.apply_(y)) if normalize else (x, y)

    def raw_targets(self, indices: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(
            self._embeddings.targets(self._shards[indices], self._rows[indices])
        )

    def columns(self, label: str, indices: np.ndarray) -> Iterable[torch.Tensor]:
        """The normalised inputs of all these rows, a block of columns at a time."""
        at, width = (self._shards[indices], self._rows[indices]), self.store.model.d_model
        with progress(label, self.width) as bar:
            for index, block in enumerate(self._blocks):
                sites = [site for site in block if site]
                x = build_features([block], sites, self.store.read(*at, sites), None)
                yield self.inputs.apply_(x, slice(index * width, (index + 1) * width))
                bar.advance(width)
        if self._context_width:
            x = build_features([], [], None, self._embeddings.context(*at))
            yield self.inputs.apply_(x, slice(self.width - self._context_width, None))
