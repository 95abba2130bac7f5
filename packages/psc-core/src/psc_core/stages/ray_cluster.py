"""Hands the parts of a stage to a Ray cluster."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from uuid import uuid4

from psc_core.base.errors import PscError, first_line
from psc_core.base.missing_package import not_installed

_RETRIES = 5
_task_of_this_worker: dict[str, Callable[..., int]] = {}


def run_on_ray(
    task: Callable[..., int], arguments: Iterable[tuple[Any, ...]], address: str, gpus: float
) -> Iterator[int]:
    """Yields each call's result as it ends. The call of a worker that dies is run again."""
    # Under `uv run`, Ray would upload the current folder, stores and all, and reinstall psc.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    try:
        import ray
    except ImportError:
        raise not_installed("--ray", "psc-capture[ray]") from None
    ours = not ray.is_initialized()
    try:
        if ours:
            ray.init(address=address, logging_level="ERROR", log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise PscError(f"Could not reach Ray at {address}: {first_line(error)}") from error
    try:
        yield from _run(ray, task, arguments, gpus)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        if isinstance(cause, PscError):
            raise cause from None
        raise PscError(f"A Ray worker failed: {first_line(cause)}\nRun again to resume.") from error
    finally:
        if ours:
            ray.shutdown()


def _run(
    ray: Any, task: Callable[..., int], arguments: Iterable[tuple[Any, ...]], gpus: float
) -> Iterator[int]:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cpus = [node["CPU"] for node in nodes if node.get("CPU")] or [1]
    total_gpus = sum(node.get("GPU", 0) for node in nodes)
    if gpus and total_gpus:
        resources, slots = {"num_gpus": gpus}, int(total_gpus / gpus)
    else:
        resources, slots = {"num_cpus": min(cpus)}, len(cpus)
    # Tasks rather than actors: a task can be retried on any node, while an actor whose node has
    # died waits for a free one. max_calls=0 keeps the process, and so the model, between tasks.
    call = ray.remote(max_retries=_RETRIES, max_calls=0, **resources)(_call)
    shared = uuid4().hex, os.getcwd(), ray.put(task)
    running: list[Any] = []
    waiting = iter(arguments)
    while True:
        while len(running) <= 2 * slots and (next_call := next(waiting, None)):
            running.append(call.remote(*shared, *next_call))
        if not running:
            return
        done, running = ray.wait(running)
        yield ray.get(done[0])


def _call(key: str, folder: str, task: Callable[..., int], *arguments: Any) -> int:
    # Ray copies a task's globals.
    from psc_core.stages.ray_cluster import _task_of_this_worker as kept

    if os.path.isdir(folder):
        os.chdir(folder)
    if key not in kept:
        kept.clear()
        kept[key] = task
    return kept[key](*arguments)
