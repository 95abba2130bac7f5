"""`psc scan`: from a forecast and transcripts to a table of scores."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from psc_core import Forecast, Outcome, PscError, internal, kit
from psc_maps.forecasts.labels import LabelTable
from psc_maps.scans.corpus_source import CorpusSource
from psc_maps.scans.response import Response
from psc_maps.scans.saved_forecast import forecast_file, open_forecast
from psc_maps.scans.scoring import score_responses
from psc_maps.scans.settings import ScanTranscripts
from psc_maps.scans.source import PartReader, Source
from psc_maps.scans.store_source import StoreSource
from psc_maps.scans.table import ScanTable
from psc_maps.scans.truths import TruthReader

_MUCH_LONGER = 1.5
"""Spans of so many times the boundaries that a threshold was set on get a remark."""


@dataclass(frozen=True)
class _ScanPart:
    """The work on one part, which may be sent to a worker."""

    reader: PartReader
    more_labels: LabelTable | None
    table: ScanTable

    def __call__(self, items: Sequence[Any]) -> list[internal.Row]:
        responses = self.responses(items)
        scored = score_responses(self.table.forecast, responses, self.reader.streams(responses))
        return self.table.rows(scored)

    def responses(self, items: Sequence[Any]) -> list[Response]:
        return list(map(self._with_more_labels, self.reader.responses(items)))

    def _with_more_labels(self, response: Response) -> Response:
        table = self.more_labels
        if table is None:
            return response
        examples = [
            replace(example, labels={**example.labels, **table.labels_of(example)})
            for example in response.examples
        ]
        ids = {"document": response.id, "group": response.group, "example": ""}
        labels = {**response.labels, **table.labels_of(ids)}
        return replace(response, examples=examples, labels=labels)


class ScanJob:
    """A scan whose forecast and transcripts have been checked against each other."""

    def __init__(self, settings: ScanTranscripts) -> None:
        self._settings = settings
        require_own_folder(settings)
        forecast = open_forecast(settings.forecast)
        self._forecast = forecast
        source = _open_source(settings, forecast)
        self._source = source

        labels = {label.name: label for label in source.labels}
        more_labels = None
        if settings.labels:
            more_labels = LabelTable(Path(settings.labels), source.ids, settings.transcripts)
            labels |= {label.name: label for label in more_labels.schema}
        self._truths = TruthReader(forecast.header, labels, source.knows_calls)
        self._table = ScanTable(forecast, self._truths, pa.schema(labels.values()))
        self._work = _ScanPart(source.reader, more_labels, self._table)
        self._header = self._make_header()
        self._output = internal.TableOutput(
            settings.table_file, self._table.schema, self._header, source.part_size
        )

    def _make_header(self) -> internal.ScanHeader:
        settings, forecast = self._settings, self._forecast
        header = forecast.header
        resolved = {
            "forecast": kit.file_digest(forecast_file(settings.forecast)),
            **self._source.recorded,
            "labels": kit.file_digest(Path(settings.labels)) if settings.labels else None,
        }
        outcome, label = self._truths.outcome, self._truths.label
        return internal.ScanHeader.of(
            settings,
            resolved,
            forecast=os.fspath(settings.forecast),
            transcripts=os.fspath(settings.transcripts),
            model=header.model,
            unit=header.division.unit,
            section=header.division.section,
            target=header.target,
            built_in=outcome is not None,
            event=outcome.event if outcome else Outcome.event,
            horizon=header.horizon,
            classes=header.classes,
            threshold=forecast.threshold,
            false_alarms=header.false_alarms,
            pooling=header.pooling.name,
            monitored=header.monitored or "response",
            label=self._table.column_of(label) if label else None,
        )

    def work_left(self) -> str:
        sizes = self._source.part_sizes
        return internal.parts_left(self._output, sum(sizes), sizes)

    def run(self) -> bool:
        """Do this process's share of what is missing. Returns whether the table is whole."""
        source, settings = self._source, self._settings
        if not self._output.whole:
            self._header.remarks = self._survey()
        sizes = source.part_sizes
        is_whole = internal.run_parts(
            "scan", self._work, source.items(), sum(sizes), self._output, settings.workers, sizes
        )
        if is_whole:
            folder = Path(settings.output)
            internal.record_commands(folder, [internal.command_line("scan", settings)])
            internal.clear_locks(folder)
        return is_whole

    def _survey(self) -> list[str]:
        """Read all the text, so that a fault shows before the long work. Returns the remarks."""
        documents = 0
        boundaries = 0
        spans = set()
        turns = set()
        reasons = Counter[str]()
        remarks = Counter[str]()
        unknown_values = Counter[str]()
        for response in self._all_responses():
            documents += 1
            boundaries += len(response.examples)
            spans.add(response.span(self._header.monitored))
            turns.add((response.group, response.turn))
            remarks.update(response.remarks)
            unknown_values.update(self._truths.unknown_values(response))
            if response.unread:
                reasons[response.unread] += 1
        if not boundaries:
            causes = " ".join(reason for reason, _ in reasons.most_common())
            raise PscError(
                f"No response of {self._settings.transcripts} has a boundary that the forecast "
                f"could read. {causes}"
            )
        kit.note(f"Scanning {documents:,} responses, at {boundaries:,} boundaries.")
        return [
            *self._source.remarks(),
            *(f"{count:,} of the documents {remark}." for remark, count in remarks.items()),
            *self._remarks_on_labels(),
            *self._truths.remarks(unknown_values),
            *self._remarks_on_length(boundaries / len(spans)),
            *self._remarks_on_parted_turns(len(spans) == documents, turns),
        ]

    def _all_responses(self) -> Iterator[Response]:
        with kit.progress("checking the transcripts", sum(self._source.part_sizes)) as bar:
            for item in self._source.items():
                yield from self._work.responses([item])
                bar.advance(1)

    def _remarks_on_labels(self) -> Iterator[str]:
        table = self._work.more_labels
        if table is None:
            return
        yield from table.remarks
        if not self._truths.can_tell and self._truths.needed_label:
            yield f"No label is called {self._truths.needed_label!r}, so no truth is known."

    def _remarks_on_parted_turns(
        self, are_all_alone: bool, turns: set[tuple[str, int]]
    ) -> Iterator[str]:
        """Say if conversations are logged with a row for each turn. `turns` has groups' turns."""
        has_later_turns = len(turns) > len({group for group, _ in turns})
        if self._header.monitored == "conversation" and are_all_alone and has_later_turns:
            yield (
                "Each row holds one turn, and counts as a conversation here. The threshold was set "
                "for whole conversations, so these counts, rates and warnings are not comparable "
                "with the forecast's. Give each conversation one row of `messages`."
            )

    def _remarks_on_length(self, mean_boundaries: float) -> Iterator[str]:
        alarm = self._forecast.header.alarm
        if alarm and mean_boundaries > _MUCH_LONGER * alarm.boundaries:
            yield (
                f"These {self._header.monitored}s have {mean_boundaries:.1f} boundaries on "
                f"average, and those that the threshold was set on had {alarm.boundaries:.1f}. "
                "So there may be more false alarms than it was set for."
            )


def require_own_folder(settings: ScanTranscripts) -> None:
    """Refuse a folder that holds something else, such as a forecast's database and report."""
    folder = Path(settings.output)
    is_scan = any(path.exists() for path in internal.table_files(settings.table_file))
    if folder.is_file() or (any(folder.glob("[!.]*")) and not is_scan):
        raise PscError(f"{folder} exists and is not a scan. Choose another folder.")
    internal.earlier_provenance(settings.table_file)  # It refuses a table that is not psc's.


def _open_source(settings: ScanTranscripts, forecast: Forecast) -> Source:
    if Path(settings.transcripts, "manifest.json").is_file():
        return StoreSource(settings, forecast)
    return CorpusSource(settings, forecast)
