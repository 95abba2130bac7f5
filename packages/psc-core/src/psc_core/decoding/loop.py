"""The decode loop: from a store, through a decoder, to a predictions file."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from psc_core.base.errors import PscError
from psc_core.base.terminal import note
from psc_core.decoding.guesses import decoder_recipe
from psc_core.decoding.predictor import PredictedPart, Predictor, Sample
from psc_core.decoding.roles import describe_decoder
from psc_core.decoding.selection import count_leaks, resolve_split, select
from psc_core.decoding.settings import Decode
from psc_core.io.files import lock
from psc_core.io.provenance import Provenance
from psc_core.io.table_writer import TableOutput, earlier_provenance, parts_folder
from psc_core.stages.parts import parts_left, run_parts
from psc_core.store.old_formats import LEAKY_SHUFFLE, has_leaky_shuffle, precision_run_in
from psc_core.store.predictions import PLACE_IN_TEXT, PREDICTIONS_SCHEMA
from psc_core.store.reader import Store
from psc_core.store.shards import PLACE_IN_CORPUS

_MAX_PART_ROWS = 512
_MAX_PART_BYTES = 2**29
"""The most that the activations of one part may take in memory."""


def write_predictions(stage: Decode) -> bool:
    """Do this process's share of the guesses that are missing. Returns whether none is left."""
    path = Path(stage.output)
    with lock(path):
        if _has_leaky_shuffle(stage) and not path.exists():
            note(f"Starting {path} again: {LEAKY_SHUFFLE}.")
            shutil.rmtree(parts_folder(path))
    job = _Job(stage)
    if _has_leaky_shuffle(stage):
        note(f"Warning: keeping {path}, but {LEAKY_SHUFFLE}. Delete it, or use --redo.")
    job.warn()
    label = job.predictor.label
    sizes = job.output.part_sizes
    return run_parts(
        label, job.predictor, job.samples(), job.size, job.output, stage.workers, sizes
    )


def predictions_status(stage: Decode) -> str:
    """Why the predictions are not current, or nothing if they are."""
    job = _Job(stage)
    if _has_leaky_shuffle(stage):
        return LEAKY_SHUFFLE
    return parts_left(job.output, job.size, job.output.part_sizes)


class _Job:
    """The examples to decode, and the table for them. It refuses a table with other settings."""

    def __init__(self, stage: Decode) -> None:
        self._stage = stage
        self._store = store = Store(stage.store)
        self.predictor = Predictor(stage, store, decoder_recipe(stage.decoder, stage.options))
        self._require_store_of_peer()
        self._split = resolve_split(store, stage.split)
        folds = self.predictor.decoder.folds
        self._selected = select(store, self._split, stage.limit, stage.shuffle, stage.seed, folds)
        self.size = len(self._selected) * stage.samples
        columns = self.predictor.label_columns
        labels = [label.with_name(columns[label.name]) for label in store.labels]
        schema = pa.schema([*PREDICTIONS_SCHEMA, *PLACE_IN_CORPUS, *labels, *PLACE_IN_TEXT])
        self.output = _PredictionsOutput(
            Path(stage.output), schema, self._provenance(), self._part_size(), self._groups()
        )

    def _require_store_of_peer(self) -> None:
        training = self.predictor.training
        if training and training.peer and training.settings["examples"] != self._store.id:
            raise PscError(
                f"{self.predictor.recipe.options['checkpoint']} reads a peer's activations as "
                f"they were translated for another store. Train it on {self._store.path}."
            )

    def samples(self) -> Iterator[Sample]:
        for selected in self._selected:
            for number in range(self._stage.samples):
                yield Sample(selected, number)

    def warn(self) -> None:
        """Say what makes the scores mean less than they seem to."""
        if self._stage.shuffle and "activations" not in self.predictor.decoder.reads:
            note(f"{self._stage.decoder} reads no activations, so shuffling them changes nothing.")
        leaked = self.output.provenance.settings["leaked"]
        if leaked:
            note(
                f"Warning: {self.predictor.label} was trained on the prompts of {leaked:,} of "
                f"these {len(self._selected):,} examples. That leak flatters it."
            )

    def _part_size(self) -> int:
        if self._stage.workers.part_size:
            return self._stage.workers.part_size
        bytes_per_example = 4 * len(self._store.sites) * self._store.model.d_model
        return max(1, min(_MAX_PART_ROWS, _MAX_PART_BYTES // bytes_per_example))

    def _groups(self) -> list[int]:
        """The number of guesses in each document, if the decoder can share work among them."""
        if "context" not in self.predictor.decoder.reads:
            return []
        groups: list[int] = []
        for selected in self._selected:
            if selected.first:
                groups.append(0)
            groups[-1] += self._stage.samples
        return groups

    def _provenance(self) -> Provenance:
        store = self._store
        recipe = self.predictor.recipe
        decoder = self.predictor.decoder
        label = self.predictor.label
        resolved = {
            "store": store.origin,
            "examples": store.id,
            "model": {"name": store.model.name, "revision": store.model.revision},
            "decoder": recipe,
            "split": self._split,
            "name": label,
            "probe": store.manifest.settings.get("probe"),
        }
        observed = {
            "dtype": self._expected_dtype(),
            "files": recipe.files,
            "parameters": store.manifest.parameters,
            "made_with": decoder.provenance if isinstance(decoder.provenance, dict) else None,
            "leaked": count_leaks(store, self._selected, self.predictor.trained_on),
            "folds": decoder.folds.count if decoder.folds else None,
            **vars(store.division),
        }
        shuffle = self._stage.shuffle
        training = self.predictor.training
        method = describe_decoder(decoder, recipe, shuffle, store.manifest.random_control, training)
        return Provenance.of(
            self._stage, resolved, observed, format="predictions", methods={label: method}
        )

    def _expected_dtype(self) -> str | None:
        """The precision that the studied model will run in, if it is known to run.

        Whether a decoder runs the model shows only when it does. If it did before, it will again.
        """
        earlier = earlier_provenance(Path(self._stage.output))
        if earlier is None or not precision_run_in(earlier):
            return None
        return self.predictor.subject.model.info.dtype


class _PredictionsOutput(TableOutput):
    """A table whose provenance learns the model's precision from the parts that ran the model."""

    later_columns = ("fold",)

    def write(self, part: int, result: PredictedPart) -> None:  # type: ignore[override]
        if result.dtype:
            self.provenance.settings["dtype"] = result.dtype
        super().write(part, result.rows)


def _has_leaky_shuffle(stage: Decode) -> bool:
    if not stage.shuffle:
        return False
    earlier = earlier_provenance(Path(stage.output))
    if earlier is None:
        return False
    store = Store(stage.store)
    examples = store.rows(["document", "group"], split=resolve_split(store, stage.split))
    return has_leaky_shuffle(earlier, stage.shuffle, examples)
