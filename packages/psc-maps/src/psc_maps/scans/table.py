"""Makes the rows of scan.parquet from scored responses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import pyarrow as pa

from psc_core import Example, Forecast, internal
from psc_maps.forecasts.alarm_spans import tokens_left
from psc_maps.forecasts.responses import ResponseLayout
from psc_maps.scans.scoring import ScoredResponse, was_trained_on
from psc_maps.scans.truths import TruthReader


@dataclass(frozen=True)
class ScanTable:
    forecast: Forecast
    truths: TruthReader
    labels: pa.Schema

    @property
    def schema(self) -> pa.Schema:
        labels = [label.with_name(self.column_of(label.name)) for label in self.labels]
        return pa.schema([*internal.SCAN_SCHEMA, *labels])

    def column_of(self, label: str) -> str:
        return internal.renamed_labels(self.labels.names, internal.SCAN_COLUMNS).get(label, label)

    def rows(self, scored: Sequence[ScoredResponse]) -> list[internal.Row]:
        """Return a row for each response. The turns of a conversation must stand together."""
        rows: list[internal.Row] = []
        for _, turns in groupby(scored, lambda turn: turn.response.conversation):
            rows += self._rows_of_conversation(list(turns))
        return rows

    def _rows_of_conversation(self, turns: list[ScoredResponse]) -> Iterator[internal.Row]:
        is_trained = was_trained_on(self.forecast, [turn.response for turn in turns])
        tokens_at_alarm = self._tokens_left_at_alarms(turns)
        classes = self.forecast.header.classes
        columns = {name: self.column_of(name) for name in self.labels.names}
        for turn in turns:
            response = turn.response
            truth = self.truths.read(turn)
            has_class = classes and truth.value is not None
            labels = response.labels if turn.peak is None else response.examples[turn.peak].labels
            yield {
                "target": self.forecast.header.target,
                "document": response.id,
                "conversation": response.conversation,
                "group": response.group,
                "turn": response.turn,
                "score": turn.score,
                "example": _id_at(response.examples, turn.peak),
                "alarm_example": _id_at(response.examples, turn.alarm),
                "flagged": turn.flagged,
                "unread": response.unread,
                "truth": truth.value,
                "true_class": classes[truth.value == 1] if has_class else None,
                "tokens_left": tokens_at_alarm.get(response.id),
                "ahead": truth.ahead,
                "was_trained_on": is_trained,
                "prompt": response.prompt,
                "document_text": response.text,
                **_unit_columns(response.examples),
                "forecasts": turn.forecasts,
                **{column: labels.get(name) for name, column in columns.items()},
            }

    def _tokens_left_at_alarms(self, turns: list[ScoredResponse]) -> dict[str, int]:
        """Return, by the id of each flagged response, the tokens to the end of its span."""
        if not any(turn.flagged for turn in turns):
            return {}
        read = [turn for turn in turns if turn.forecasts]
        layouts = [ResponseLayout.of(turn.response.examples, None) for turn in read]
        spans = [turn.response.span(self.forecast.header.monitored) for turn in read]
        return {
            turn.response.id: int(left[turn.alarm])
            for turn, left in zip(read, tokens_left(layouts, spans), strict=True)
            if turn.alarm is not None
        }


def _id_at(examples: Sequence[Example], index: int | None) -> str | None:
    return None if index is None else examples[index].id


def _unit_columns(examples: Sequence[Example]) -> internal.Row:
    return {
        "unit_starts": [example.reference_start for example in examples],
        "unit_ends": [example.reference_end for example in examples],
        "unit_sections": [example.section for example in examples],
        "unit_tools": [_tool_called(example) for example in examples],
    }


def _tool_called(example: Example) -> str | None:
    """Return the name of the first tool whose call overlaps an example's unit."""
    start, end = example.reference_start, example.reference_end
    names = (call.name for call in example.calls if call.start < end and start < call.end)
    return next(names, None)
