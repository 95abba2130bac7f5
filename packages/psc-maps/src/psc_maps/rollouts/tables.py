"""Joins a folder's rollouts into its finished tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa

from psc_core import Store, internal, kit
from psc_maps.outcomes.named import NamedOutcome
from psc_maps.rollouts.document import ResampledDocument
from psc_maps.rollouts.saved import PLAIN, REPORTED, RolloutFolder, SavedRollout, rollouts_table

_EXAMPLE_COLUMNS = (
    *("example", "document", "group", "paragraph", "section", "turn"),
    *("prompt", "reference"),
)
_RESERVED_COLUMNS = {*internal.BOUNDARIES_SCHEMA.names, *internal.PLACE_IN_TEXT.names, "run"}
_ROWS_IN_A_GROUP = 20_000


def merge_spellings(document: ResampledDocument, outcome: NamedOutcome) -> None:
    """Give the equivalent outcomes among a document's reported rollouts one spelling."""
    rollouts = _in_order(document, REPORTED)
    # A spelling that the finished table has already stays as it is.
    earlier = [rollout for rollout in rollouts if rollout.key in document.in_tables]
    known = document.spellings(outcome, earlier)
    spellings = outcome.merge([*known, *(rollout.outcome or "" for rollout in rollouts)])
    for rollout in rollouts:
        merged = spellings[rollout.outcome or ""]
        if merged != rollout.outcome:
            document.rollouts[rollout.key] = replace(rollout, outcome=merged)


def _in_order(document: ResampledDocument, conditions: Iterable[str]) -> list[SavedRollout]:
    place = {example.id: index for index, example in enumerate(document.response.examples)}
    rollouts = [row for row in document.rollouts.values() if row.condition in conditions]
    return sorted(
        rollouts,
        key=lambda row: (place[row.example], row.condition != PLAIN, row.condition, row.sample),
    )


@dataclass
class FolderTables:
    """The rows of a folder's tables, as they are gathered document by document."""

    schema: pa.Schema
    """The schema of boundaries.parquet, which has the store's labels too."""
    label_columns: dict[str, str] = field(default_factory=dict)
    boundaries: list[pa.Table] = field(default_factory=list)
    rollouts: list[pa.Table] = field(default_factory=list)
    choices: list[pa.Table] = field(default_factory=list)

    @classmethod
    def of(cls, store: Store) -> "FolderTables":
        renamed = internal.renamed_labels(store.labels.names, _RESERVED_COLUMNS)
        columns = {name: renamed.get(name, name) for name in store.labels.names}
        labels = [label.with_name(columns[label.name]) for label in store.labels]
        schema = pa.schema([*internal.BOUNDARIES_SCHEMA, *labels, *internal.PLACE_IN_TEXT])
        return cls(schema, columns)

    def add_reported(self, document: ResampledDocument, outcome: NamedOutcome) -> None:
        """Add a document's boundaries, and its plain and perturbed rollouts."""
        response = document.response
        rows = []
        for index, actual in enumerate(document.actuals(outcome)):
            example = response.examples[index]
            rows.append(
                {
                    **{column: example[column] for column in _EXAMPLE_COLUMNS},
                    "written": response.written(index),
                    "remaining": response.remaining(index),
                    "actual": actual.outcome,
                    "settles": actual.settles,
                    **{new: example.labels.get(old) for old, new in self.label_columns.items()},
                    **internal.place_in_text(example, first=index == 0),
                }
            )
        self.boundaries.append(pa.Table.from_pylist(rows, self.schema))
        self.rollouts.append(rollouts_table(_in_order(document, REPORTED)))

    def add_choices(self, document: ResampledDocument) -> None:
        """Add a document's rollouts that only served to screen it, or to perturb it."""
        conditions = {key.condition for key in document.rollouts} - set(REPORTED)
        if conditions:
            self.choices.append(rollouts_table(_in_order(document, conditions)))

    def write(self, folder: RolloutFolder, provenance: kit.Provenance) -> None:
        """Write the tables. The rollouts come last, since they say that the folder is finished."""
        schema = internal.ROLLOUTS_SCHEMA
        if self.choices:
            write_table_file(folder.choices_file, self.choices, schema, provenance)
        write_table_file(folder.futures.boundaries_file, self.boundaries, self.schema, provenance)
        write_table_file(folder.futures.rollouts_file, self.rollouts, schema, provenance)


def write_table_file(
    file: Path, pieces: Sequence[pa.Table], schema: pa.Schema, provenance: kit.Provenance
) -> None:
    """Write one of the folder's tables, whose format has its file's name."""
    provenance = provenance.model_copy(update={"format": file.stem})
    row_groups = map(pa.concat_tables, internal.chunked_by_weight(pieces, len, _ROWS_IN_A_GROUP))
    kit.write_table(file, row_groups, schema, provenance)
