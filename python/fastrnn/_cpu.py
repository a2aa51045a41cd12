"""The native CPU kernels, and their settings."""

from __future__ import annotations

import os
from typing import Any

from . import _native
from ._layers import positive_integer


def _forced_isa() -> _native.Isa | None:
    name = os.environ.get("FASTRNN_ISA")
    supported = {isa.name: isa for isa in _native.supported_isas()}
    if name and name not in supported:
        raise ValueError(f"FASTRNN_ISA is {name!r}; this processor runs {', '.join(supported)}")
    return supported[name] if name else None


class CpuBackend:
    def __init__(self) -> None:
        self.settings = _native.Settings(isa=_forced_isa())

    def forward(self, *arguments: Any) -> list[Any]:
        return _native.forward(*arguments, self.settings)

    def plan(self, arguments: tuple[Any, ...], save: bool, threads: int) -> _native.Plan:
        """How `forward` would run, given the checked arguments from `read_arguments`."""
        return _native.plan(*arguments, save, threads, self.settings)

    backward = staticmethod(_native.backward)


backend = CpuBackend()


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
