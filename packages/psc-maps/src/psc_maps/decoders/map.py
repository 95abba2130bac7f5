"""The AutoEncoder Map ParaScope, and the ceiling that its autoencoder sets."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from psc_core import Autoencoder, Batch, Decoder, PscError, Skip, Subject
from psc_core.internal import MULTILINGUAL_ENCODER, language_of
from psc_core.kit import Floats, digest, note
from psc_maps.autoencoders.loading import autoencoder_recipe
from psc_maps.features.sampling import subsample_evenly
from psc_maps.map.checkpoint import Map, read_map
from psc_maps.map.fold_maps import rows_by_fold
from psc_maps.map.roles import describe_map


def load_map_of(subject: Subject, checkpoint: Path) -> Map:
    """Open a map, and refuse it if it is not of the subject's model."""
    fitted = read_map(checkpoint)
    fitted.device = subject.spec.device
    header = fitted.header
    header.model.require_same(subject.info, f"The map {checkpoint}", "the store")
    if header.unit != subject.division.unit:
        note(
            f"Warning: the map was fitted on the unit {header.unit}, and here the unit is "
            f"{subject.division.unit}."
        )
    # A map that records its training prompts needs no such warning: its leaks are counted.
    holds_out_more = header.held_out is not None and (subject.held_out or 0) > header.held_out
    if holds_out_more and not fitted.trained_on:
        note(
            f"Warning: the map's store held out {header.held_out:.0%}, and this one holds out "
            "more. If they share documents, the map was fitted on some that are held out here."
        )
    return fitted


def prompts_learnt_by(fitted: Map, subject: Subject) -> Collection[str]:
    """Return a map's training prompts. One that records none is taken to be of this store."""
    return fitted.trained_on or subject.training_prompts()


def provenance_of(fitted: Map, autoencoder: Autoencoder | None) -> dict[str, Any]:
    """Return what decides a decoder's guesses beyond its options.

    A map on the hub has no file to hash, and an autoencoder may choose its own precision.
    """
    header = fitted.header
    return {
        "map": digest(header.settings, header.history),
        "autoencoder": autoencoder.provenance if autoencoder else None,
        "recipe": header.recipe,
    }


class _FoldAutoencoders:
    """A map's autoencoder, in a version for each fold if it learns from paragraphs."""

    def __init__(self, fitted: Map, options: Mapping[str, Any]) -> None:
        self._map = fitted
        self._options = options
        self.whole = fitted.autoencoder_with(options)
        self._by_fold: dict[int | None, Autoencoder] = {None: self.whole}

    def decode(
        self, vectors: Floats, batch: Batch, folds: Sequence[int | None]
    ) -> list[str | Skip]:
        if not self.whole.memory:  # Its versions would be alike, and one large batch is faster.
            return _decode_finite(self.whole, vectors, batch.seeds)
        guesses: dict[int, str | Skip] = {}
        for fold, rows in rows_by_fold(folds).items():
            seeds = [batch.seeds[row] for row in rows]
            texts = _decode_finite(self._of_fold(fold), vectors[rows], seeds)
            guesses.update(zip(rows, texts, strict=True))
        return [guesses[row] for row in range(len(batch))]

    def _of_fold(self, fold: int | None) -> Autoencoder:
        if fold is not None and fold not in self._by_fold:
            self._by_fold[fold] = self._map.for_fold(fold).autoencoder_with(self._options)
        return self._by_fold[fold]


