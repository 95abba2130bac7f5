"""`psc contest`: from a store and its opponents to the table of all readers' results."""

from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from psc_core import ModelSpec, PscError, Store, internal, kit
from psc_maps.autoencoders.loading import encoder_identity, encoder_recipe
from psc_maps.contests.examples import ContestExamples, choose_examples, why_too_few
from psc_maps.contests.settings import Contest
from psc_maps.contests.shuffle import NO_DONOR, choose_donors
from psc_maps.contests.table import ContestTable, Entry, name_in_table
from psc_maps.features.context import CONTEXT_VECTORS
from psc_maps.features.embeddings import Embeddings
from psc_maps.features.locations import shards_and_rows
from psc_maps.outcomes.label_names import require_label
from psc_maps.readers.choice import reader_recipes
from psc_maps.readers.fitting import fit_readers
from psc_maps.readers.problem import Problem, withheld_questions

_FAMILY = "contest"


@dataclass(frozen=True)
class _Job:
    """The settings of one contest, with what they resolve to."""

    settings: Contest
    store: Store
    readers: list[kit.Recipe]
    encoder: str
    within: str | None
    """The label of `--within`, as the store names it."""
    provenance: kit.Provenance

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec.of(self.settings.model)


def write_contest(settings: Contest) -> Path:
    """Hold the contest, unless its table is there already, and return the table's path."""
    job = _resolve(settings)
    output = Path(settings.output)
    with internal.lock(output):
        if _work_left(job):
            _hold_contest(job)
    return output


def contest_status(settings: Contest) -> str:
    """Return what is left to do for this contest, or nothing if it is current."""
    return _work_left(_resolve(settings))


def _work_left(job: _Job) -> str:
    output = Path(job.settings.output)
    earlier = internal.earlier_provenance(output)
    if earlier is None:
        return f"{output} is cut short or damaged" if output.exists() else "it has not been run"
    if not earlier.settings.get("contest"):
        raise PscError(f"{output} exists and is not a contest's table. Choose another name.")
    earlier.require_same(job.provenance, output)
    if internal.has_new_opponent(job.store, job.settings.peer, job.settings.hide, earlier):
        return "an opponent that it lacks can be had"
    return ""


def _resolve(settings: Contest) -> _Job:
    store = Store(settings.store)
    if store.is_of_probe:
        raise PscError(f"{store.path} is a probe's. A contest needs a store of `psc capture`.")
    within = require_label(settings.within, store.labels.names) if settings.within else None
    options = {"context.encoder": settings.encoder} if settings.encoder else None
    readers = reader_recipes(options=options, language=internal.language_of_store(store))
    [encoder] = [reader.options["encoder"] for reader in readers if reader.name == "context"]
    resolved = {
        "contest": True,
        "store": store.origin,
        "examples": store.id,
        "model": {"name": store.model.name, "revision": store.model.revision},
        "unit": store.division.unit,
        "within": name_in_table(within, store) if within else None,
        "encoder": encoder,
        "encoder_revision": kit.revision_of(encoder),
        "opponents": internal.describe_opponents(store, settings.peer, settings.hide),
    }
    known_afterwards = {"withheld": None, "missing_opponents": None}
    provenance = kit.Provenance.of(settings, resolved, known_afterwards, format="losses")
    return _Job(settings, store, readers, encoder, within, provenance)


def _hold_contest(job: _Job) -> None:
    settings, store = job.settings, job.store
    opponents = internal.open_opponents(store, settings.peer, settings.hide, job.spec)
    examples = choose_examples(store, opponents, settings)
    withheld = withheld_questions(opponents)
    too_few = why_too_few(examples, settings.folds)
    flaw = too_few or internal.find_leak(store, by_split=settings.folds == 1)
    if flaw:
        withheld["all"] = flaw
    if too_few:
        examples = _every_example(store)

    targets, contexts = _embed(job, opponents.visible, examples.indices)
    entries = {} if too_few else _fit(job, opponents, examples, targets, contexts)
    copying = internal.Method.reading(["context"], _FAMILY, "copies the previous {noun}")
    entries["previous"] = Entry(copying, contexts[:, CONTEXT_VECTORS.index("previous")])

    output = Path(settings.output)
    if output.exists() and internal.earlier_provenance(output) is None:
        internal.set_aside(output)
    recorded = job.provenance.settings | {
        "withheld": withheld,
        "missing_opponents": sorted(opponents.missing),
    }
    table = ContestTable(store, examples, targets, has_folds=settings.folds > 1 and not too_few)
    table.write(output, entries, kit.Provenance(format="losses", settings=recorded))


def _every_example(store: Store) -> ContestExamples:
    """Return all of a store as one fold, on which only a reader that learns nothing is tested."""
    groups = store.rows(["group"])["group"].to_numpy()
    return ContestExamples(np.arange(len(groups)), groups, np.zeros(len(groups), int))


def _embed(job: _Job, visible: Store, indices: np.ndarray) -> tuple[kit.Floats, kit.Floats]:
    """Return the references' vectors and the visible contexts', from the caches that maps use."""
    recipe = encoder_recipe(job.encoder)
    autoencoder = recipe.build_on(job.spec.device)
    identity = encoder_identity(autoencoder, recipe)
    of_references = Embeddings(job.store, autoencoder, identity, context_vectors=0)
    targets = of_references.targets(*shards_and_rows(job.store, indices))
    of_visible_text = Embeddings(visible, autoencoder, identity, len(CONTEXT_VECTORS))
    contexts = of_visible_text.context(*shards_and_rows(visible, indices))
    return targets, contexts


def _fit(
    job: _Job,
    opponents: internal.Opponents,
    examples: ContestExamples,
    targets: kit.Floats,
    contexts: kit.Floats,
) -> dict[str, Entry]:
    """Return the readers that have to be fitted, and the shuffle of one of them."""
    problem = Problem(
        indices=examples.indices,
        targets=targets,
        weights=np.ones(len(targets)),
        groups=examples.groups,
        folds=examples.folds,
        copies=contexts,
        is_held_out=job.settings.folds == 1,
    )
    readers = {recipe.name: recipe.build() for recipe in job.readers}
    fits = fit_readers(
        job.store, opponents, problem, readers, device=job.spec.device, alone=False, family=_FAMILY
    )
    entries = {name: Entry(reader.method, reader.scores) for name, reader in fits.readers.items()}
    entries["shuffled"] = _shuffled(job, entries["activations"], examples)
    return entries


def _shuffled(job: _Job, activations: Entry, examples: ContestExamples) -> Entry:
    """Give each example the prediction that the same fit has made for another group's."""
    strata: list[Hashable] = examples.folds.tolist()
    if job.within:
        values = job.store.rows([job.within])[job.within].take(examples.indices).to_pylist()
        strata = list(zip(strata, map(internal.label_key, values), strict=True))
    donors = choose_donors(examples.groups, strata, kit.derive_seed(job.settings.seed, "donors"))
    predictions = activations.predictions[donors]
    predictions[donors == NO_DONOR] = np.nan
    return Entry(activations.method.shuffled("across", "activations"), predictions)
