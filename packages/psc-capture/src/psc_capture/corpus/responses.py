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
from psc_capture.stages import Generate, WritePrompts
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
        keys = "max_new_tokens", "temperature", "top_k", "one_paragraph"
        resolved = writer.settings | {key: getattr(writer.sampling, key) for key in keys}
        resolved |= {"rows": len(hashes), "input": kit.digest(hashes)}
        kind = "corpus" if isinstance(stage, Generate) else "prompts"
        provenance = kit.Provenance.of(stage, resolved, writer.content | observed, format=kind)
        size = stage.workers.part_size or _PART_SIZE
        output = kit.TableOutput(Path(stage.output), schema, provenance, size)
        return cls(stage, output, partial(work, writer, stage.seed), items, len(hashes))

    def status(self) -> str:
        return kit.parts_left(self.output, self.total)

    def write(self) -> bool:
        label, workers = self.output.provenance.format, self.stage.workers
        return kit.run_parts(label, self.work, self.items(), self.total, self.output, workers)


def plan_corpus(stage: Generate) -> TablePlan:
    prompts = kit.Corpus(stage.prompts, stage.column, prompts=True)

    def documents() -> Iterator[Document]:
        for [prompt] in islice(prompts, stage.limit):
            for sample in range(1, stage.samples + 1):
                name = prompt.id + f"~s{sample}" * (sample > 1)
                yield stage.prompted(prompt).model_copy(update={"id": name})

    # The whole file is read first, so that a bad row is found before the model is.
    labels = prompts.labels.schema
    sampling = Sampling(
        max_new_tokens=stage.max_new_tokens,
        temperature=stage.temperature,
        top_k=stage.top_k,
        one_paragraph=False,
    )
    writer = choose_writer(stage, sampling)
    hashes, needed = [], set[str]()
    for one in documents():
        # Now, since mending a prompt later would change the input and void the finished parts.
        if fault := writer.fault(one):
            raise PscError(f"{stage.prompts}: the prompt {one.prompt[:40]!r}... {fault}.")
        context = {key: value for key, value in _context(one).items() if value}
        needed |= context.keys()
        context.pop("group", None)
        hashes.append(kit.digest(one.id, one.prompt, *[context] * bool(context)))
    thoughts = [pa.field("reasoning", pa.string())] * bool(stage.api_base)
    schema = [*kit.CORPUS_SCHEMA, *thoughts, *(f for f in _CONTEXT if f.name in needed), *labels]
    extras = kit.digest_all((one.group, one.labels) for one in documents())
    return TablePlan.of(
        stage, writer, pa.schema(schema), _rows, documents, hashes, labels_and_groups=extras
    )


def _context(document: Document) -> kit.Row:
    """All that `psc capture` needs to show the model the same again."""
    spelt = {"messages": document.history, "template_options": document.template_options}
    return {
        "system": document.system or None,
        "templated": document.templated,
        "group": document.group or None,
        **{key: json.dumps(v, ensure_ascii=False) if v else None for key, v in spelt.items()},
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
