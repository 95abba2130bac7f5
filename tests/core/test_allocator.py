"""A model that psc lets go of leaves no memory behind."""

import ctypes
import mmap
import platform

import numpy as np
import pytest

from psc_core import internal, load_model

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
BLOCK_BYTES = 2**20


def is_resident(address):
    """Whether the kernel holds the page with this address in memory."""
    page = ctypes.c_void_p(address - address % mmap.PAGESIZE)
    state = ctypes.c_ubyte()
    ctypes.CDLL(None).mincore(page, ctypes.c_size_t(1), ctypes.byref(state))
    return bool(state.value & 1)


def unload(llama):
    internal.unload_model()


def load_weights(llama):
    load_model(llama).unembed(np.ones((1, load_model(llama).info.d_model), np.float32))


@pytest.mark.parametrize("step", [unload, load_weights])
def test_memory_that_was_freed_amid_the_heap_goes_back_to_the_system(llama, step):
    """Every second block stays, as a study's small objects stay between a model's weights."""
    internal.keep_freed_memory()
    internal.unload_model()
    load_model(llama)
    blocks = [np.ones(BLOCK_BYTES, np.uint8) for _ in range(128)]
    middles = [block.ctypes.data + BLOCK_BYTES // 2 for block in blocks[::2]]
    del blocks[::2]
    if not all(map(is_resident, middles)):
        pytest.skip("this allocator has returned the blocks by itself")

    step(llama)

    assert sum(map(is_resident, middles)) < len(middles) / 2
