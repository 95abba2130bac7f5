"""A fast path: glibc keeps the memory that a pass frees, and hands it to the next one.

It otherwise returns each large tensor to the system, and every step waits for fresh pages.
"""

import ctypes
import os
import platform

# The names of these two settings are in glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_KEPT_BYTES = 2**28
_LARGEST_KEPT_TENSOR = 2**27
_USER_SETTINGS = ("GLIBC_TUNABLES", "MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_")


def keep_freed_memory() -> None:
    """Change the allocator for the whole process, unless the user has set it up."""
    if platform.libc_ver()[0] != "glibc" or any(name in os.environ for name in _USER_SETTINGS):
        return
    mallopt = ctypes.CDLL(None).mallopt
    if mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_TENSOR):  # An old glibc refuses so large a one.
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
