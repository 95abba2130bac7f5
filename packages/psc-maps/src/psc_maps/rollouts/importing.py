"""Makes a folder of rollouts from a table of those that were drawn elsewhere."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from psc_core import Example, Generation, PscError, Subject, internal, kit
from psc_maps.outcomes.grading.final_answer import final_answer
from psc_maps.outcomes.named import find_outcome
from psc_maps.outcomes.rollout_future import FutureBuilder
from psc_maps.rollouts.document import ResampledDocument
from psc_maps.rollouts.given_rows import GivenRollout, GivenTable, read_given
from psc_maps.rollouts.responses import Response, read_responses
from psc_maps.rollouts.saved import PLAIN, RolloutFolder, SavedRollout, rollouts_table
from psc_maps.rollouts.settings import Resample
from psc_maps.rollouts.source import ResampleSource
from psc_maps.rollouts.tables import FolderTables, merge_spellings

_TRUTH_VALUES = {
    "true": "true",
    "1": "true",
    "yes": "true",
    "false": "false",
    "0": "false",
    "no": "false",
}


class RolloutImport:
    """The import of a stage's table. It refuses a folder that holds other rollouts."""

    def __init__(self, stage: Resample) -> None:
        stage.check_import()
        self._stage = stage
        self._folder = RolloutFolder(stage.output)
        self._source = ResampleSource(stage) if stage.rollouts else None
        self._path = Path(stage.rollouts or stage.store)
        if not self._path.is_file():
            raise PscError(f"{self._path} is not a file. --rollouts names a table.")
        settings = self._source.settings if self._source else _settings_without_store(stage)
        self._settings = settings | {"imported": kit.file_digest(self._path), "sampling": None}
        self._folder.require_same(kit.Provenance(format="rollouts", settings=self._settings))

    def work_left(self) -> str:
        futures = self._folder.futures
        files = (futures.boundaries_file, futures.rollouts_file)
        if all(file.exists() and not internal.is_damaged_parquet(file) for file in files):
            return ""
        return "its rollouts have not been brought in"

    def run(self) -> bool:
        if not self.work_left():
            return True
        table = read_given(self._path)
        if self._source:
            tables = _ImportForStore(self._stage, self._source, table).tables()
        else:
            tables = _tables_without_store(table)
        for remark in table.remarks:
            kit.note(f"Warning: {remark}")
        kit.note(
            f"{sum(map(len, tables.rollouts)):,} rollouts from "
            f"{sum(map(len, table.documents.values())):,} boundaries of "
            f"{len(table.documents):,} documents."
        )
        settings = self._settings | {"remarks": table.remarks}
        self._folder.set_damaged_aside()
        tables.write(self._folder, kit.Provenance(format="rollouts", settings=settings))
        return True


