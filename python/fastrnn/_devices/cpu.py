"""The CPU's instruction set and threads."""

from __future__ import annotations

import os
import sys

from .. import _native
from .._layers import positive_integer


def get_num_threads() -> int:
    """The most threads that a call will use. Small calls use fewer."""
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
        message = f"FASTRNN_ISA is {name!r}; this processor runs {', '.join(supported)}"
        raise SystemExit(f"fastrnn: {message}") if _runs_as_command() else ValueError(message)
    return _native.Settings(isa=supported[name] if name else None)


def _runs_as_command() -> bool:
    """The package is imported before the command line's `main` could catch an error."""
    program = sys.argv[0] if sys.argv else ""
    if program == "-m":  # Python has yet to put the module's path there.
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m") == "fastrnn"
    return os.path.basename(program) == "fastrnn"
