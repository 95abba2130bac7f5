"""Inspect's logs, as `.eval` or JSON, alone or in a folder. inspect_ai's own reader reads them."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from psc_core.base.errors import PscError, first_line
from psc_core.base.missing_package import require_extra
from psc_core.base.terminal import progress
from psc_core.corpus.columns import MODEL_COLUMN
from psc_core.corpus.importer import Importer, Source, as_labels
from psc_core.corpus.importers.inspect_transcript import first_prompt, has_response, inspect_row
from psc_core.corpus.importers.item_ids import ItemIds
from psc_core.io.table_reader import Row

_JSON_LOG = re.compile(rb'\s*\{\s*"version"\s*:\s*\d+\s*,\s*"status"\s*:\s*"\w+"\s*,\s*"eval"')
_GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0}
"""Correct, partial, incorrect and no answer, as Inspect's metrics count them."""
_SAMPLES_AT_ONCE = 32
_ERROR_LENGTH = 300
_COUNTED = {
    "unanswered": "are left out, since the model wrote nothing in them",
    "invalidated": "are left out, since they have been invalidated",
    "error": "ended in an error, which the label sample_error gives. They are read up to it",
    "limit": "were stopped by a limit, which the label limit names",
    "unparsed": "have a tool call that Inspect could not parse. It is read without its arguments",
}

_SampleKey = tuple[str | int, int]
"""A sample's id and epoch."""


@dataclass(frozen=True)
class _Log:
    path: Path
    header: Any
    keys: list[_SampleKey]
    """The samples to take from it."""


class InspectLogs(Importer):
    """Gives a row for each epoch of each sample, with its scores, target and metadata as labels."""

    def recognises(self, source: Source) -> bool:
        return bool(_log_files(source))

    def rows(self, source: Source) -> Iterator[Row]:
        require_extra("inspect_ai", "Reading Inspect's logs", "psc-core[inspect]")
        logs = _chosen_logs(source)
        total = sum(len(log.keys) for log in logs)
        ids = ItemIds()
        prompted: set[str] = set()
        counts = Counter[str]()
        for log, sample in _samples(logs, total):
            spec = log.header.eval
            stem = ids.stem(spec.task, sample.id, _input_text(sample))
            row = inspect_row(sample.messages, sample.events, sample.output, spec.model)
            if source.prompts:
                if stem not in prompted and row["messages"]:
                    prompted.add(stem)
                    yield _with_labels({"id": stem, **first_prompt(row)}, spec, sample)
            elif sample.invalidation:
                counts["invalidated"] += 1
            elif not has_response(row):
                counts["unanswered"] += 1
            else:
                counts.update(_oddities(sample))
                row["id"] = ids.unique(stem if sample.epoch == 1 else f"{stem}~e{sample.epoch}")
                row = _with_model_settings(row, spec) | _ending(sample)
                yield _with_labels(row | as_labels(_scores(sample), row), spec, sample)
        if counts["invalidated"] + counts["unanswered"] == total:
            raise PscError(f"{source.name} has no sample in which the model wrote anything.")
        for kind, remark in _COUNTED.items():
            if counts[kind]:
                source.remarks.append(f"{counts[kind]:,} of the {total:,} samples {remark}.")


def _log_files(source: Source) -> list[Path]:
    logs = []
    for path in source.files(".eval", ".json"):
        with path.open("rb") as file:
            if path.suffix == ".eval" or _JSON_LOG.match(file.read(200)):
                logs.append(path)
    return logs


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Zip files, JSON and pydantic share no base class.
        raise PscError(
            f"Inspect could not read {path}: {first_line(error)}\n"
            "Mend or remove the log. One from a later release needs a later inspect_ai."
        ) from error


