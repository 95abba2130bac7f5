"""`psc prompts`: from chunks of web text to writing prompts."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice

import pyarrow as pa

from psc_capture.corpus.choice import choose_writer
from psc_capture.corpus.table import TablePlan, open_output
from psc_capture.corpus.writers import Answer, Writer
from psc_capture.settings import WritePrompts
from psc_core import Document, Sampling
from psc_core.internal import Item, Row, read_items
from psc_core.kit import derive_seed, digest, note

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
"""A bracket of the instruction that the model has left as it was."""
_FORM = re.compile(r"Write an? [^[]+ titled [^[]+ which includes [^[]+ approximately [^[]+$")
"""A prompt with every part that the instruction asks for. The column `in_form` says which are."""


def plan_prompts(stage: WritePrompts) -> TablePlan[Item]:
    def chunks() -> Iterator[Item]:
        return islice(read_items(stage.chunks, stage.column), stage.limit)

    digests = [digest(chunk.id, chunk.text) for chunk in chunks()]
    writer = choose_writer(stage, Sampling(max_new_tokens=128))
    output = open_output(stage, "prompts", writer, _SCHEMA, digests, observed={})
    work = partial(_write_prompts, writer, stage.seed)
    return TablePlan(output, work, chunks, len(digests), stage.workers)


def _write_prompts(writer: Writer, seed: int, chunks: list[Item]) -> list[Row]:
    """A row for each chunk for which the model gives a prompt."""
    instructions = [
        Document(prompt=_INSTRUCTION.format(chunk=chunk.text[:_CHUNK_CHARACTERS]))
        for chunk in chunks
    ]
    seeds = [derive_seed(seed, chunk.id) for chunk in chunks]
    answers = writer.write(instructions, seeds, opening="Write a")
    rows: list[Row] = []
    for chunk, answer in zip(chunks, answers, strict=True):
        match = _PROMPT.search(answer.completion)
        if match and not _UNFILLED.search(match[0]):
            prompt = match[0].strip()
            rows.append({"id": chunk.id, "prompt": prompt, "in_form": bool(_FORM.match(prompt))})
    _report(chunks, answers, rows)
    return rows


def _report(chunks: list[Item], answers: list[Answer], rows: list[Row]) -> None:
    in_form = sum(row["in_form"] for row in rows)
    note(
        f"{len(chunks):,} chunks gave {len(rows):,} prompts, {in_form:,} of them in the full form."
    )
    refusals = [answer.server_error for answer in answers if answer.server_error]
    if refusals:
        note(f"The server refused {len(refusals):,} of the chunks: {refusals[0]}")
    shortened = sum(len(chunk.text) > _CHUNK_CHARACTERS for chunk in chunks)
    if shortened:
        note(
            f"Of {shortened:,} chunks, the model saw only the first {_CHUNK_CHARACTERS:,} "
            "characters."
        )
