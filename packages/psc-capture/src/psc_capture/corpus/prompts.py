"""`psc prompts`: from chunks of web text to writing prompts."""

import re
from collections.abc import Iterator
from itertools import islice

import pyarrow as pa

from psc_capture.corpus.responses import TablePlan
from psc_capture.corpus.writers import Writer, choose_writer
from psc_capture.settings import WritePrompts
from psc_core import Document, Sampling
from psc_core.kit import Item, Row, derive_seed, digest, note, read_items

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


def plan_prompts(stage: WritePrompts) -> TablePlan:
    def chunks() -> Iterator[Item]:
        return islice(read_items(stage.chunks, stage.column), stage.limit)

    hashes = [digest(chunk.id, chunk.text) for chunk in chunks()]
    writer = choose_writer(stage, Sampling(max_new_tokens=128))
    return TablePlan.of(stage, writer, _SCHEMA, _prompts, chunks, hashes)


def _prompts(writer: Writer, seed: int, chunks: list[Item]) -> list[Row]:
    asked = [
        Document(prompt=_INSTRUCTION.format(chunk=one.text[:_CHUNK_CHARACTERS])) for one in chunks
    ]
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
    if refusals := [reply["server_error"] for reply in replies if reply.get("server_error")]:
        note(f"The server refused {len(refusals):,} of the chunks: {refusals[0]}")
    if long := sum(len(chunk.text) > _CHUNK_CHARACTERS for chunk in chunks):
        note(f"Of {long:,} chunks, the model saw only the first {_CHUNK_CHARACTERS:,} characters.")
    return rows
