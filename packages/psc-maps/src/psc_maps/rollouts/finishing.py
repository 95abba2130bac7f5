"""Finishes a folder: writes its tables from all that has been drawn."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from psc_core import internal, kit
from psc_maps.rollouts.choosing import DocumentChooser
from psc_maps.rollouts.document import ResampledDocument
from psc_maps.rollouts.meaning import MeaningComparer
from psc_maps.rollouts.returns import returns_of
from psc_maps.rollouts.saved import PERTURBED, REPLACEMENT, REPORTED, FolderContents, RolloutFolder
from psc_maps.rollouts.tables import FolderTables, merge_spellings, write_table_file
from psc_maps.rollouts.worker import RolloutWorker


@dataclass
class _Tally:
    """What the provenance says of the reported documents."""

    perturbable: set[str] = field(default_factory=set)
    perturbed: set[str] = field(default_factory=set)
    unreadable: int = 0

    def add(self, document: ResampledDocument) -> None:
        for rollout in document.rollouts.values():
            if rollout.condition == REPLACEMENT:
                self.perturbable.add(rollout.example)
            if rollout.condition == PERTURBED:
                self.perturbed.add(rollout.example)
            if rollout.condition in REPORTED and rollout.outcome == internal.UNREADABLE:
                self.unreadable += 1

    def remarks(self) -> list[str]:
        remarks = []
        if len(self.perturbed) < len(self.perturbable):
            remarks.append(
                f"{len(self.perturbed):,} of {len(self.perturbable):,} boundaries were perturbed. "
                "At the others, the model wrote no whole unit that was unlike the true one."
            )
        if self.unreadable:
            remarks.append(f"The outcome of {self.unreadable:,} rollouts is {internal.UNREADABLE}.")
        return remarks


def finish_folder(
    chooser: DocumentChooser,
    worker: RolloutWorker,
    meaning: MeaningComparer | None,
    chosen: Collection[str],
    saved: FolderContents,
) -> None:
    """Report the chosen documents beside those that the folder has reported before.

    returns.parquet is written if `meaning` is given. Otherwise an earlier one is kept, since
    its rows still hold.
    """
    folder = RolloutFolder(worker.stage.output)
    reported = saved.reported_documents.union(chosen)
    tables = FolderTables.of(chooser.source.store)
    tally = _Tally()
    returns = []
    for document in chooser.documents(saved.documents, saved):
        tables.add_choices(document)
        if document.response.id not in reported:
            continue
        merge_spellings(document, worker.outcome)
        tables.add_reported(document, worker.outcome)
        tally.add(document)
        if meaning:
            rows = returns_of(document, worker.outcome, worker.units, meaning)
            returns.append(pa.Table.from_pylist(rows, internal.RETURNS_SCHEMA))

    settings = worker.provenance.settings | _observed_in(folder)
    if worker.stage.screen:
        settings["screening"] = chooser.screening_of(reported, saved).record()
    if tally.perturbable:
        counts = {"boundaries": len(tally.perturbable), "perturbed": len(tally.perturbed)}
        settings["perturbing"] = counts
    remarks = [*tally.remarks(), *worker.outcome.remarks()]
    if meaning and not tally.perturbable:
        remarks.append("Nothing was perturbed, since no response has a unit before its last.")
    for remark in remarks:
        kit.note(remark)
    settings["remarks"] = [*chooser.source.remarks, *worker.sampling.assumed, *remarks]
    provenance = kit.Provenance(format="rollouts", settings=settings)

    if meaning:
        write_table_file(folder.futures.returns_file, returns, internal.RETURNS_SCHEMA, provenance)
    elif not tally.perturbed:
        folder.futures.returns_file.unlink(missing_ok=True)
    tables.write(folder, provenance)


def _observed_in(folder: RolloutFolder) -> dict[str, Any]:
    """Return the precision and the encoder, which only files that depend on them record."""
    observed = {"dtype": None, "meaning": None}
    for earlier in folder.provenances():
        for name in observed:
            observed[name] = observed[name] or earlier.settings.get(name)
    return observed
