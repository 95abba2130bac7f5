"""Fits every reader in the same way: alone, as the text, and as the text with a model's stream."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from threadpoolctl import threadpool_limits

from psc_core import PscError, Reader, Store, internal, kit
from psc_maps.readers.blocks import Block, block_of
from psc_maps.readers.examples import StoreExamples
from psc_maps.readers.folds import Candidate, FoldFitter, LinearProbe, OutOfFold, Trial
from psc_maps.readers.leave_out import MAX_TUNING_EXAMPLES
from psc_maps.readers.problem import Problem
from psc_maps.readers.roles import DERIVED_READERS, Signal, describe_readers
from psc_maps.readers.search import Mixture
from psc_maps.readers.tokens import Tokens

_SOURCES = {"activations", "context"}


@dataclass(frozen=True)
class FittedReader(OutOfFold):
    reads: str
    """What the reader was given, as the column `reads` has it."""
    method: internal.Method


@dataclass(frozen=True)
class Fits:
    readers: dict[str, FittedReader]
    trials: list[Trial]
    """All that was tried in the fit on everything."""
    probe: LinearProbe | None
    """The reader `activations`, fitted on everything."""


def require_valid(readers: Mapping[str, Reader]) -> None:
    for name, reader in readers.items():
        if name in DERIVED_READERS or not reader.reads or not set(reader.reads) <= _SOURCES:
            raise PscError(
                f"The reader {name!r} must read activations, context or both, and cannot be "
                f"called any of {', '.join(DERIVED_READERS)}."
            )


def fit_readers(
    store: Store,
    opponents: internal.Opponents,
    problem: Problem,
    readers: Mapping[str, Reader],
    *,
    signals: Sequence[Signal] = (),
    layers: str | None = None,
    device: str = "cpu",
    alone: bool = True,
    family: str = "forecast",
) -> Fits:
    """Return the out-of-fold scores of `activations`, of `text`, and of the text with each model.

    With `alone`, each other reader and the peer are also fitted by themselves, and every reader is
    fitted once more on all the examples, which gives the `trials` and the `probe`. Each of the
    `signals` is fitted by itself, and with the text.
    """
    require_valid(readers)
    features = _Features(store, opponents, problem, readers, layers, device)
    fitter = FoldFitter(problem, with_everything=alone)
    # numpy and scipy each have a pool of threads, and on small matrices the two slow each other.
    threads = 1 if len(problem.indices) <= MAX_TUNING_EXAMPLES else None
    with threadpool_limits(threads, "blas"):
        scored, probe = _fit_in_turn(fitter, features, readers, opponents, signals, alone)

    described = describe_readers(readers, opponents, signals, family)
    fitted = {
        name: FittedReader(result.scores, result.choices, result.monitors, *described[name])
        for name, result in scored.items()
    }
    return Fits(fitted, fitter.trials, probe)


def _fit_in_turn(
    fitter: FoldFitter,
    features: "_Features",
    readers: Mapping[str, Reader],
    opponents: internal.Opponents,
    signals: Sequence[Signal],
    alone: bool,
) -> tuple[dict[str, OutOfFold], LinearProbe | None]:
    """Fit the readers by themselves, then the text, and then the text with each model."""
    blanks = [training.blank for training in fitter.training_sets]
    scored: dict[str, OutOfFold] = {}

    def fit(name: str, bases: Sequence[Mixture], candidates: Iterable[Candidate]) -> Mixture | None:
        """Score a reader's folds, and return its mixture for everything."""
        mixtures = fitter.extend(name, bases, candidates)
        scored[name] = fitter.score(mixtures)
        return next(mixtures, None)

    mixture = fit("activations", blanks, features.layers("activations"))
    probe = fitter.probe(mixture) if mixture else None
    del mixture  # It holds a layer's activations.

    text_candidates = features.of_text()
    if alone:
        for name in readers:
            if name != "activations":
                fit(name, blanks, text_candidates.get(name) or features.of_reader(name))
        if "peer" in opponents.by_role:
            fit("against", blanks, features.layers("against", opponents.by_role["peer"]))

    texts = [training.copying() for training in fitter.training_sets]
    with kit.progress("fitting text", len(text_candidates)) as bar:
        for name, candidates in text_candidates.items():
            texts = list(fitter.extend(name, texts, candidates, record=False))
            bar.advance(1)
    texts = [text.rebalanced() for text in texts]
    fitter.record("text", texts)
    scored["text"] = fitter.score(iter(texts))

    fit("both", texts, features.layers("both"))
    for role, opponent in opponents.by_role.items():
        fit(f"text+{role}", texts, features.layers(f"text+{role}", opponent))
    for signal in signals:
        fit(signal.role, blanks, features.of_signal(signal))
        fit(f"text+{signal.role}", texts, features.of_signal(signal))
    return scored, probe


class _Features:
    """Hands each reader the examples that it may see, and turns what it gives into blocks."""

    def __init__(
        self,
        store: Store,
        opponents: internal.Opponents,
        problem: Problem,
        readers: Mapping[str, Reader],
        layers: str | None,
        device: str,
    ) -> None:
        self._problem = problem
        self._readers = readers
        self._device = device
        self._examples = StoreExamples(
            store, opponents.visible, problem.indices, problem.learnable, layers, device
        )

    def of_text(self) -> dict[str, list[Candidate]]:
        """Return the candidates of each part of the reader `text`, in the order that they join."""
        names = [name for name, reader in self._readers.items() if set(reader.reads) == {"context"}]
        candidates = {name: list(self.of_reader(name)) for name in names}
        # No reader can have this name, so it takes no plugin's place.
        candidates["text"] = list(self._candidates("tokens", Tokens()))
        return candidates

    def of_reader(self, name: str) -> Iterator[Candidate]:
        return self._candidates(name, self._readers[name])

    def of_signal(self, signal: Signal) -> list[Candidate]:
        block = block_of(signal.role, "", signal.features, self._problem.learnable)
        return [partial(_as_it_is, block)]

    def _candidates(self, name: str, reader: Reader) -> Iterator[Candidate]:
        for block in self._blocks(name, reader, self._examples):
            yield partial(_as_it_is, block)

    def layers(self, name: str, opponent: internal.Opponent | None = None) -> Iterator[Candidate]:
        """Yield a candidate for each layer of the studied model, or of an opponent."""
        examples = self._examples
        if opponent:
            indices = opponent.indices[self._problem.indices]
            examples = StoreExamples(
                opponent.store, opponent.store, indices, examples.training, None, self._device
            )
        with kit.progress(f"fitting {name}", len(examples.sites)) as bar:
            for site in examples.sites:
                yield partial(self._layer, name, examples.at(site))
                bar.advance(1)

    def _layer(self, name: str, examples: StoreExamples) -> Block:
        [block] = self._blocks(name, self._readers["activations"], examples)
        return block

    def _blocks(self, name: str, reader: Reader, examples: StoreExamples) -> Iterator[Block]:
        for variant, matrix in reader.features(examples.limited_to(reader.reads)):
            yield block_of(name, variant, matrix, examples.training)


def _as_it_is(block: Block) -> Block:
    return block
