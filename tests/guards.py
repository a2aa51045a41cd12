"""Memory with hard edges: arrays beside a page that cannot be touched, and a cap on the total."""

import ctypes
import mmap
import resource
from pathlib import Path

import numpy as np

PAGE = mmap.PAGESIZE
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def _guarded(array, at_end, writable):
    size = -(-array.nbytes // PAGE) * PAGE
    memory = np.frombuffer(mmap.mmap(-1, PAGE + size + PAGE), np.uint8)
    start = PAGE + (size - array.nbytes) * at_end
    moved = np.ndarray(
        array.shape, array.dtype, memory, start, order="F" if array.flags.fnc else "C"
    )
    moved[...] = array
    moved.flags.writeable = writable
    assert _mprotect(memory.ctypes.data, memory.nbytes, 0) == 0
    access = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
    assert _mprotect(memory.ctypes.data + PAGE, size, access) == 0
    return moved


def before_a_guard_page(array, writable=False):
    return _guarded(array, True, writable)


def after_a_guard_page(array, writable=False):
    return _guarded(array, False, writable)


def cap_memory(spare_bytes):
    """For the rest of the process. Linux only."""
    used = PAGE * int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (used + spare_bytes,) * 2)
