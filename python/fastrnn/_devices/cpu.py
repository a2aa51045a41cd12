"""The CPU's instruction set and threads."""

from __future__ import annotations

import os
import sys
from typing import Any

from .. import _native
from .._layers import positive_integer
from .cgroups import core_quota

_native.set_core_quota(core_quota() or _native.MOST_THREADS)


def get_num_threads() -> int:
    """The most threads that a call will use.

    Small calls use fewer, and no call uses more than the process has cores for.
    """
    return _native.thread_limit()


def set_num_threads(threads: int | None) -> None:
    """Sets fastrnn's thread count for the whole process, and no other library's.

    None restores the default, which follows OpenMP: `OMP_NUM_THREADS`, threadpoolctl and
    `torch.set_num_threads`.
    """
    count = 0 if threads is None else positive_integer(threads, "threads")
    if count > _native.MOST_THREADS:
        raise ValueError(f"threads is {count}; expected at most {_native.MOST_THREADS}")
    _native.set_thread_limit(count)


def default_settings() -> _native.Settings:
    name = os.environ.get("FASTRNN_ISA")
    supported = {isa.name: isa for isa in _native.supported_isas()}
    if name and name not in supported:
        error = ValueError(f"FASTRNN_ISA is {name!r}; this processor runs {', '.join(supported)}")
        _spare_traceback(error)
        raise error
    return _native.Settings(isa=supported[name] if name else None)


def _spare_traceback(error: Exception) -> None:
    """It comes on import, before any command's `main` could catch it. Uncaught, it is one line."""
    usual = sys.excepthook

    def report(kind: type[BaseException], uncaught: BaseException, traceback: Any) -> None:
        if uncaught is error:
            print(f"fastrnn: {error}", file=sys.stderr)
        else:
            usual(kind, uncaught, traceback)

    sys.excepthook = report
