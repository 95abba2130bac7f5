"""A table that a model writes in resumable parts, for `psc prompts` and `psc generate` alike."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import pyarrow as pa

from psc_capture.corpus.writers import Writer
from psc_capture.settings import Generate, WritePrompts
from psc_core import PscError, Workers, internal, kit

_PART_SIZE = 512

Item = TypeVar("Item")


@dataclass(frozen=True)
class TablePlan(Generic[Item]):
    """The work that fills a table, with a row or none for each item."""

    output: internal.TableOutput
    work: Callable[[list[Item]], list[internal.Row]]
    items: Callable[[], Iterator[Item]]
    """Reads the items anew at each call, so that they are never all in memory."""
    total: int
    workers: Workers

    def status(self) -> str:
        return internal.parts_left(self.output, self.total, self.output.part_sizes)

    def write(self) -> bool:
        """Write this worker's parts. Returns whether the table is complete."""
        label = self.output.provenance.format
        sizes = self.output.part_sizes
        return internal.run_parts(
            label, self.work, self.items(), self.total, self.output, self.workers, sizes
        )


class _Output(internal.TableOutput):
    later_columns = ("tool_calls",)


def open_output(
    stage: Generate | WritePrompts,
    format: str,
    writer: Writer,
    schema: pa.Schema,
    item_digests: list[str],
    observed: dict[str, Any],
    groups: Sequence[int] = (),
) -> internal.TableOutput:
    """The stage's output, which records the writer, its sampling and a digest of the items."""
    resolved = {
        **writer.settings,
        "max_new_tokens": writer.sampling.max_new_tokens,
        **writer.sampling.distribution,
        "one_paragraph": writer.sampling.one_paragraph,
        "rows": len(item_digests),
        "input": kit.digest(item_digests),
    }
    provenance = kit.Provenance.of(stage, resolved, writer.content | observed, format=format)
    part_size = stage.workers.part_size or _PART_SIZE
    output = _Output(Path(stage.output), schema, provenance, part_size, groups)
    if stage.api_base and not output.whole:
        _require_sampling_was_sent(output.path)
    return output


def _require_sampling_was_sent(path: Path) -> None:
    """Refuse to resume parts that record no top-p: the server sampled those by its defaults."""
    earlier = internal.earlier_provenance(path)
    if earlier and "top_p" not in earlier.settings:
        raise PscError(
            f"{path} was begun with the server's own top-p, min-p and penalties.\n"
            f"Choose another output, or delete {path}.parts. In a study, use --redo."
        )
