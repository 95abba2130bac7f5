"""What a decoder is, and what it may know of the study."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from psc_core.base.errors import PscError
from psc_core.contracts.batch import Batch
from psc_core.contracts.lessons import Lessons
from psc_core.model.carriers import following
from psc_core.model.loading import load_recorded_model
from psc_core.model.protocol import LanguageModel, ModelInfo
from psc_core.model.server import Server
from psc_core.model.spec import ModelSpec
from psc_core.registry.recipes import Trainable
from psc_core.store.folds import Folds
from psc_core.store.reader import Store
from psc_core.text.division import Division


@dataclass(frozen=True)
class Skip:
    """In place of a guess: why the decoder does not answer this example."""

    reason: str


def _nothing() -> Sequence[str]:
    return ()


@dataclass(frozen=True)
class Subject:
    """What a decoder's factory may know of the study."""

    info: ModelInfo
    sites: Sequence[str]
    """The sites that activations are available at."""
    spec: ModelSpec
    training_paragraphs: Callable[[], Sequence[str]] = _nothing
    """The references of the training split, and never of a held-out one."""
    held_out: float | None = None
    """The store's share of test groups."""
    division: Division = field(default_factory=Division)
    """The unit that is to be guessed. The carrier and the stopping rule of `model` follow it."""
    training_prompts: Callable[[], Collection[str]] = _nothing
    """The `trained_on` of a decoder that learns from `training_paragraphs`."""
    server: Server | None = None
    """The server that writes for `model`, which then has no weights here."""

    @classmethod
    def of(
        cls, store: Store, spec: ModelSpec | str | None, server: Server | None = None
    ) -> "Subject":
        def training_paragraphs() -> list[str]:
            return store.rows(["reference"], split="train")["reference"].to_pylist()

        spec = ModelSpec.of(spec, store.model.name).with_template(store.model.chat_template)
        return cls(
            store.model,
            store.sites,
            spec,
            training_paragraphs,
            store.held_out,
            store.division,
            store.training_prompts,
            server,
        )

    @cached_property
    def model(self) -> LanguageModel:
        """The studied model, opened when it is first asked for."""
        model = load_recorded_model(self.info, self.spec, "The store")
        if self.server:
            model = model.on_server(self.server)
        return following(model, self.division)


class Decoder(ABC):
    """Turns examples into guesses at the next unit."""

    reads: Collection[str] = ()
    """What it is handed: any of `activations`, `context` and `reference`."""
    sites: Sequence[str] | None = None
    """The sites to be handed, in this order. By default, all that the store has."""
    label: str | None = None
    """The name in the results, if not the registered one: `cheat-5` for `cheat`."""
    description: str | None = None
    """What it does, in words that can follow its name in a report: "copies the previous {noun}".
    By default the report quotes the help that it was registered with."""
    true_tokens: int | None = None
    """How many of the reference's tokens it is given, if it is a point on the curve of cheats."""
    provenance: Mapping[str, Any] | None = None
    """Whatever decides its guesses besides its options and the files they name, as JSON."""
    trained_on: Collection[str] = ()
    """The `prompt_key` of each prompt that it has learnt from, so that a leak can be counted."""
    folds: Folds | None = None
    """Set this if it has a version for each fold of a cross-validation, which `for_fold` gives."""

    @abstractmethod
    def decode(self, batch: Batch) -> Sequence[str | Skip]:
        """One guess for each example."""

    def for_fold(self, fold: int) -> "Decoder":
        """Return the version of this decoder that has learnt nothing from one of its `folds`."""
        raise PscError(f"{type(self).__name__} sets `folds`, so it needs a method `for_fold`.")

    def decode_folds(self, batch: Batch, folds: Sequence[int | None]) -> Sequence[str | Skip]:
        """One guess for each example, by the version for its fold. None stands for this decoder.

        Each version gets its own part of the batch. Override this where a whole batch is faster.
        """
        guesses: dict[int, str | Skip] = {}
        for fold in dict.fromkeys(folds):
            rows = [row for row, fold_of_row in enumerate(folds) if fold_of_row == fold]
            version = self if fold is None else self.for_fold(fold)
            guesses.update(zip(rows, version.decode(batch.take(rows)), strict=False))
        return [guesses[row] for row in sorted(guesses)]


class TrainedDecoder(Decoder, Trainable):
    """A decoder that `psc fit` trains. psc adds the option `checkpoint`, and checks its file."""

    adjustable: ClassVar[Collection[str]] = ()
    """The options that may differ when it decodes. The others stay as they were for `fit`."""

    @abstractmethod
    def fit(self, lessons: Lessons) -> Mapping[str, np.ndarray]:
        """Learn, and return the weights. Further keyword parameters are options of `psc fit`."""

    @abstractmethod
    def load(self, weights: Mapping[str, np.ndarray]) -> None:
        """Take what `fit` returned. It is called before `decode`."""

    def load_published(self, name: str) -> None:
        """Take weights that others have trained: a `checkpoint` that is no .safetensors file."""
        raise PscError(f"{name} is no .safetensors file. A checkpoint is what `psc fit` writes.")
