"""`psc prompts`: from chunks of web text to writing prompts."""

import re

import pyarrow as pa

from psc_capture.corpus.responses import write_for_each
from psc_capture.corpus.writers import Writer
from psc_capture.stages import WritePrompts
from psc_core import Sampling
from psc_core.kit import Item, Row, derive_seed, note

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


def write_prompt_table(stage: WritePrompts) -> bool:
    sampling = Sampling(max_new_tokens=128, temperature=stage.temperature)
    return write_for_each(stage, stage.chunks, sampling, "prompts", _SCHEMA, _prompts)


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
