"""The sample files that lm-evaluation-harness writes with `--log_samples`, alone or in a folder."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from psc_core.base.dependencies import depends_on
from psc_core.base.errors import PscError
from psc_core.corpus.columns import MODEL_COLUMN
from psc_core.corpus.importer import Importer, Source, as_labels
from psc_core.corpus.importers.item_ids import ItemIds
from psc_core.corpus.transcripts import read_entries
from psc_core.corpus.writers import as_given
from psc_core.io.table_reader import Row, first_row, read_rows

_COLUMNS = ("doc_id", "doc", "arguments", "resps")
_FILE_NAME = re.compile(r"samples_(?P<task>.+)_(?P<date>\d{4}-\d\d-\d\dT[\d.-]*\d)\.json")
_NOT_GENERATED = (
    "ranks given answers by their log-likelihood, so the model wrote no response. "
    "Run a task whose output_type is generate_until"
)


@dataclass(frozen=True)
class _Run:
    """What the name of a sample file, and the file of results beside it, say of it."""

    task: str
    model: str | None = None
    drops_reasoning: bool = False


class LmEvalSamples(Importer):
    """Gives a row for each response, with the metrics, the target and the document as labels."""

    def recognises(self, source: Source) -> bool:
        return bool(_sample_files(source))

    def rows(self, source: Source) -> Iterator[Row]:
        files = _sample_files(source)
        generated = [path for path in files if _is_generated(first_row(path))]
        if not generated:
            raise PscError(f"The task of {files[0]} {_NOT_GENERATED}.")
        ids = ItemIds()
        remarks = [
            f"{path.name} is left out. Its task {_NOT_GENERATED}."
            for path in files
            if path not in generated
        ]
        for path in generated:
            yield from _rows_of_file(path, ids, source.prompts, remarks)
        if not source.prompts:
            remarks.append(
                "lm-evaluation-harness does not record whether a response reached max_gen_toks, "
                "so those that were cut off there are taken for finished."
            )
        source.remarks.extend(dict.fromkeys(remarks))


def _sample_files(source: Source) -> list[Path]:
    files = source.files(".jsonl", ".jsonl.gz")
    return [path for path in files if first_row(path).keys() >= set(_COLUMNS)]


def _requests(sample: Row) -> list[list[Any]]:
    """Return the arguments of each request. Earlier releases wrote them as lists."""
    arguments = sample["arguments"]
    if isinstance(arguments, dict):
        requests = [arguments[f"gen_args_{number}"] for number in range(len(arguments))]
        return [[request[name] for name in sorted(request)] for request in requests]
    return arguments


def _is_generated(sample: Row) -> bool:
    """A request to generate has a prompt and settings, and one for a likelihood has only texts."""
    return all(len(request) > 1 and isinstance(request[1], dict) for request in _requests(sample))


def _rows_of_file(path: Path, ids: ItemIds, prompts: bool, remarks: list[str]) -> Iterator[Row]:
    run = _run_of(path)
    if run.drops_reasoning and not prompts:
        remarks.append(
            f"The harness removed the reasoning from the responses of {run.task}, because of "
            "think_end_token. They are read without it, which is not how the model wrote them."
        )
    if any(len(request) > 2 for request in _requests(first_row(path))):
        raise PscError(f"The task of {path} shows the model images or sound. psc reads only text.")
    metrics = _metrics_by_document(path)
    for _, sample in read_rows(path, _COLUMNS):
        scores = metrics.pop(sample["doc_id"], None)
        if scores is None:  # Each further filter repeats the document.
            continue
        labels = {"task": run.task, "doc_id": sample["doc_id"], "target": sample.get("target")}
        stem = ids.stem(run.task, sample["doc_id"], sample["doc"])
        answers = [
            (request[0], response)
            for request, responses in zip(_requests(sample), sample["resps"], strict=True)
            for response in responses
        ]
        if len(answers) > 1 and not prompts:
            scores = {f"overall_{name}": value for name, value in scores.items()}
            remarks.append(
                f"{run.task} has several responses to a document, and the harness scores only "
                "the document. Its metrics are therefore named overall_METRIC. To grade each "
                "response, use the target correct:target."
            )
        for number, (context, response) in enumerate(answers[:1] if prompts else answers, 1):
            row_id = ids.of_response(stem, number)
            row = {"id": row_id, **_prompt_columns(context, prompts), **labels}
            if not prompts:
                row |= {"completion": response, "finished": True, MODEL_COLUMN: run.model}
                row |= as_labels(scores, row)
            document = sample["doc"] if isinstance(sample["doc"], dict) else {}
            yield row | as_labels(document, row)


def _prompt_columns(context: Any, prompts: bool) -> Row:
    """Return the messages that an API was sent, or else the very text that the model was given."""
    if isinstance(context, list):  # The harness wraps their JSON in a tuple of one.
        messages = read_entries(context[0])
        return {"messages": messages if prompts else list(map(as_given, messages))}
    return {"prompt": context, "templated": True}


def _metrics_by_document(path: Path) -> dict[Any, Row]:
    """Return each document's metrics. If the task has several filters, their names are added."""
    by_filter: dict[Any, dict[str, Row]] = defaultdict(dict)
    for _, sample in read_rows(path, _COLUMNS):
        columns = list(sample)
        # Before the harness listed its metrics, they were what follows the responses.
        names = sample.get("metrics") or columns[columns.index("resps") + 1 :]
        values = {name: sample.get(name.lower()) for name in names}
        numbers = {name: value for name, value in values.items() if isinstance(value, int | float)}
        filters = by_filter[sample["doc_id"]]
        filters[sample.get("filter") or str(len(filters) + 1)] = numbers
    return {
        document: {
            name if len(filters) == 1 else f"{name}_{filter_name}": value
            for filter_name, numbers in filters.items()
            for name, value in numbers.items()
        }
        for document, filters in by_filter.items()
    }


def _run_of(path: Path) -> _Run:
    name = _FILE_NAME.match(path.name)
    if name is None:
        return _Run(path.name.partition(".")[0])
    for file in sorted(path.parent.glob(f"*_{name['date']}.json")):
        depends_on("path", str(file))
        results = json.loads(file.read_bytes())
        if isinstance(results, dict) and "config" in results:
            arguments = str(results["config"].get("model_args"))
            model = results.get("model_name") or ""
            # The harness makes a name up for a model whose arguments give none.
            is_named = bool(model) and model in arguments
            return _Run(name["task"], model if is_named else None, "think_end_token" in arguments)
    return _Run(name["task"])
