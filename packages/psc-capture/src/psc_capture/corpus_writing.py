"""`psc generate`: from prompts to a corpus."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path

import pyarrow as pa

from psc_capture.writers import Writer, choose_writer
from psc_core.corpus import CORPUS_SCHEMA, Item, read_items
from psc_core.errors import PscError
from psc_core.models import ModelSpec, Sampling
from psc_core.parts import ALONE, Workers, run_parts
from psc_core.provenance import Provenance, derive_seed, digest
from psc_core.table_output import TableOutput
from psc_core.tables import Row

_PART_SIZE = 512


def generate(
    prompts: str | Path,
    model: str | ModelSpec,
    output: str | Path,
    *,
    column: str = "prompt",
    limit: int | None = None,
    max_new_tokens: int = 1024,
    temperature: float = 0.3,
    top_k: int = 50,
    seed: int = 0,
    api_base: str | None = None,
    concurrency: int = 32,
    workers: Workers = ALONE,
) -> bool:
    """Have a model answer each prompt. Run it again to resume.

    With `api_base`, an OpenAI-compatible server writes, `concurrency` responses at a time. Returns
    whether the corpus is complete, which it is unless other shards have yet to finish.
    """
    sampling = Sampling(
        max_new_tokens=max_new_tokens, temperature=temperature, top_k=top_k, one_paragraph=False
    )

    def open_writer() -> Writer:
        writer = choose_writer(model, sampling, api_base, concurrency, bool(workers.ray))
        # Now, since mending a prompt later would change the input and void the finished parts.
        for item in islice(read_items(prompts, column), limit):
            if not writer.fits(item.text):
                raise PscError(
                    f"{prompts}: the prompt {item.text[:40]!r}... is too long for the model."
                )
        return writer

    return write_for_each(
        "corpus",
        CORPUS_SCHEMA,
        _documents,
        open_writer,
        source=(Path(prompts), column, limit),
        output=Path(output),
        seed=seed,
        workers=workers,
    )


def _documents(writer: Writer, seed: int, items: list[Item]) -> list[Row]:
    written = writer.write(
        [one.text for one in items], [derive_seed(seed, one.id) for one in items]
    )
    return [
        {"id": item.id, "prompt": item.text, **row}
        for item, row in zip(items, written, strict=True)
    ]


def write_for_each(
    kind: str,
    schema: pa.Schema,
    work: Callable[[Writer, int, list[Item]], list[Row]],
    open_writer: Callable[[], Writer],
    *,
    source: tuple[Path, str, int | None],
    output: Path,
    seed: int,
    workers: Workers,
) -> bool:
    """The stage that `generate` and `write_prompts` share. `source` is a file, column and limit."""
    path, column, limit = source
    # The whole file is read first, so that a bad row is found before the model is.
    hashes = [digest(item.id, item.text) for item in islice(read_items(path, column), limit)]
    writer = open_writer()
    settings = {"rows": len(hashes), "input": digest(hashes), "seed": seed}
    provenance = Provenance(
        format=kind, settings=writer.settings | asdict(writer.sampling) | settings
    )
    size = workers.part_size or _PART_SIZE
    return run_parts(
        kind,
        partial(work, writer, seed),
        islice(read_items(path, column), limit),
        total=len(hashes),
        part_size=size,
        output=TableOutput(output, schema, provenance, size),
        workers=workers,
    )
