"""The memory that a call adds to a fresh process. Linux only."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from .. import get_num_threads, set_num_threads
from .timing import Call


def added_megabytes(set_up: Callable[..., Call], *arguments: Any) -> tuple[float, Any]:
    """The peak of resident memory that the call from `set_up(*arguments)` adds, and its result."""
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        return fresh.submit(_measure, set_up, arguments, get_num_threads()).result()


def _measure(set_up: Callable[..., Call], arguments: Any, threads: int) -> tuple[float, Any]:
    set_num_threads(threads)
    call = set_up(*arguments)
    _forget_freed_memory()
    before = _resident_bytes("VmRSS")
    result = call()
    return (_resident_bytes("VmHWM") - before) / 1e6, result


def _forget_freed_memory() -> None:
    """Otherwise the call could reuse it unseen, or be charged with the peak of setting up."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc's.
        trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM.


def _resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