class _ImportForStore:
    """Reads a table's rollouts as futures of a store's boundaries."""

    def __init__(self, stage: Resample, source: ResampleSource, table: GivenTable) -> None:
        self._stage = stage
        self._source = source
        self._outcome = source.outcome
        self._table = table

    @cached_property
    def _builder(self) -> FutureBuilder:
        """The builder of futures, which opens the model's tokeniser and none of its weights."""
        subject = Subject.of(self._source.store, self._stage.model)
        return FutureBuilder(subject.model, subject.division, self._outcome.scope == "unit")

    def tables(self) -> FolderTables:
        table = self._table
        store = self._source.store
        known = set(self._source.documents)
        for name, boundaries in table.documents.items():
            if name not in known:
                [rollout, *_] = next(iter(boundaries.values()))
                with_label = f" with the label {self._outcome.label}" if self._outcome.label else ""
                raise table.fault(
                    rollout,
                    f"{store.path} has no document {name!r}{with_label}. Its documents are such "
                    f"as {self._source.documents[0]!r}.",
                )
        tables = FolderTables.of(store)
        any_has_actual = False
        for response in read_responses(store, table.documents):
            document = self._document(response)
            merge_spellings(document, self._outcome)
            tables.add_reported(document, self._outcome)
            actuals = {actual.outcome for actual in document.actuals(self._outcome)}
            any_has_actual |= any(row.outcome in actuals for row in document.rollouts.values())
        if not any_has_actual and self._outcome.name != internal.NEXT_UNIT:
            table.remarks.append(
                f"No rollout of {table.path.name} has the outcome of its own response. If the "
                "table spells outcomes in another way than psc, give the rollouts' text alone."
            )
        table.remarks += self._outcome.remarks()
        return tables

    def _document(self, response: Response) -> ResampledDocument:
        document = ResampledDocument(response, {}, [], frozenset())
        for boundary, rollouts in self._table.documents[response.id].items():
            if boundary >= len(response.examples):
                raise self._table.fault(
                    rollouts[0],
                    f"the document {response.id!r} has no boundary {boundary}. Its boundaries "
                    f"are 0 to {len(response.examples) - 1}.",
                )
            for sample, given in enumerate(rollouts):
                rollout = self._read(response.examples[boundary], given, sample)
                document.rollouts[rollout.key] = rollout
        return document

    def _read(self, example: Example, given: GivenRollout, sample: int) -> SavedRollout:
        if given.outcome is not None or given.text is None:
            return _saved_rollout(given, sample, given.text, self._given_outcome(example, given))
        future = self._builder.build(example, Generation(given.text, [], given.finished))
        text = future.unit if self._outcome.scope == "unit" else given.text
        return _saved_rollout(given, sample, text, self._outcome.spell(future))

    def _given_outcome(self, example: Example, given: GivenRollout) -> str:
        """Return the table's own outcome, in the spelling that psc gives the true response's."""
        if given.is_cut_off or given.outcome is None:
            return internal.UNFINISHED
        if self._outcome.name == "answer" and given.outcome != internal.NO_ANSWER:
            return final_answer(f"The answer is {given.outcome}", example.prompt)
        if not self._source.has_truth_values:
            return given.outcome
        spelling = _TRUTH_VALUES.get(given.outcome.lower())
        if spelling is None:
            raise self._table.fault(
                given,
                f"the outcome {self._outcome.name} is true or false, not {given.outcome!r:.60}.",
            )
        return spelling


def _saved_rollout(
    given: GivenRollout, sample: int, text: str | None, outcome: str
) -> SavedRollout:
    return SavedRollout(
        example=given.example,
        document=given.document,
        condition=PLAIN,
        sample=sample,
        tokens=given.tokens,
        text=text,
        finished=outcome != internal.UNFINISHED,
        outcome=outcome,
    )


def _settings_without_store(stage: Resample) -> dict[str, Any]:
    outcome = find_outcome(stage.outcome)
    return {
        "outcome": stage.outcome,
        "store": None,
        "model": None,
        "unit": "unit",
        "whole_response": outcome is None or outcome.scope == "response",
    }


def _tables_without_store(table: GivenTable) -> FolderTables:
    """Return the tables of rollouts whose boundaries are known only from their own rows."""
    tables = FolderTables(pa.schema([*internal.BOUNDARIES_SCHEMA, *internal.PLACE_IN_TEXT]))
    for boundaries in table.documents.values():
        rows = []
        rollouts = []
        for boundary in sorted(boundaries):
            rows.append(_boundary_row(boundaries[boundary][0]))
            for sample, given in enumerate(boundaries[boundary]):
                outcome = internal.UNFINISHED if given.is_cut_off else given.outcome
                if outcome is None:
                    raise table.fault(
                        given,
                        "it has no outcome, and psc reads one from a text only beside its store. "
                        f"Use `psc resample STORE --rollouts {table.path}`.",
                    )
                rollouts.append(_saved_rollout(given, sample, given.text, outcome))
        tables.boundaries.append(pa.Table.from_pylist(rows, tables.schema))
        tables.rollouts.append(rollouts_table(rollouts))
    return tables


def _boundary_row(given: GivenRollout) -> internal.Row:
    return {
        "example": given.example,
        "document": given.document,
        "group": given.document,
        "paragraph": given.boundary,
        "section": "answer",
        "turn": 0,
        "prompt": given.prompt,
        "reference": given.reference,
        "written": given.tokens_before,
        "actual": given.actual,
        "settles": False,
    }
