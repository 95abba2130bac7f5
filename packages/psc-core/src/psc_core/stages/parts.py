"""Runs a long stage as numbered parts, each written once and whole.

A part's content depends only on its number. That one fact gives resuming (skip the parts that
exist), job arrays (take every Nth part) and Ray (hand the parts to workers).
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol, TypeVar

from psc_core.base.terminal import Bar, note, progress
from psc_core.io.part_sizes import even_sizes
from psc_core.stages.ray_cluster import run_on_ray
from psc_core.stages.workers import ALONE, Workers

T = TypeVar("T")


class Output(Protocol):
    """A table or a store that is written in numbered parts."""

    part_size: int
    """The most items in a part. Unless `sizes` are given, each but the last has so many."""

    @property
    def whole(self) -> bool:
        """Whether the output is finished."""

    def has(self, part: int) -> bool:
        """Return whether this part has been written."""

    def write(self, part: int, result: Any) -> None:
        """Save what the work gave for the items of this part."""

    def finish(self, parts: int) -> None:
        """Close the output. This is called once every part exists, perhaps by several processes."""


def chunked(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield the items in lists of `size`, of which the last may be shorter."""
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def chunked_by_weight(
    items: Iterable[T], weight_of: Callable[[T], int], enough: int
) -> Iterator[list[T]]:
    """Yield runs of items, each of which ends once their weights add up to `enough`."""
    chunk: list[T] = []
    weight = 0
    for item in items:
        chunk.append(item)
        weight += weight_of(item)
        if weight >= enough:
            yield chunk
            chunk = []
            weight = 0
    if chunk:
        yield chunk


def cut(items: Iterable[T], sizes: Iterable[int]) -> Iterator[list[T]]:
    """Yield the items in lists of these sizes."""
    iterator = iter(items)
    for size in sizes:
        yield list(islice(iterator, size))


@dataclass(frozen=True)
class _Task:
    """Does and writes one part, here or on a Ray worker. It returns the number of items."""

    work: Callable[[Any], Any]
    output: Output

    def __call__(self, part: int, items: list[Any]) -> int:
        if not self.output.has(part):
            self.output.write(part, self.work(items))
        return len(items)


def parts_left(output: Output, total: int, sizes: Sequence[int] | None = None) -> str:
    """Say how far an output of `total` items has come, or return "" if it is finished."""
    parts = len(sizes or even_sizes(total, output.part_size))
    done = sum(output.has(part) for part in range(parts))
    return "" if output.whole else f"{done} of its {parts} parts are done"


def run_parts(
    label: str,
    work: Callable[[list[T]], Any],
    items: Iterable[T],
    total: int,
    output: Output,
    workers: Workers = ALONE,
    sizes: Sequence[int] | None = None,
) -> bool:
    """Do this process's share of what `output` lacks. Returns whether the output is complete.

    `sizes` are the numbers of items in the parts, if those are not even.
    """
    sizes = sizes or even_sizes(total, output.part_size)
    parts = len(sizes)
    index, count = workers.shard
    to_do = {part for part in range(index % count, parts, count) if not output.has(part)}
    if to_do:
        chunks = ((part, chunk) for part, chunk in enumerate(cut(items, sizes)) if part in to_do)
        items_to_do = sum(sizes[part] for part in to_do)
        with progress(label, items_to_do) as bar:
            _run_tasks(_Task(work, output), chunks, workers, bar)
    missing = sum(not output.has(part) for part in range(parts))
    if missing:
        note(f"Shard {index}/{count} is done. {missing} of {parts} parts wait for other shards.")
        return False
    output.finish(parts)
    return True


def _run_tasks(
    task: _Task, chunks: Iterable[tuple[int, list[Any]]], workers: Workers, bar: Bar
) -> None:
    if workers.ray:
        for items_done in run_on_ray(task, chunks, workers.ray, workers.ray_gpus):
            bar.advance(items_done)
        return
    for part, chunk in chunks:
        with bar.step(len(chunk)):
            task(part, chunk)
