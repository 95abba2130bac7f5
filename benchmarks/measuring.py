"""Times a function, or measures a command in a process of its own."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_gb: float
    processor_seconds: float


def timed(work: Callable[[], T]) -> tuple[T, float]:
    """Return the work's result, and the seconds that it took."""
    started = time.perf_counter()
    result = work()
    return result, time.perf_counter() - started


def seconds(work: Callable[[], object]) -> float:
    _, elapsed = timed(work)
    return elapsed


def processor_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def measure(*command: object, env: dict[str, str] | None = None) -> Measured:
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, env=env)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {command}")
    peak_bytes = usage.ru_maxrss if sys.platform == "darwin" else usage.ru_maxrss * 1024
    return Measured(
        seconds=time.perf_counter() - started,
        peak_gb=peak_bytes / 1e9,
        processor_seconds=usage.ru_utime + usage.ru_stime,
    )


def psc(*words: object) -> Measured:
    return measure(sys.executable, "-m", "psc_cli", *words)
