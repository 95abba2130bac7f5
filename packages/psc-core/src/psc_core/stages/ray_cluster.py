"""Hands the parts of a stage to a Ray cluster."""

import importlib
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
    """Call `task` with each tuple of arguments, and yield each result as it comes.

    The call of a worker that dies is run again.
    """
    # Under `uv run`, Ray would upload the current folder, stores and all, and reinstall psc.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    try:
        import ray
    except ImportError:
        raise not_installed("--ray", "psc-capture[ray]") from None
    connects_here = not ray.is_initialized()
    try:
        if connects_here:
            ray.init(address=address, logging_level="ERROR", log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise PscError(f"Could not reach Ray at {address}: {first_line(error)}") from error
    try:
        yield from _run(ray, task, arguments, gpus)
    except ray.exceptions.RayError as error:
        cause = error.cause if isinstance(error, ray.exceptions.RayTaskError) else error
        if isinstance(cause, PscError):
            raise cause from None
        raise PscError(f"A Ray worker failed: {first_line(cause)}\nRun again to resume.") from error
    finally:
        if connects_here:
            ray.shutdown()


def _run(
    ray: Any, task: Callable[..., int], arguments: Iterable[tuple[Any, ...]], gpus: float
) -> Iterator[int]:
    resources, workers = _share_cluster(ray, gpus)
    # Tasks rather than actors: a task can be retried on any node, while an actor whose node has
    # died waits for a free one. max_calls=0 keeps the process, and so the model, between tasks.
    remote_call = ray.remote(max_retries=_RETRIES, max_calls=0, **resources)(_call)
    task_id = uuid4().hex
    stored_task = ray.put(task)
    running: list[Any] = []
    for call_arguments in arguments:
        running.append(remote_call.remote(task_id, os.getcwd(), stored_task, *call_arguments))
        # Enough calls are queued to keep the workers busy, and few enough to fit in memory.
        if len(running) > 2 * workers:
            [finished], running = ray.wait(running)
            yield ray.get(finished)
    while running:
        [finished], running = ray.wait(running)
        yield ray.get(finished)


def _share_cluster(ray: Any, gpus: float) -> tuple[dict[str, float], int]:
    """Return what each worker asks Ray for, and how many workers the cluster then has room for.

    Without GPUs, each node has one worker.
    """
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    total_gpus = sum(node.get("GPU", 0) for node in nodes)
    if gpus and total_gpus:
        return {"num_gpus": gpus}, int(total_gpus / gpus)
    cpus_by_node = [node["CPU"] for node in nodes if node.get("CPU")] or [1]
    return {"num_cpus": min(cpus_by_node)}, len(cpus_by_node)


def _call(task_id: str, folder: str, task: Callable[..., int], *arguments: Any) -> int:
    """Run on a worker. It keeps its first copy of the task, with the model that it loaded."""
    # Ray sends this function with a copy of its globals, so the real dict has to be imported.
    kept = importlib.import_module("psc_core.stages.ray_cluster")._task_of_this_worker
    if os.path.isdir(folder):
        os.chdir(folder)
    if task_id not in kept:
        kept.clear()
        kept[task_id] = task
    return kept[task_id](*arguments)