class MapDecoder(Decoder):
    """Predicts the next unit's vector and decodes it. Other options go to the autoencoder."""

    def __init__(self, subject: Subject, checkpoint: Path, **options: Any) -> None:
        self.map = load_map_of(subject, checkpoint)
        header = self.map.header
        self._autoencoders = _FoldAutoencoders(self.map, options)
        self.autoencoder = self._autoencoders.whole
        if self.autoencoder.encoder not in (None, header.encoder):
            raise PscError(f"The map predicts vectors of {header.encoder}, not of another encoder.")
        reads = header.inputs.reads
        self.reads = ("activations", "context") if reads == "both" else (reads,)
        self.sites = header.sites
        self.trained_on = prompts_learnt_by(self.map, subject)
        self.folds = self.map.folds
        self.provenance = provenance_of(self.map, self.autoencoder)
        self.label = "map" if reads == "activations" else f"map-{reads}"
        self.description = describe_map(reads).description

    def decode(self, batch: Batch) -> list[str | Skip]:
        return self.decode_folds(batch, [None] * len(batch))

    def decode_folds(self, batch: Batch, folds: Sequence[int | None]) -> list[str | Skip]:
        activations = batch.activations if "activations" in self.reads else None
        context = self.map.encode_context(batch.contexts) if "context" in self.reads else None
        vectors = self.map.predict(activations, context, folds)
        return self._autoencoders.decode(vectors, batch, folds)


class AutoDecoded(Decoder):
    """Encodes the reference and decodes it again.

    It takes the autoencoder of a `checkpoint`, or a named one. Other options go to that.
    """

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
        self._subject = subject
        self._of_map = None
        if checkpoint:
            fitted = read_map(checkpoint)
            fitted.device = subject.spec.device
            self._of_map = _FoldAutoencoders(fitted, options)
            self._autoencoder = self._of_map.whole
            if self._autoencoder.memory:
                self.trained_on = prompts_learnt_by(fitted, subject)
                self.folds = fitted.folds
        else:
            language = language_of(subject.training_paragraphs())
            recipe = autoencoder_recipe(autoencoder, options, language)
            self._autoencoder = recipe.build_on(subject.spec.device)
            if self._autoencoder.memory:
                self.trained_on = subject.training_prompts()
        self.provenance = {
            "autoencoder": self._autoencoder.provenance,
            "encoder": self._autoencoder.encoder_revision,
        }
        if not checkpoint and self._autoencoder.encoder == MULTILINGUAL_ENCODER:
            self.provenance |= {"encoder_name": MULTILINGUAL_ENCODER}

    @cached_property
    def autoencoder(self) -> Autoencoder:
        """The autoencoder, fitted on the training paragraphs if it needs them and has none."""
        autoencoder = self._autoencoder
        if autoencoder.memory and not self._of_map:
            paragraphs = self._subject.training_paragraphs()
            if not paragraphs:
                raise PscError("This autoencoder needs training paragraphs: add -O checkpoint=MAP.")
            indices = subsample_evenly(np.arange(len(paragraphs)), autoencoder.memory)
            texts = [paragraphs[index] for index in indices]
            autoencoder.restore(autoencoder.fit(texts, autoencoder.encode(texts)))
        return autoencoder

    def decode(self, batch: Batch) -> list[str | Skip]:
        return self.decode_folds(batch, [None] * len(batch))

    def decode_folds(self, batch: Batch, folds: Sequence[int | None]) -> list[str | Skip]:
        texts = [reference.text for reference in batch.references]
        vectors = self.autoencoder.encode(texts)
        truncated = sum(self.autoencoder.truncated(texts))
        if truncated:
            note(f"The encoder reads only the start of {truncated:,} long references.")
        if self._of_map:
            return self._of_map.decode(vectors, batch, folds)
        return _decode_finite(self.autoencoder, vectors, batch.seeds)


def _decode_finite(
    autoencoder: Autoencoder, vectors: Floats, seeds: Sequence[int]
) -> list[str | Skip]:
    """Decode the vectors that are finite, and skip the others.

    One NaN row would fail a whole batch in SONAR, and decode to nonsense elsewhere.
    """
    finite_rows = np.flatnonzero(np.isfinite(vectors).all(axis=1)).tolist()
    guesses: list[str | Skip] = [Skip("the vector holds NaN or infinity")] * len(vectors)
    if finite_rows:
        texts = autoencoder.decode(vectors[finite_rows], [seeds[row] for row in finite_rows])
        for row, text in zip(finite_rows, texts, strict=True):
            guesses[row] = text
    return guesses
