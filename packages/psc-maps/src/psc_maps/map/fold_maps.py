"""The maps of a cross-validation's folds, which stand beside the map on everything in its file."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path

import torch

from psc_core import Folds, PscError
from psc_core.internal import damaged
from psc_core.kit import read_tensors
from psc_maps.features.normalizer import Normalizer
from psc_maps.map.ridge_map import RidgeMap
from psc_maps.map.tensors import Tensors, as_tensors, with_prefix, without_prefix

FOLDS_PREFIX = "folds."
"""The tensors of the fold maps have names that start with this."""
_FINGERPRINT_COLUMNS = 128
_SAME_EXAMPLE = 0.1
"""Two fingerprints are of one example if they differ by less than this many standard deviations.
That leaves room for the rounding of another capture."""
_ROWS_AT_ONCE = 1024


def fingerprint_columns(width: int) -> torch.Tensor:
    """Return a few evenly spaced input columns, by whose normalised values an example is known."""
    columns = min(width, _FINGERPRINT_COLUMNS)
    return torch.arange(columns) * width // columns


def rows_by_fold(folds: Sequence[int | None]) -> dict[int | None, list[int]]:
    rows = defaultdict(list)
    for row, fold in enumerate(folds):
        rows[fold].append(row)
    return rows


class FoldMaps:
    """For each fold, the map that was kept from it. Each is read when it is first needed."""

    def __init__(self, read: Callable[[str], Tensors]) -> None:
        """`read` gives the tensors under a prefix, each by the rest of its name."""
        self._read = read

    @classmethod
    def of(
        cls,
        folds: Folds,
        maps: Sequence[RidgeMap],
        autoencoder_states: Sequence[Tensors],
        learnt_fingerprints: torch.Tensor,
        learnt_folds: torch.Tensor,
    ) -> "FoldMaps":
        """Gather new maps, and the fingerprint and fold of each example that any has learnt."""
        members = torch.frombuffer(bytearray(folds.to_json().encode()), dtype=torch.uint8)
        tensors = {
            "folds.members.json": members,
            "folds.learnt.fingerprints": learnt_fingerprints.half(),
            "folds.learnt.folds": learnt_folds.int(),
        }
        for fold, (ridge_map, state) in enumerate(zip(maps, autoencoder_states, strict=True)):
            tensors |= with_prefix(f"folds.{fold}.map", ridge_map.packed())
            tensors |= with_prefix(f"folds.{fold}.autoencoder", state)
        return cls(partial(without_prefix, tensors=tensors))

    @classmethod
    def in_file(cls, path: Path) -> "FoldMaps":
        _, header_text = read_tensors(path, lambda name: False)
        return cls(partial(_read_from_file, path.absolute(), header_text))

    def tensors(self) -> Tensors:
        """Return all the tensors, by their names in a file."""
        return with_prefix("folds", self._read("folds"))

    @cached_property
    def folds(self) -> Folds:
        return Folds.from_json(self._read("folds.members")["json"].numpy().tobytes())

    def ridge_map(self, fold: int) -> RidgeMap:
        return RidgeMap.unpack(self._read(f"folds.{fold}.map"))

    def autoencoder_state(self, fold: int) -> Tensors:
        return self._read(f"folds.{fold}.autoencoder")

    def recognise(self, features: torch.Tensor, inputs: Normalizer) -> list[int | None]:
        """Return the fold of each row of features, or None if no map has learnt it.

        `inputs` is the normaliser of the map on everything.
        """
        columns = fingerprint_columns(features.shape[1])
        fingerprints = (features[:, columns] - inputs.mean[columns]) / inputs.scale[columns]
        known = self._learnt["fingerprints"].float()
        tolerance = _SAME_EXAMPLE * known.shape[1] ** 0.5
        folds: list[int | None] = []
        for asked in fingerprints.split(_ROWS_AT_ONCE):
            distances, nearest = torch.cdist(asked, known).min(1)
            nearest_folds = self._learnt["folds"][nearest].tolist()
            for distance, fold in zip(distances.tolist(), nearest_folds, strict=True):
                folds.append(fold if distance < tolerance else None)
        return folds

    @cached_property
    def _learnt(self) -> Tensors:
        return self._read("folds.learnt")


def _read_from_file(path: Path, header_text: str | None, prefix: str) -> Tensors:
    arrays, header_now = read_tensors(path, lambda name: name.startswith(f"{prefix}."))
    if header_now != header_text:
        raise PscError(f"{path} has been replaced since it was opened. Open the map again.")
    if not arrays and not prefix.endswith("autoencoder"):
        raise damaged(path, "it lacks the maps of its folds")
    return without_prefix(prefix, as_tensors(arrays))
