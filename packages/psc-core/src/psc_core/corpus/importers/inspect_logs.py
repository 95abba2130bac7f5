"""Inspect's logs, as `.eval` or JSON, alone or in a folder."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from psc_core.base.errors import PscError
from psc_core.base.missing_package import require_extra
from psc_core.corpus.columns import MODEL_COLUMN
from psc_core.corpus.importer import Importer, Source, as_labels
from psc_core.corpus.importers.inspect_files import log_files, read_samples
from psc_core.corpus.importers.inspect_transcript import first_prompt, has_response, inspect_row
from psc_core.corpus.importers.item_ids import ItemIds
from psc_core.io.table_reader import Row

_GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0}
"""Correct, partial, incorrect and no answer, as Inspect's metrics count them."""
_ERROR_LENGTH = 300
_REMARKS_ON_SAMPLES = {
    "unanswered": "are left out, since the model wrote nothing in them",
    "invalidated": "are left out, since they have been invalidated",
    "error": "ended in an error, which the label `sample_error` gives. They are read up to it",
    "limit": "were stopped by a limit, which the label `limit` names",
    "unparsed": "have a tool call that Inspect could not parse. It is read without its arguments",
}


class InspectLogs(Importer):
    """Gives a row for each epoch of each sample, with its scores, target and metadata as labels."""

    def recognises(self, source: Source) -> bool:
        return bool(log_files(source))

    def rows(self, source: Source) -> Iterator[Row]:
        require_extra("inspect_ai", "Reading Inspect's logs", "psc-core[inspect]")
        total = 0
        ids = ItemIds()
        prompted: set[str] = set()
        counts = Counter[str]()
        for spec, sample in read_samples(source):
            total += 1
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
        for kind, remark in _REMARKS_ON_SAMPLES.items():
            if counts[kind]:
                source.remarks.append(f"{counts[kind]:,} of the {total:,} samples {remark}.")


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
        of_request = row.get("template_options") or {}
        row["template_options"] = {"enable_thinking": thinking} | of_request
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
    scores: Row = {}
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
