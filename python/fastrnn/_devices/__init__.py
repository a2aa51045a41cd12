"""Finds the backend for an array: the native core, bound to one library, device and type."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from .. import _native
from . import cpu, cuda
from .arrays import HOST, device_of, kind_of
from .host_arrays import host_arrays

settings: dict[str, Any] = {HOST: cpu.default_settings()}
"""What each device's planner is told. A GPU that is not listed is described by its driver."""


def configure(device: str, chosen: Any) -> None:
    """Takes choices away from a device's planner, for checks and tests."""
    settings[device] = chosen
    backend_for.cache_clear()
    backend_like.cache_clear()


@contextmanager
def configured(device: str, chosen: Any) -> Iterator[None]:
    usual = settings.get(device)
    configure(device, chosen)
    try:
        yield
    finally:
        configure(device, usual)


@cache
def backend_for(library: str, device: str, type_name: str) -> _native.Backend:
    if device == HOST:
        return _native.Backend(settings[HOST], host_arrays(library, type_name))
    return cuda.open_backend(library, device, type_name, settings.get(device))


def backend_of(weight: Any) -> _native.Backend:
    kind: type = type(weight)
    if kind is np.ndarray:
        return backend_like(kind, weight.dtype, HOST)
    return backend_like(kind, getattr(weight, "dtype", None), device_of(weight))


@cache
def backend_like(kind: type, dtype: Any, device: str) -> _native.Backend:
    library, type_name = kind_of(kind, dtype, "w_ih")
    return backend_for(library, device, type_name)


def working_backend(backend: _native.Backend) -> _native.Backend:
    """The one whose results are working arrays; see `Arrays`."""
    arrays = backend.arrays
    return backend_for("NumPy", HOST, arrays.value_type) if arrays.device == HOST else backend
