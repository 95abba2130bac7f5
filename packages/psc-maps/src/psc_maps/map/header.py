"""What a map's file records about the map."""

from typing import Any

from psc_core.internal import CheckpointHeader, History
from psc_maps.old_formats import upgrade_map_header
from psc_maps.settings import Inputs, Training


class MapHeader(CheckpointHeader):
    """What a map records beyond any checkpoint. Its `history` is by penalty or by epoch."""

    noun = "map"
    command = "psc map fit"

    format: str = "map"
    inputs: Inputs
    training: Training
    folds: int
    """How many fold maps the file holds beside the map on everything. 1 is the single split."""
    autoencoder: str
    autoencoder_options: dict[str, Any]
    encoder: str
    encoder_revision: str | None
    context_vectors: int
    """How many vectors stand for the context, if the map reads that."""
    data: dict[str, int | str]
    """The store, how many examples the map has learnt from (`train`), how many the store has for
    validation and test, and how many references the encoder cut short."""
    held_out: float | None
    """The store's share of test groups."""
    train_loss: float
    validation_loss: float
    """Mean squared error on normalised targets, whatever the loss. Guessing the mean gives 1.
    With folds, each validation example is predicted by its fold's map."""
    validation_retrieval: float
    """How often the nearest of `retrieval_candidates` validation references is the right one."""
    retrieval_candidates: int
    soft_prompt_history: History
    """The soft prompt's cross-entropy per token, by epoch."""

    @classmethod
    def upgrade(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return upgrade_map_header(fields)

    @property
    def recipe(self) -> dict[str, Any]:
        """How the map was fitted. A map and its control must agree in this."""
        recipe = {
            **vars(self.training),
            "reads": self.inputs.reads,
            "encoder": self.encoder,
            "context_vectors": self.context_vectors,
        }
        # A single split stays unsaid, as in the predictions of earlier releases.
        if self.folds > 1:
            recipe["folds"] = self.folds
        return recipe
