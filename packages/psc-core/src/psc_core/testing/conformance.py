"""The test that a decoder's author runs: does it keep psc's contract?"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from psc_core.base.errors import PscError
from psc_core.contracts.decoder import Decoder, Skip, Subject
from psc_core.corpus.document import Document
from psc_core.decoding.guesses import build_decoder, build_untrained, decoder_recipe, guess
from psc_core.decoding.lessons import Lessons, Split
from psc_core.decoding.training import divide_options, learn
from psc_core.io.provenance import Provenance
from psc_core.io.table_reader import Row
from psc_core.model.protocol import Floats
from psc_core.model.sites import all_sites
from psc_core.model.spec import ModelSpec
from psc_core.registry.recipes import Recipe, is_trained
from psc_core.store.checkpoints import Arrays, Progress
from psc_core.store.reader import Store
from psc_core.store.writer import example_rows
from psc_core.testing.toy_model import ToyModel

_EXAMPLES = 4
_TEXT = "tide gull rope.\n\nsalt mast wind fog oar gull rope salt tide mast.\n\nfog.\n\noar wind."


def check_decoder(
    name: str, options: Mapping[str, Any] | None = None, *, store: str | Path | None = None
) -> Sequence[str | Skip]:
    """Raise `PscError` unless a registered decoder keeps the contract. Returns its guesses.

    It must read only what it declares, answer every example, and give a guess that depends on the
    example and its seed alone. It is tried on a toy model, or on a `store` and its real one.

    A `TrainedDecoder` with no `checkpoint` is first trained on those few examples. It must learn
    the same a second time, and again when it is interrupted and resumed.
    """
    subject, rows, streams = _stored(Store(store)) if store else _made_up()

    def read(chosen: Sequence[Row], sites: Sequence[str] | None) -> Floats:
        held = list(subject.sites)
        return streams[list(map(rows.index, chosen))][:, [held.index(one) for one in sites or held]]

    if "checkpoint" not in (options or {}) and is_trained("decoder", name):
        build = _check_fit(name, options, subject, partial(Split, rows, read))
    else:
        build = partial(build_decoder, decoder_recipe(name, options), subject)

    def ask(decoder: Decoder, chosen: Sequence[int]) -> list[str | Skip]:
        some = [rows[row] for row in chosen]
        return list(guess(decoder, some, chosen, partial(read, some)))

    decoder, everything = build(), range(len(rows))
    guesses = ask(decoder, everything)
    if ask(build(), everything) != guesses:
        raise PscError(f"{name} gives other guesses a second time. Draw only from `batch.seeds`.")
    if [ask(decoder, [row])[0] for row in reversed(everything)] != guesses[::-1]:
        raise PscError(
            f"A guess of {name} depends on the other examples in its batch, or on earlier batches. "
            "It would change with --limit, --shard and a resume."
        )
    return guesses


class _Interruption(BaseException):
    pass


class _Interrupted(Progress):
    def save(self, tensors: Arrays) -> None:
        super().save(tensors)
        raise _Interruption


def _check_fit(
    name: str, options: Mapping[str, Any] | None, subject: Subject, split: Callable[..., Split]
) -> Callable[[], Decoder]:
    """Returns what builds the trained decoder."""
    own, training = divide_options(name, options)
    build = partial(build_untrained, Recipe.of("decoder", name, own), subject)
    header = Provenance(format="check", settings={})

    def fit(path: Path, kind: type[Progress] = Progress) -> Arrays:
        decoder = build()
        train, validation = (split(decoder.reads, decoder.sites) for _ in range(2))
        lessons = Lessons(train, validation, 0, kind(path, header, "check"))
        return learn(decoder, lessons, training.options)

    def same(other: Arrays) -> bool:
        alike = (np.allclose(one, other[key], 1e-3, 1e-5) for key, one in weights.items())
        return other.keys() == weights.keys() and all(alike)

    with TemporaryDirectory() as folder:
        weights = fit(Path(folder, "first"))
        if not same(fit(Path(folder, "second"))):
            raise PscError(f"{name} learns other weights a second time. Draw from `lessons.seed`.")
        with suppress(_Interruption):
            fit(Path(folder, "third"), _Interrupted)
        if not same(fit(Path(folder, "third"))):
            raise PscError(f"{name} learns other weights if it resumes from `lessons.progress`.")

    def trained() -> Decoder:
        decoder = build()
        decoder.load({key: one.copy() for key, one in weights.items()})
        return decoder

    return trained


class _ToySubject(Subject):
    model: Any = ToyModel()


def _made_up() -> tuple[Subject, list[Row], Floats]:
    model, document = ToyModel(), Document(id="toy", prompt=" tide salt", completion=_TEXT)
    rows = list(example_rows(document, model.tokenize_document(document), "test"))
    sites = all_sites(model.info.layers)
    subject = _ToySubject(model.info, sites, ModelSpec(name="toy"), lambda: _TEXT.split("\n\n"))
    return subject, rows, model.streams([rows[0]["tokens"]], [[row["position"] for row in rows]])


def _stored(store: Store) -> tuple[Subject, list[Row], Floats]:
    rows = list(islice((row for shard in store.shards for row in store.examples(shard)), _EXAMPLES))
    # In a lower precision, rounding alone makes a guess depend on its batch.
    spec = ModelSpec(name=store.model.name, dtype="float32")
    streams = store.read([row["shard"] for row in rows], [row["row"] for row in rows])
    return Subject.of(store, spec), rows, streams