def _chosen_logs(source: Source) -> list[_Log]:
    """Return the logs, oldest first, so that each sample of a run is taken from only one.

    A retry and a copy keep their run's `task_id`. The latest log that has a sample counts.
    """
    from inspect_ai.log import read_eval_log, read_eval_log_sample_summaries

    headers = {}
    for path in _log_files(source):
        with _reading(path):
            headers[path] = read_eval_log(path, header_only=True)
    logs = []
    seen: set[Any] = set()
    repeats = 0
    for path in sorted(headers, key=lambda path: _recency(path, headers[path]), reverse=True):
        header = headers[path]
        with _reading(path):
            summaries = read_eval_log_sample_summaries(path)
        keys = []
        for summary in summaries:
            # Logs that are merged from shards share their samples, but not a `task_id`.
            names = {(header.eval.task_id or path, summary.id, summary.epoch), summary.uuid}
            if seen.isdisjoint(names):
                keys.append((summary.id, summary.epoch))
            seen |= names - {None}
        repeats += len(summaries) - len(keys)
        if keys and header.status != "success":
            source.remarks.append(
                f"The log {path.name} is unfinished: its status is {header.status}. Its samples "
                "may be the quicker ones."
            )
        logs.append(_Log(path, header, sorted(keys, key=_sample_order)))
    if repeats:
        source.remarks.append(
            f"{repeats:,} samples stand in a later retry or a copy too, and are read only there."
        )
    return logs[::-1]


def _recency(path: Path, header: Any) -> tuple[Any, ...]:
    """Order logs by their start. Of copies, the one that is finished and scored the most leads."""
    scores = len(header.results.scores) if header.results else 0
    created = datetime.fromisoformat(header.eval.created).timestamp()
    is_finished = header.status == "success"
    was_rescored = "-scored" in path.stem
    return created, is_finished, scores, was_rescored, path.suffix == ".eval", path


def _sample_order(key: _SampleKey) -> tuple[str, int]:
    sample_id, epoch = key
    return str(sample_id).zfill(20), epoch


def _samples(logs: list[_Log], total: int) -> Iterator[tuple[_Log, Any]]:
    """Yield each log's samples, of which only a few are in memory unless the log is JSON."""
    from inspect_ai.log import read_eval_log_samples_by_id

    with progress("reading Inspect's samples", total) as bar:
        for log in logs:
            for start in range(0, len(log.keys), _SAMPLES_AT_ONCE):
                keys = log.keys[start : start + _SAMPLES_AT_ONCE]
                with _reading(log.path):
                    samples = read_eval_log_samples_by_id(
                        log.path, keys, concurrency=1, resolve_attachments="core"
                    )
                yield from ((log, sample) for sample in samples)
                bar.advance(len(keys))


def _input_text(sample: Any) -> str | list[str]:
    if isinstance(sample.input, str):
        return sample.input
    return [message.text for message in sample.input]


def _oddities(sample: Any) -> Iterator[str]:
    if sample.error:
        yield "error"
    if sample.limit:
        yield "limit"
    calls = [message.tool_calls or [] for message in sample.messages if message.role == "assistant"]
    if any(call.parse_error for turn in calls for call in turn):
        yield "unparsed"


def _with_model_settings(row: Row, spec: Any) -> Row:
    """Add what a local model's arguments say of its weights and its template."""
    row = dict(row)
    if row[MODEL_COLUMN] != spec.model:
        return row
    row[MODEL_COLUMN] = spec.model_args.get("model_path") or spec.model
    thinking = spec.model_args.get("enable_thinking")
    if thinking is not None:
        row["template_options"] = {"enable_thinking": thinking} | (
            row.get("template_options") or {}
        )
    return row


def _ending(sample: Any) -> Row:
    return {
        "epoch": sample.epoch,
        "hit_limit": sample.limit is not None,
        "limit": sample.limit.type if sample.limit else None,
        "sample_error": sample.error.message[:_ERROR_LENGTH] if sample.error else None,
    }


def _scores(sample: Any) -> Row:
    """Return each score under its scorer's name, and a dictionary's as `SCORER_KEY`."""
    scores = {}
    for scorer, score in (sample.scores or {}).items():
        name = scorer.rpartition("/")[2]  # A package's scorers have its name before theirs.
        if isinstance(score.value, dict):
            scores |= {f"{name}_{key}": _graded(value) for key, value in score.value.items()}
        else:
            scores[name] = _graded(score.value)
    return scores


def _graded(value: Any) -> Any:
    return _GRADES.get(value, value) if isinstance(value, str) else value


def _with_labels(row: Row, spec: Any, sample: Any) -> Row:
    target = sample.target
    if isinstance(target, list) and len(target) <= 1:
        target = "".join(target)
    row = row | as_labels({"task": spec.task, "sample_id": sample.id, "target": target}, row)
    return row | as_labels(sample.metadata, row)
