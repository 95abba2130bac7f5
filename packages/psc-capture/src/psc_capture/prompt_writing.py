"""`psc prompts`: from chunks of web text to writing prompts."""

import re
from functools import partial
from pathlib import Path

import pyarrow as pa

from psc_capture.corpus_writing import write_for_each
from psc_capture.writers import Writer, choose_writer
from psc_core.corpus import Item
from psc_core.models import ModelSpec, Sampling
from psc_core.parts import ALONE, Workers
from psc_core.provenance import derive_seed
from psc_core.tables import Row
from psc_core.terminal import note

_SCHEMA = pa.schema({"id": pa.string(), "prompt": pa.string(), "in_form": pa.bool_()})
_CHUNK_CHARACTERS = 2000
_INSTRUCTION = """\
Here is the start of a text.

<text>
{chunk}
</text>

In one sentence, give the instruction that a writer would have needed to produce that text. \
Use this form, fill in the brackets from the text, and add nothing else:
Write a [type of text], titled "[title]", which includes [three topics], approximately [length]."""
_PROMPT = re.compile(r"\bWrite an? \S.*")
_UNFILLED = re.compile(r"\[(type of text|title|three topics|length)]")
_FORM = re.compile(r"Write an? [^[]+ titled [^[]+ which includes [^[]+ approximately [^[]+$")


def write_prompts(
    chunks: str | Path,
    model: str | ModelSpec,
    output: str | Path,
    *,
    column: str = "text",
    limit: int | None = None,
    temperature: float = 0.3,
    seed: int = 0,
    api_base: str | None = None,
    concurrency: int = 32,
    workers: Workers = ALONE,
) -> bool:
    """Have a model turn the start of each chunk into a prompt. Otherwise like `generate`."""
    sampling = Sampling(max_new_tokens=128, temperature=temperature)
    return write_for_each(
        "prompts",
        _SCHEMA,
        _prompts,
        partial(choose_writer, model, sampling, api_base, concurrency, bool(workers.ray)),
        source=(Path(chunks), column, limit),
        output=Path(output),
        seed=seed,
        workers=workers,
    )


def _prompts(writer: Writer, seed: int, chunks: list[Item]) -> list[Row]:
    asked = [_INSTRUCTION.format(chunk=chunk.text[:_CHUNK_CHARACTERS]) for chunk in chunks]
    replies = writer.write(asked, [derive_seed(seed, one.id) for one in chunks], opening="Write a")
    rows: list[Row] = []
    for chunk, reply in zip(chunks, replies, strict=True):
        match = _PROMPT.search(reply["completion"])
        if match and not _UNFILLED.search(match[0]):
            prompt = match[0].strip()
            rows.append({"id": chunk.id, "prompt": prompt, "in_form": bool(_FORM.match(prompt))})
    in_form = sum(row["in_form"] for row in rows)
    note(
        f"{len(chunks):,} chunks gave {len(rows):,} prompts, {in_form:,} of them in the full form."
    )
    return rows
