"""Runs a long stage as numbered parts, each written once and whole.

A part's content depends only on its number. That one fact gives resuming (skip the parts that
exist), job arrays (take every Nth part) and Ray (hand the parts to workers).
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol, TypeVar

from psc_core.base.terminal import note, progress
from psc_core.stages.ray_cluster import run_on_ray
from psc_core.stages.workers import ALONE, Workers

T = TypeVar("T")


class Output(Protocol):
    part_size: int

    @property
    def whole(self) -> bool: ...

    def has(self, part: int) -> bool: ...

    def write(self, part: int, result: Any) -> None: ...

    def finish(self, parts: int) -> None:
        """Called once every part exists, perhaps by several processes."""


def chunked(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


@dataclass(frozen=True)
class _Task:
    work: Callable[[Any], Any]
    output: Output

    def __call__(self, part: int, items: list[Any]) -> int:
        if not self.output.has(part):
            self.output.write(part, self.work(items))
        return len(items)


def parts_left(output: Output, total: int) -> str:
    """A stage's `status`, for an output of `total` items."""
    parts = -(-total // output.part_size)
    done = sum(map(output.has, range(parts)))
    return "" if output.whole else f"{done} of its {parts} parts are done"


def run_parts(
    label: str,
    work: Callable[[list[T]], Any],
    items: Iterable[T],
    total: int,
    output: Output,
    workers: Workers = ALONE,
) -> bool:
    """Do this process's share of what `output` lacks. Returns whether the output is complete."""
    part_size, (index, count) = output.part_size, workers.shard
    parts = -(-total // part_size)
    mine = {part for part in range(index % count, parts, count) if not output.has(part)}
    if mine:
        todo = ((p, chunk) for p, chunk in enumerate(chunked(items, part_size)) if p in mine)
        task = _Task(work, output)
        with progress(label, sum(min(part_size, total - p * part_size) for p in mine)) as bar:
            if workers.ray:
                for size in run_on_ray(task, todo, workers.ray, workers.ray_gpus):
                    bar.advance(size)
            else:
                for part, chunk in todo:
                    with bar.step(len(chunk)):
                        task(part, chunk)
    missing = sum(not output.has(part) for part in range(parts))
    if missing:
        note(f"Shard {index}/{count} is done. {missing} of {parts} parts wait for other shards.")
        return False
    output.finish(parts)
    return True
