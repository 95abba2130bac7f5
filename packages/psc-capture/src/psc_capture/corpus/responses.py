"""`psc generate`: from prompts to a corpus."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from psc_capture.corpus.choice import choose_writer
from psc_capture.corpus.table import TablePlan, open_output
from psc_capture.corpus.writers import Writer
from psc_capture.settings import Generate
from psc_core import Document, PscError, Sampling, internal, kit

_CONTEXT_COLUMNS = pa.schema(
    {
        "system": pa.string(),
        "messages": pa.json_(),
        "template_options": pa.json_(),
        "templated": pa.bool_(),
        "group": pa.string(),
    }
)
"""The columns that a corpus has only if some prompt needs them."""
_SERVER_COLUMNS = pa.schema(
    {"reasoning": pa.string(), "server_error": pa.string(), "tool_calls": pa.json_()}
)
"""The columns that a corpus has only if a server wrote it."""


def write_corpus(stage: Generate) -> bool:
    """Write this worker's parts of the corpus. Returns whether it is complete."""
    is_complete = plan_corpus(stage).write()
    if is_complete:
        _report_endings(stage)
    return is_complete


def plan_corpus(stage: Generate) -> TablePlan[Document]:
    stage.check()
    prompts = internal.Corpus(stage.prompts, stage.column, prompts=True)
    # This reads the whole file, so that a bad row is found before the model is opened.
    label_columns = prompts.labels.schema
    stopping = Sampling(max_new_tokens=stage.max_new_tokens, one_paragraph=False)
    writer = choose_writer(stage, stopping)

    def documents() -> Iterator[Document]:
        for [prompt] in islice(prompts, stage.limit):
            for sample in range(1, stage.samples + 1):
                sample_id = prompt.id if sample == 1 else f"{prompt.id}~s{sample}"
                yield stage.prompted(prompt).model_copy(update={"id": sample_id})

    digests = []
    context_names: set[str] = set()
    for document in documents():
        # All are checked first: mending a prompt later would void the finished parts.
        fault = writer.fault(document)
        if fault:
            raise PscError(f"{stage.prompts}: the prompt {document.prompt[:40]!r}... {fault}.")
        context_names.update(name for name, value in _context(document).items() if value)
        digests.append(_prompt_digest(document))

    columns = list(internal.CORPUS_SCHEMA)
    if stage.api_base:
        columns += _SERVER_COLUMNS
    columns += [column for column in _CONTEXT_COLUMNS if column.name in context_names]
    schema = pa.schema([*columns, *label_columns])
    labels_and_groups = internal.digest_all(
        (document.group, document.labels) for document in documents()
    )
    observed = {"labels_and_groups": labels_and_groups}
    # A prompt's samples stay in one part, where they share its keys and values.
    groups = [stage.samples] * (len(digests) // stage.samples)
    output = open_output(stage, "corpus", writer, schema, digests, observed, groups)
    work = partial(_answer, writer, stage.seed)
    return TablePlan(output, work, documents, len(digests), stage.workers)


def _prompt_digest(document: Document) -> str:
    """A digest of all that decides a document's response."""
    context = {name: value for name, value in _context(document).items() if value}
    context.pop("group", None)
    if context:
        return kit.digest(document.id, document.prompt, context)
    return kit.digest(document.id, document.prompt)


def _context(document: Document) -> internal.Row:
    """The columns with which `psc capture` can show the model the same prompt again."""
    return {
        "system": document.system or None,
        "templated": document.templated,
        "group": document.group or None,
        "messages": _json_unless_empty(document.history),
        "template_options": _json_unless_empty(document.template_options),
    }


def _json_unless_empty(value: Any) -> str | None:
    return json.dumps(value, ensure_ascii=False, default=str) if value else None


def _answer(writer: Writer, seed: int, documents: list[Document]) -> list[internal.Row]:
    seeds = [kit.derive_seed(seed, document.id) for document in documents]
    return [
        {
            "id": document.id,
            "prompt": None if document.history else document.prompt,
            **answer.columns(),
            **_context(document),
            **document.labels,
        }
        for document, answer in zip(documents, writer.write(documents, seeds), strict=True)
    ]


def _report_endings(stage: Generate) -> None:
    """Say how many responses of the whole corpus were cut off, and how many prompts refused."""
    total = 0
    cut_off = 0
    refusals = []
    for _, row in kit.read_rows(Path(stage.output), ["finished"]):
        total += 1
        if row.get("server_error"):
            refusals.append(row["server_error"])
        elif not row["finished"]:
            cut_off += 1
    if len(refusals) == total:
        # It holds no response, and would pass for a finished corpus.
        internal.remove_paths(internal.table_files(Path(stage.output)))
        raise PscError(f"The server at --api-base refused every prompt: {refusals[0]}")
    if refusals:
        kit.note(
            f"The server refused {len(refusals):,} of {total:,} prompts. Their rows have no "
            f"response, and the column server_error says why: {refusals[0]}"
        )
    summary = f"{cut_off:,} of {total - len(refusals):,} responses were cut off."
    if cut_off:
        summary += f" --max-new-tokens is {stage.max_new_tokens:,}."
    kit.note(summary)
