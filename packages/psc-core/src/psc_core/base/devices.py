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
    if name == "auto":
        available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
        name = next((kind for kind, there in available.items() if there), "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise PscError(f"Cannot use --device {name}: {first_line(error)}") from error


def has_bfloat16(torch: Any, device: Any) -> bool:
    """Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "cpu":
        return torch.cpu._is_avx512_bf16_supported()
    return has_dtype(torch, device, torch.bfloat16)


def has_dtype(torch: Any, device: Any, dtype: Any) -> bool:
    """Apple's MPS has no float64."""
    try:
        torch.empty(1, dtype=dtype, device=device)
    except (TypeError, RuntimeError):
        return False
    return True


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def in_halves(work: Callable[[Any], Sequence[T]], items: Any) -> list[T]:
    """`work(items)`, which gives a result for each. Out of memory, it is done a half at a time."""
    try:
        return list(work(items))
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        if len(items) == 1:
            raise PscError(
                f"Out of memory on a single row: {first_line(error)}\nTry --device cpu."
            ) from error
    gc.collect()  # Only here has the exception let go of the failed batch's tensors.
    note(f"Out of memory with {len(items)} rows. Going on with half.")
    return in_halves(work, items[: len(items) // 2]) + in_halves(work, items[len(items) // 2 :])
