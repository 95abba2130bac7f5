"""Finds Inspect's logs, and reads each sample once, through inspect_ai's own reader."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from psc_core.base.errors import PscError, first_line
from psc_core.base.terminal import progress
from psc_core.corpus.importer import Source

_JSON_LOG = re.compile(rb'\s*\{\s*"version"\s*:\s*\d+\s*,\s*"status"\s*:\s*"\w+"\s*,\s*"eval"')
_SAMPLES_AT_ONCE = 32

_SampleKey = tuple[str | int, int]
"""A sample's id and epoch."""


@dataclass(frozen=True)
class _Log:
    path: Path
    header: Any
    keys: list[_SampleKey]
    """The samples to take from it."""


def log_files(source: Source) -> list[Path]:
    """Return the logs among a source's files. inspect_ai need not be installed for that."""
    logs = []
    for path in source.files(".eval", ".json"):
        with path.open("rb") as file:
            if path.suffix == ".eval" or _JSON_LOG.match(file.read(200)):
                logs.append(path)
    return logs


def read_samples(source: Source) -> Iterator[tuple[Any, Any]]:
    """Yield each sample with the `EvalSpec` of its log, from the oldest log on."""
    logs = _chosen_logs(source)
    uuids = set()  # A log that is merged from shards has their samples, under another `task_id`.
    with progress("reading Inspect's samples", sum(len(log.keys) for log in logs)) as bar:
        for log in logs:
            for sample in _samples_of(log):
                bar.advance(1)
                if sample.uuid is None or sample.uuid not in uuids:
                    uuids.add(sample.uuid)
                    yield log.header.eval, sample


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
    from inspect_ai.log import read_eval_log

    headers = {}
    for path in log_files(source):
        with _reading(path):
            headers[path] = read_eval_log(path, header_only=True)
    logs = []
    taken_of_run: dict[str | Path, set[_SampleKey]] = {}
    repeats = 0
    for path in sorted(headers, key=lambda path: _recency(path, headers[path]), reverse=True):
        header = headers[path]
        with _reading(path):
            keys = _sample_keys(path, header)
        taken = taken_of_run.setdefault(header.eval.task_id or path, set())
        repeats += len(keys & taken)
        keys -= taken
        taken |= keys
        if keys and header.status != "success":
            source.remarks.append(
                f"The log {path.name} is unfinished: its status is {header.status}. Its samples "
                "may be the quicker ones."
            )
        if keys:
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


def _sample_keys(path: Path, header: Any) -> set[_SampleKey]:
    """Return the samples that a log holds.

    Its summaries take memory for each sample, so the header answers if it has the right number.
    """
    from inspect_ai.log import read_eval_log, read_eval_log_sample_summaries

    if path.suffix != ".eval":
        return {(sample.id, sample.epoch) for sample in read_eval_log(path).samples or ()}
    ids = header.eval.dataset.sample_ids or ()
    epochs = range(1, (header.eval.config.epochs or 1) + 1)
    planned = {(sample_id, epoch) for sample_id in ids for epoch in epochs}
    with zipfile.ZipFile(path) as archive:
        stored = {name for name in archive.namelist() if name.startswith("samples/")}
    if len(stored) == len(planned):
        return planned
    summaries = read_eval_log_sample_summaries(path)
    return {(summary.id, summary.epoch) for summary in summaries}


def _samples_of(log: _Log) -> Iterator[Any]:
    """Yield a log's chosen samples, of which only a few are in memory unless the log is JSON."""
    from inspect_ai.log import read_eval_log, read_eval_log_samples_by_id

    if log.path.suffix != ".eval":
        with _reading(log.path):
            samples = read_eval_log(log.path, resolve_attachments="core").samples or []
        by_key = {(sample.id, sample.epoch): sample for sample in samples}
        yield from (by_key[key] for key in log.keys)
        return
    for start in range(0, len(log.keys), _SAMPLES_AT_ONCE):
        keys = log.keys[start : start + _SAMPLES_AT_ONCE]
        with _reading(log.path):
            samples = read_eval_log_samples_by_id(log.path, keys, resolve_attachments="core")
        yield from samples
