"""Tells glibc when to keep freed memory, and when to return it to the system."""

import ctypes
import gc
import os
import platform

# The names of these two settings are in glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_KEPT_BYTES = 2**28
_LARGEST_KEPT_TENSOR = 2**27
_USER_SETTINGS = ("GLIBC_TUNABLES", "MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_")


def keep_freed_memory() -> None:
    """Have the whole process keep what a pass frees, unless the user has set the allocator up.

    glibc otherwise returns each large tensor to the system, and every step waits for fresh pages.
    """
    if not _has_glibc() or any(name in os.environ for name in _USER_SETTINGS):
        return
    mallopt = ctypes.CDLL(None).mallopt
    if mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_TENSOR):  # An old glibc refuses so large a one.
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)


def return_freed_memory() -> None:
    """Give the system back the memory of models that are no longer used.

    By itself, glibc returns only the end of its heap, and weights lie in the middle.
    """
    gc.collect()  # nnsight's wrappers refer to each other, and would keep the weights.
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)


def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
