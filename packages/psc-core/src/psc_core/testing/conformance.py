"""The test that a decoder's author runs: does it keep psc's contract?"""

from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from psc_core.contracts.decoder import Decoder, Skip, Subject
from psc_core.contracts.document import Document
from psc_core.contracts.errors import PscError
from psc_core.contracts.model import Floats
from psc_core.contracts.model_spec import ModelSpec
from psc_core.contracts.sites import all_sites
from psc_core.decoding.guesses import build_decoder, guess
from psc_core.formats.store import Store
from psc_core.formats.store_writer import example_rows
from psc_core.formats.table_reader import Row
from psc_core.registry.recipes import Recipe
from psc_core.testing.toy_model import ToyModel

_EXAMPLES = 4
_TEXT = "tide gull rope.\n\nsalt mast wind fog oar gull rope salt tide mast.\n\nfog.\n\noar wind."


def check_decoder(
    name: str, options: Mapping[str, Any] | None = None, *, store: str | Path | None = None
) -> Sequence[str | Skip]:
    """Raise `PscError` unless a registered decoder keeps the contract. Returns its guesses.

    It must read only what it declares, answer every example, and give a guess that depends on the
    example and its seed alone. It is tried on a toy model, or on a `store` and its real one.
    """
    subject, rows, streams = _stored(Store(store)) if store else _made_up()
    recipe = Recipe.of("decoder", name, options)

    def ask(decoder: Decoder, chosen: Sequence[int]) -> list[str | Skip]:
        def activations(sites: Sequence[str] | None) -> Floats:
            held = list(subject.sites)
            return streams[list(chosen)][:, [held.index(site) for site in sites or held]]

        return list(guess(decoder, [rows[row] for row in chosen], chosen, activations))

    decoder, everything = build_decoder(recipe, subject), range(len(rows))
    guesses = ask(decoder, everything)
    if ask(build_decoder(recipe, subject), everything) != guesses:
        raise PscError(f"{name} gives other guesses a second time. Draw only from `batch.seeds`.")
    if [ask(decoder, [row])[0] for row in reversed(everything)] != guesses[::-1]:
        raise PscError(
            f"A guess of {name} depends on the other examples in its batch, or on earlier batches. "
            "It would change with --limit, --shard and a resume."
        )
    return guesses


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
