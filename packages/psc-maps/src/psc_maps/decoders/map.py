"""The AutoEncoder Map ParaScope, and the ceiling that its autoencoder sets."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from psc_core import Autoencoder, Batch, Decoder, PscError, Skip, Subject
from psc_core.kit import MULTILINGUAL_ENCODER, Floats, digest, language_of, note
from psc_maps.autoencoders import autoencoder_recipe, remembered
from psc_maps.map.checkpoint import Map, load_map
from psc_maps.map.roles import describe_map


def load_map_of(subject: Subject, checkpoint: Path) -> Map:
    """A map that may be used on this subject's activations."""
    fitted = load_map(checkpoint)
    header, fitted.device = fitted.header, subject.spec.device
    header.model.require_same(subject.info, f"The map {checkpoint}", "the store")
    if header.unit != subject.division.unit:
        note(
            f"Warning: the map was fitted on the unit {header.unit}, and here the unit is "
            f"{subject.division.unit}."
        )
    if (
        not fitted.trained_on
        and header.held_out is not None
        and (subject.held_out or 0) > header.held_out
    ):
        note(
            f"Warning: the map's store held out {header.held_out:.0%}, and this one holds out "
            "more. If they share documents, the map was fitted on some that are held out here."
        )
    return fitted


def provenance_of(fitted: Map, writer: Autoencoder | None) -> dict[str, Any]:
    """A map on the hub has no file to hash, and an autoencoder may choose its own precision."""
    header = fitted.header
    own = {
        "map": digest(header.settings, header.history),
        "autoencoder": writer and writer.provenance,
    }
    return own | {"recipe": header.recipe}


class MapDecoder(Decoder):
    """Other options go to the map's autoencoder."""

    def __init__(self, subject: Subject, checkpoint: Path, **options: Any) -> None:
        self.map = load_map_of(subject, checkpoint)
        header = self.map.header
        self.autoencoder = self.map.autoencoder_with(options)
        if self.autoencoder.encoder not in (None, header.encoder):
            raise PscError(f"The map predicts vectors of {header.encoder}, not of another encoder.")
        reads = header.inputs.reads
        self.reads = ("activations", "context") if reads == "both" else (reads,)
        self.sites, self.trained_on = header.sites, self.map.trained_on
        self.provenance = provenance_of(self.map, self.autoencoder)
        self.label = "map" if reads == "activations" else f"map-{reads}"
        self.description = describe_map(reads).description

    def decode(self, batch: Batch) -> list[str | Skip]:
        activations = batch.activations if "activations" in self.reads else None
        context = self.map.encode_context(batch.contexts) if "context" in self.reads else None
        return _write(self.autoencoder, self.map.predict(activations, context), batch)


class AutoDecoded(Decoder):
    """Takes the autoencoder of a `checkpoint`, or a named one. Other options go to it."""

    reads = ("reference",)
    description = "puts the true {noun} through a map's autoencoder: the best a map could do"

    def __init__(
        self,
        subject: Subject,
        checkpoint: Path | None = None,
        autoencoder: str | None = None,
        **options: Any,
    ) -> None:
        if checkpoint and autoencoder:
            raise PscError("Give auto-decoded a checkpoint or an autoencoder, not both.")
        self._subject, self._fitted = subject, checkpoint is not None
        if checkpoint:
            self._autoencoder = load_map(checkpoint).autoencoder_with(options)
        else:
            language = language_of(subject.training_paragraphs())
            self._autoencoder = autoencoder_recipe(autoencoder, options, language).build()
        codec = self._autoencoder
        getattr(codec, "use_device", str)(subject.spec.device)
        self.provenance = {"autoencoder": codec.provenance, "encoder": codec.encoder_revision}
        if not checkpoint and codec.encoder == MULTILINGUAL_ENCODER:
            self.provenance |= {"encoder_name": codec.encoder}

    @cached_property
    def autoencoder(self) -> Autoencoder:
        codec = self._autoencoder
        if codec.memory and not self._fitted:
            paragraphs = self._subject.training_paragraphs()
            if not paragraphs:
                raise PscError("This autoencoder needs training paragraphs: add -O checkpoint=MAP.")
            texts = [
                paragraphs[row] for row in remembered(np.arange(len(paragraphs)), codec.memory)
            ]
            codec.restore(codec.fit(texts, codec.encode(texts)))
        return codec

    def decode(self, batch: Batch) -> list[str | Skip]:
        vectors = self.autoencoder.encode(texts := [one.text for one in batch.references])
        if cut := sum(self.autoencoder.truncated(texts)):
            note(f"The encoder reads only the start of {cut:,} long references.")
        return _write(self.autoencoder, vectors, batch)


def _write(autoencoder: Autoencoder, vectors: Floats, batch: Batch) -> list[str | Skip]:
    """One NaN row would fail a whole batch in SONAR, and decode to nonsense elsewhere."""
    finite = [bool(np.isfinite(vector).all()) for vector in vectors]
    seeds = [seed for seed, fine in zip(batch.seeds, finite, strict=True) if fine]
    texts = iter(autoencoder.decode(vectors[finite], seeds) if seeds else ())
    return [next(texts) if fine else Skip("the vector holds NaN or infinity") for fine in finite]
