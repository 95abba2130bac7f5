"""`psc generate`: from prompts to a corpus."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from pathlib import Path

import pyarrow as pa

from psc_capture.corpus.writers import Writer, choose_writer
from psc_capture.stages import Generate, WritePrompts
from psc_core import PscError, Sampling, kit

_PART_SIZE = 512


def write_corpus(stage: Generate) -> bool:
    sampling = Sampling(temperature=stage.temperature, top_k=stage.top_k, one_paragraph=False)
    sampling = replace(sampling, max_new_tokens=stage.max_new_tokens)
    return write_for_each(stage, stage.prompts, sampling, "corpus", kit.CORPUS_SCHEMA, _documents)


def _documents(writer: Writer, seed: int, items: list[kit.Item]) -> list[kit.Row]:
    written = writer.write(
        [one.text for one in items], [kit.derive_seed(seed, one.id) for one in items]
    )
    return [
        {"id": item.id, "prompt": item.text, **row}
        for item, row in zip(items, written, strict=True)
    ]


def write_for_each(
    stage: Generate | WritePrompts,
    source: kit.Location,
    sampling: Sampling,
    kind: str,
    schema: pa.Schema,
    work: Callable[[Writer, int, list[kit.Item]], list[kit.Row]],
) -> bool:
    """The work that `psc generate` and `psc prompts` share."""

    def items() -> Iterator[kit.Item]:
        return islice(kit.read_items(source, stage.column), stage.limit)

    # The whole file is read first, so that a bad row is found before the model is.
    hashes = [kit.digest(item.id, item.text) for item in items()]
    writer = choose_writer(stage, sampling)
    # Now, since mending a prompt later would change the input and void the finished parts.
    for item in (item for item in items() if kind == "corpus" and not writer.fits(item.text)):
        raise PscError(f"{source}: the prompt {item.text[:40]!r}... is too long for the model.")
    resolved = (
        writer.settings | asdict(sampling) | {"rows": len(hashes), "input": kit.digest(hashes)}
    )
    provenance = kit.Provenance.of(stage, resolved, format=kind)
    size = stage.workers.part_size or _PART_SIZE
    output = kit.TableOutput(Path(stage.output), schema, provenance, size)
    work_on = partial(work, writer, stage.seed)
    return kit.run_parts(kind, work_on, items(), len(hashes), output, stage.workers)
