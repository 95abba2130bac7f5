"""Runs a long stage as numbered parts, each written once and whole.

A part's content depends only on its number. That one fact gives resuming (skip the parts that
exist), job arrays (take every Nth part) and Ray (hand the parts to workers).
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol, TypeVar

from psc_core.errors import PscError
from psc_core.ray_cluster import run_on_ray
from psc_core.terminal import note, progress

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Workers:
    """Who does the parts of a stage. By default, this process does them all."""

    shard: tuple[int, int] = (0, 1)
    """`(I, N)`: do every Nth part, from the Ith. I may run from 0 to N - 1 or from 1 to N."""
    ray: str | None = None
    """The address of a Ray cluster whose nodes all see the output's folder."""
    ray_gpus: float = 1
    """GPUs for each Ray worker, if the cluster has any."""
    part_size: int | None = None
    """Rows in a part. Every process on one output must use the same."""

    def __post_init__(self) -> None:
        index, count = self.shard
        if not 0 <= index <= count or count < 1:
            raise PscError(f"There is no shard {index}/{count}: I/N needs I from 0 to N.")


ALONE = Workers()


class Output(Protocol):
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


def run_parts(
    label: str,
    work: Callable[[list[T]], Any],
    items: Iterable[T],
    *,
    total: int,
    part_size: int,
    output: Output,
    workers: Workers,
) -> bool:
    """Do this process's share of what `output` lacks. Returns whether the output is complete."""
    parts = -(-total // part_size)
    index, count = workers.shard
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
