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

PRECISIONS = "bfloat16", "int8"

settings: dict[str, Any] = {HOST: cpu.default_settings()}
"""What each device's planner is told. A GPU that is not listed is described by its driver."""


def configure(device: str, chosen: Any) -> None:
    """Takes choices away from a device's planner, for checks and tests."""
    settings[device] = chosen
    backend_for.cache_clear()
    backend_like.cache_clear()
    _in_precision.cache_clear()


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
        backend = _native.Backend(settings[HOST], host_arrays(library, type_name))
        return in_precision(backend, "bfloat16") if type_name == "bfloat16" else backend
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
    if arrays.device != HOST:
        return backend
    return _in_precision(backend_for("NumPy", HOST, arrays.value_type), backend.precision)


def in_precision(backend: _native.Backend, precision: str | None) -> _native.Backend:
    """The one whose products have this precision. None leaves them as the type has them."""
    if check_precision(precision) is None:
        return backend
    arrays = backend.arrays
    if arrays.device != HOST:
        if precision == arrays.type_name:
            return backend
        raise ValueError(
            f"precision is {precision!r}, which {arrays.device} lacks; expected None on a GPU, "
            "where half types give narrow products"
        )
    if arrays.type_name == "float64":
        raise ValueError(
            f"precision is {precision!r}, which needs float32 or a half type; got float64 layers"
        )
    return _in_precision(backend, _native.Precision[str(precision)])


def check_precision(precision: Any) -> str | None:
    if not (precision is None or (isinstance(precision, str) and precision in PRECISIONS)):
        raise ValueError(f"precision is {precision!r}; expected None, 'bfloat16' or 'int8'")
    return precision


@cache
def _in_precision(backend: _native.Backend, precision: _native.Precision) -> _native.Backend:
    return backend if backend.precision is precision else backend.in_precision(precision)
