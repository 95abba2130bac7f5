"""`psc generate`: from prompts to a corpus."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from psc_capture.corpus.writers import Writer, choose_writer
from psc_capture.settings import Generate, WritePrompts
from psc_core import Document, PscError, Sampling, kit

_PART_SIZE = 512
_CONTEXT = pa.schema(
    {
        "system": pa.string(),
        "messages": pa.json_(),
        "template_options": pa.json_(),
        "templated": pa.bool_(),
        "group": pa.string(),
    }
)
"""The columns that a corpus has only if some prompt needs them."""
_SERVED = pa.schema({"reasoning": pa.string(), "server_error": pa.string()})
"""The columns that it has only if a server wrote it."""


@dataclass
class TablePlan:
    """A table that a model is to write, with a row or none for each item."""

    stage: Generate | WritePrompts
    output: kit.TableOutput
    work: Callable[[list[Any]], list[kit.Row]]
    items: Callable[[], Iterator[Any]]
    total: int

    @classmethod
    def of(
        cls,
        stage: Generate | WritePrompts,
        writer: Writer,
        schema: pa.Schema,
        work: Callable[[Writer, int, list[Any]], list[kit.Row]],
        items: Callable[[], Iterator[Any]],
        hashes: list[str],
        **observed: Any,
    ) -> "TablePlan":
        keys = "max_new_tokens", *Sampling.NEUTRAL, "one_paragraph"
        resolved = writer.settings | {key: getattr(writer.sampling, key) for key in keys}
        resolved |= {"rows": len(hashes), "input": kit.digest(hashes)}
        kind = "corpus" if isinstance(stage, Generate) else "prompts"
        provenance = kit.Provenance.of(stage, resolved, writer.content | observed, format=kind)
        size = stage.workers.part_size or _PART_SIZE
        output = kit.TableOutput(Path(stage.output), schema, provenance, size)
        if stage.api_base and not output.whole:
            _require_sampling_was_sent(output.path)
        return cls(stage, output, partial(work, writer, stage.seed), items, len(hashes))

    def status(self) -> str:
        return kit.parts_left(self.output, self.total)

    def write(self) -> bool:
        label, workers = self.output.provenance.format, self.stage.workers
        whole = kit.run_parts(label, self.work, self.items(), self.total, self.output, workers)
        if whole and isinstance(self.stage, Generate):
            _report_endings(self.stage)
        return whole


def _require_sampling_was_sent(path: Path) -> None:
    """Parts that record no top-p were sampled with the server's own, and must not be mixed in."""
    earlier = kit.earlier_provenance(path)
    if earlier and "top_p" not in earlier.settings:
        raise PscError(
            f"{path} was begun with the server's own top-p, min-p and penalties.\n"
            f"Choose another output, or delete {path}.parts. In a study, use --redo."
        )


def _report_endings(stage: Generate) -> None:
    """Says how many responses of the whole corpus were cut off, and how many prompts refused."""
    total, cut_off, refusals = 0, 0, []
    for _, row in kit.read_rows(Path(stage.output), ["finished"]):
        total += 1
        if row.get("server_error"):
            refusals.append(row["server_error"])
        elif not row["finished"]:
            cut_off += 1
    if len(refusals) == total:
        # It holds no response, and would pass for a finished corpus.
        kit.remove_paths(kit.table_files(Path(stage.output)))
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


def plan_corpus(stage: Generate) -> TablePlan:
    stage.check()
    prompts = kit.Corpus(stage.prompts, stage.column, prompts=True)

    def documents() -> Iterator[Document]:
        for [prompt] in islice(prompts, stage.limit):
            for sample in range(1, stage.samples + 1):
                name = prompt.id if sample == 1 else f"{prompt.id}~s{sample}"
                yield stage.prompted(prompt).model_copy(update={"id": name})

    # The whole file is read first, so that a bad row is found before the model is.
    labels = prompts.labels.schema
    writer = choose_writer(
        stage, Sampling(max_new_tokens=stage.max_new_tokens, one_paragraph=False)
    )
    hashes, needed = [], set[str]()
    for document in documents():
        # Now, since mending a prompt later would change the input and void the finished parts.
        if fault := writer.fault(document):
            raise PscError(f"{stage.prompts}: the prompt {document.prompt[:40]!r}... {fault}.")
        context = {key: value for key, value in _context(document).items() if value}
        needed |= context.keys()
        context.pop("group", None)
        if context:
            hashes.append(kit.digest(document.id, document.prompt, context))
        else:
            hashes.append(kit.digest(document.id, document.prompt))
    columns = list(kit.CORPUS_SCHEMA)
    if stage.api_base:
        columns += _SERVED
    columns += [column for column in _CONTEXT if column.name in needed]
    schema = pa.schema([*columns, *labels])
    extras = kit.digest_all((document.group, document.labels) for document in documents())
    return TablePlan.of(stage, writer, schema, _rows, documents, hashes, labels_and_groups=extras)


def _context(document: Document) -> kit.Row:
    """All that `psc capture` needs to show the model the same again."""
    spelt = {"messages": document.history, "template_options": document.template_options}
    return {
        "system": document.system or None,
        "templated": document.templated,
        "group": document.group or None,
        **{
            key: json.dumps(v, ensure_ascii=False, default=str) if v else None
            for key, v in spelt.items()
        },
    }


def _rows(writer: Writer, seed: int, documents: list[Document]) -> list[kit.Row]:
    written = writer.write(documents, [kit.derive_seed(seed, one.id) for one in documents])
    return [
        {"id": one.id, "prompt": None if one.history else one.prompt}
        | row
        | _context(one)
        | one.labels
        for one, row in zip(documents, written, strict=True)
    ]
