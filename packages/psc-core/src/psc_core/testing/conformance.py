"""The test that a decoder's author runs: does it keep psc's contract?"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from psc_core.base.errors import PscError
from psc_core.contracts.batch import Sites
from psc_core.contracts.decoder import Decoder, Skip, Subject
from psc_core.contracts.lessons import Lessons, Split
from psc_core.corpus.document import Document
from psc_core.decoding.guesses import build_decoder, build_untrained, decoder_recipe, guess
from psc_core.decoding.training import divide_options, learn
from psc_core.io.provenance import Provenance
from psc_core.model.request import Floats
from psc_core.model.sites import all_sites
from psc_core.model.spec import ModelSpec
from psc_core.registry.recipes import Recipe, is_trained
from psc_core.store.checkpoints import Arrays, Progress
from psc_core.store.example import Example, examples_of
from psc_core.store.reader import Store
from psc_core.testing.toy_model import ToyModel

_STORED_EXAMPLES = 4
_TOY_RESPONSE = (
    "tide gull rope.\n\nsalt mast wind fog oar gull rope salt tide mast.\n\nfog.\n\noar wind."
)


def check_decoder(
    name: str, options: Mapping[str, Any] | None = None, *, store: str | Path | None = None
) -> Sequence[str | Skip]:
    """Raise `PscError` unless a registered decoder keeps the contract. Returns its guesses.

    It must read only what it declares, answer every example, and give a guess that depends on the
    example and its seed alone. It is tried on a toy model, or on a `store` and its real one.

    A `TrainedDecoder` with no `checkpoint` is first trained on those few examples. It must learn
    the same a second time, and again when it is interrupted and resumed.
    """
    trial = _trial_on_store(Store(store)) if store else _trial_on_toy_model()
    if "checkpoint" not in (options or {}) and is_trained("decoder", name):
        build = _check_training(name, options, trial)
    else:
        build = partial(build_decoder, decoder_recipe(name, options), trial.subject)

    decoder = build()
    indices = range(len(trial.examples))
    guesses = trial.decode(decoder, indices)
    if trial.decode(build(), indices) != guesses:
        raise PscError(f"{name} gives other guesses a second time. Draw only from `batch.seeds`.")
    singly_backwards = [trial.decode(decoder, [index])[0] for index in reversed(indices)]
    if singly_backwards != guesses[::-1]:
        raise PscError(
            f"A guess of {name} depends on the other examples in its batch, or on earlier batches. "
            "It would change with --limit, --shard and a resume."
        )
    return guesses


@dataclass(frozen=True)
class _Trial:
    """The few examples that a decoder is tried on."""

    subject: Subject
    examples: list[Example]
    activations: Floats
    """`[examples, sites, d_model]`, at all the subject's sites."""

    def read_activations(self, examples: Sequence[Example], sites: Sites) -> Floats:
        rows = [self.examples.index(example) for example in examples]
        columns = [self.subject.sites.index(site) for site in sites or self.subject.sites]
        return self.activations[rows][:, columns]

    def decode(self, decoder: Decoder, indices: Sequence[int]) -> list[str | Skip]:
        """The decoder's guesses for some of the examples. An example's index is its seed."""
        examples = [self.examples[index] for index in indices]
        return guess(decoder, examples, indices, partial(self.read_activations, examples))


class _ToySubject(Subject):
    model: Any = ToyModel()


def _trial_on_toy_model() -> _Trial:
    model = ToyModel()
    document = Document(id="toy", prompt=" tide salt", completion=_TOY_RESPONSE)
    tokenized = model.tokenize_document(document)
    examples = list(examples_of(document, tokenized, "test"))
    sites = all_sites(model.info.layers)
    paragraphs = partial(_TOY_RESPONSE.split, "\n\n")
    subject = _ToySubject(model.info, sites, ModelSpec(name="toy"), paragraphs)
    activations = model.streams([tokenized.tokens], [[example.position for example in examples]])
    return _Trial(subject, examples, activations)


def _trial_on_store(store: Store) -> _Trial:
    every_example = (example for shard in store.shards for example in store.examples(shard))
    examples = list(islice(every_example, _STORED_EXAMPLES))
    # In a lower precision, rounding alone makes a guess depend on its batch.
    spec = ModelSpec(name=store.model.name, dtype="float32")
    return _Trial(Subject.of(store, spec), examples, store.activations_of(examples))


class _Interruption(BaseException):
    """Stands in for a kill, which a decoder's `except Exception` does not catch either."""


class _InterruptingProgress(Progress):
    """Stops a fit as soon as it has saved its state."""

    def save(self, tensors: Arrays) -> None:
        super().save(tensors)
        raise _Interruption


def _check_training(
    name: str, options: Mapping[str, Any] | None, trial: _Trial
) -> Callable[[], Decoder]:
    """Check that a decoder's `fit` can be repeated. Returns a function that builds it, trained."""
    divided = divide_options(name, options)
    recipe = Recipe.of("decoder", name, divided.of_decoder)
    header = Provenance(format="check", settings={})

    def fit(resume_file: Path, progress_class: type[Progress] = Progress) -> Arrays:
        decoder = build_untrained(recipe, trial.subject)
        train = Split(trial.examples, trial.read_activations, decoder.reads, decoder.sites)
        validation = Split(trial.examples, trial.read_activations, decoder.reads, decoder.sites)
        progress = progress_class(resume_file, header, "check")
        return learn(decoder, Lessons(train, validation, 0, progress), divided.of_fit.options)

    with TemporaryDirectory() as folder:
        weights = fit(Path(folder, "first"))
        if not _are_close(weights, fit(Path(folder, "second"))):
            raise PscError(f"{name} learns other weights a second time. Draw from `lessons.seed`.")
        with suppress(_Interruption):
            fit(Path(folder, "resumed"), _InterruptingProgress)
        if not _are_close(weights, fit(Path(folder, "resumed"))):
            raise PscError(f"{name} learns other weights if it resumes from `lessons.progress`.")

    def build_trained() -> Decoder:
        decoder = build_untrained(recipe, trial.subject)
        decoder.load({key: array.copy() for key, array in weights.items()})
        return decoder

    return build_trained


def _are_close(weights: Arrays, others: Arrays) -> bool:
    if weights.keys() != others.keys():
        return False
    return all(np.allclose(weights[key], others[key], rtol=1e-3, atol=1e-5) for key in weights)
