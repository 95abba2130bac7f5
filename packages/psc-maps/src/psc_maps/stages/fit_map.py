"""The plan and the Python function of `psc map fit`."""

from collections.abc import Mapping
from pathlib import Path

from psc_core import internal, kit
from psc_maps.autoencoders.loading import load_autoencoder
from psc_maps.fit.pipeline import map_status, write_map
from psc_maps.map.checkpoint import Map
from psc_maps.map.header import MapHeader
from psc_maps.settings import FitMap, Inputs, Training

_EMBEDDING_WIDTH = 1024
"""SONAR's width, the largest of the built-in autoencoders."""
_CONTEXT_VECTORS = 4
_BYTES_PER_WEIGHT = 4


class FitMapPlan(kit.Plan[FitMap, Map]):
    """The plan of `psc map fit`, which writes a map and the table of its held-out losses."""

    title = "Fit {count} map{s}"
    aliases = ("fit", "maps")
    needs_free_memory = True
    is_reproducible = False

    def outputs(self) -> list[Path]:
        settings = self.settings
        return [
            Path(settings.output),
            settings.losses_file,
            settings.resume_file,
            settings.soft_prompt_resume_file,
        ]

    def result_tables(self) -> list[Path]:
        return [self.settings.losses_file]

    def check(self) -> None:
        super().check()
        if self.settings.autoencoder:
            load_autoencoder(self.settings.autoencoder, **(self.settings.options or {}))

    def run(self) -> Map:
        return write_map(self.settings)

    def show(self, result: Map) -> None:
        print_losses({Path(self.settings.output): result.header})

    def work_left(self) -> str:
        return map_status(self.settings)

    def damage(self) -> str:
        checkpoint = Path(self.settings.output)
        if checkpoint.is_file() and internal.is_damaged_tensors(checkpoint):
            return f"{checkpoint} is cut short or damaged"
        return ""

    def estimate_bytes(self, size: internal.StudySize) -> int:
        inputs = self.settings.inputs or Inputs()
        training = self.settings.training or Training()
        if inputs.reads == "context":
            input_width = _CONTEXT_VECTORS * _EMBEDDING_WIDTH
        else:  # By default a map reads both parts of the last three sevenths of the layers.
            input_width = size.layers * 6 // 7 * size.d_model
        if training.kind == "mlp":
            weights = (input_width + training.hidden + _EMBEDDING_WIDTH) * training.hidden
        else:
            weights = input_width * _EMBEDDING_WIDTH
        if self.settings.is_cross_validated:  # A fold's weights take half the bytes.
            weights += weights * (self.settings.folds or internal.FOLDS) // 2
        cached_embeddings = size.examples * _EMBEDDING_WIDTH
        return _BYTES_PER_WEIGHT * (weights + cached_embeddings)


def print_losses(headers: Mapping[Path, MapHeader]) -> None:
    """Print a row for each fitted map, with its losses."""
    rows = [
        [
            path.stem,
            header.training.kind,
            header.folds,
            header.train_loss,
            header.validation_loss,
            header.validation_retrieval,
            header.retrieval_candidates,
        ]
        for path, header in headers.items()
    ]
    columns = ["map", "kind", "folds", "train loss", "validation loss", "retrieval", "among"]
    kit.print_table(columns, rows)
    if all(header.validation_loss >= 1 for header in headers.values()):
        kit.note("A loss of 1 is about what guessing the mean gives. More documents would help.")


fit_map = kit.as_function(FitMap, "fit_map", FitMapPlan)
