"""Where models compute, and what is done when they run out of memory there.

The core imports no torch, so a caller hands over its own.
"""

import gc
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from psc_core.base.errors import PscError, first_line
from psc_core.base.terminal import note

T = TypeVar("T")

_OUT_OF_MEMORY = re.compile(
    r"out of memory|allocate memory|not enough memory|bad_alloc|_ALLOC_FAILED"
    # MPS also refuses any one tensor beyond the size of a Metal buffer, or of a 32-bit index.
    r"|invalid buffer size|insufficient memory|failed to allocate|larger than INT_MAX",
    re.IGNORECASE,
)


def find_device(torch: Any, name: str = "auto") -> Any:
    """Return the torch device of a name, checked. With `auto` it is a GPU, if there is one."""
    if name == "auto":
        name = _best_device(torch)
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise PscError(f"Cannot use --device {name}: {first_line(error)}") from error


def _best_device(torch: Any) -> str:
    if torch.cuda.is_available():
        return "cuda"
    if torch.backends.mps.is_available():
        return "mps"
    return "cpu"


def has_bfloat16(torch: Any, device: Any) -> bool:
    """Return whether the hardware computes in bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "cpu":
        return torch.cpu._is_avx512_bf16_supported()
    return has_dtype(torch, device, torch.bfloat16)


def has_dtype(torch: Any, device: Any, dtype: Any) -> bool:
    """Return whether a device can hold a dtype. Apple's MPS, for one, has no float64."""
    try:
        torch.empty(1, dtype=dtype, device=device)
    except (TypeError, RuntimeError):
        return False
    return True


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an error says that memory ran out, which each device words differently."""
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def halve_until_it_fits(
    attempt: Callable[[int], T],
    size: int,
    *,
    row: str = "row",
    advice: str = "Try --device cpu.",
    free_memory: Callable[[], None] | None = None,
) -> tuple[T, int]:
    """Call `attempt(size)`, with half the size each time that it runs out of memory.

    Returns the result, and the size that fitted. If a size of 1 does not, the error says what a
    `row` is, and gives the `advice`. `free_memory` is called between attempts.
    """
    while True:
        try:
            return attempt(size), size
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            reason = first_line(error)
            if size <= 1:
                raise PscError(f"Out of memory on a single {row}: {reason}\n{advice}") from error
        gc.collect()  # Only here has the exception let go of the failed attempt's tensors.
        if free_memory:
            free_memory()
        note(f"Out of memory with {size} rows ({reason:.80}). Going on with half.")
        size //= 2


def in_halves(work: Callable[[Any], Sequence[T]], items: Any) -> list[T]:
    """Return `work(items)`, a result for each item, done in as large parts as fit in memory."""
    results: list[T] = []
    start = 0

    def work_on_next(count: int) -> Sequence[T]:
        return work(items[start : start + count])

    size = len(items)
    while True:
        part, size = halve_until_it_fits(work_on_next, min(size, len(items) - start))
        results.extend(part)
        start += size
        if start == len(items):
            return results
