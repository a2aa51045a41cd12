"""The CUDA kernels. Nothing is loaded until a call brings an array on a GPU."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from .. import _native
from .._layers import Record
from .gpu_arrays import CuPyArrays, TorchArrays
from .gpu_snapshots import Snapshot, Snapshots

_CUBLAS_12 = "libcublas.so.12"


class UnavailableError(RuntimeError):
    """The CUDA kernels cannot run in this installation."""


@cache
def extension() -> Any:
    try:
        return import_module("fastrnn._native_cuda")
    except ModuleNotFoundError:
        raise UnavailableError(
            "this fastrnn was built without CUDA; with nvcc on the PATH, install it again from "
            "its source folder, naming your GPU's architecture: CUDAARCHS=90 pip install '.[cuda]'"
        ) from None


def _driver_major() -> int:
    """The newest major release of CUDA that the driver runs."""
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000


def _find_cublas_12() -> str:
    """The copy that is loaded already, or else pip's, or else the system's."""
    with suppress(OSError):
        ctypes.CDLL(_CUBLAS_12, os.RTLD_NOLOAD)
        return _CUBLAS_12
    installed = (Path(folder, "nvidia/cublas/lib", _CUBLAS_12) for folder in sys.path)
    return str(next(filter(Path.exists, installed), _CUBLAS_12))


@cache
def _extension_with_cublas() -> Any:
    module = extension()
    remedy = "from fastrnn's source folder run: pip install '.[cuda]'"
    try:
        if _driver_major() >= 13:
            path = import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas").abs_path
        else:  # The pathfinder would prefer cuBLAS 13, which cannot run on this driver.
            remedy = "this driver is too old for cuBLAS 13, so run: pip install nvidia-cublas-cu12"
            path = _find_cublas_12()
        module.load_cublas(path)
    except (ImportError, OSError, RuntimeError) as error:
        raise UnavailableError(f"cannot load cuBLAS ({error}); {remedy}") from error
    return module


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    obstacle: str | None  # Why the kernels cannot run on it, and what to do about that.

    def __str__(self) -> str:
        verdict = f"cannot be used: {self.obstacle}" if self.obstacle else "can be used"
        return f"cuda:{self.index} ({self.name}) {verdict}"


def find_gpu(index: int) -> Gpu:
    name = extension().device_name(index)
    try:
        extension().describe_device(index)  # Raises if the build has no code for it.
        _extension_with_cublas()
    except RuntimeError as error:
        return Gpu(index, name, str(error))
    return Gpu(index, name, None)


def status() -> str:
    """A line for each GPU, unless the build has no CUDA, or the machine no driver or no GPU."""
    try:
        return "\n".join(str(find_gpu(index)) for index in range(extension().device_count()))
    except RuntimeError as error:
        return f"not available: {error}"


def open_backend(library: str, device: str, type_name: str, settings: Any) -> _native.Backend:
    kind, _, index = device.partition(":")
    if kind != "cuda":
        raise ValueError(f"w_ih is on {device}; expected the CPU or a CUDA device")
    module = _extension_with_cublas()
    arrays = (
        TorchArrays(int(index), type_name)
        if library == "PyTorch"
        else CuPyArrays(int(index), type_name, module.watch_graph)
    )
    if arrays.is_capturing():
        raise RuntimeError(
            "the first call on a GPU sets up cuBLAS, which a graph cannot capture; call once before"
        )
    settings = settings or module.Settings(module.describe_device(arrays.index))
    module.set_up_cublas(arrays.index)  # Needed now or not, so that any later call can be captured.
    snapshots = Snapshots(arrays)

    class Backend(module.Backend):  # type: ignore[name-defined, misc]
        def snapshot(self, records: list[Record]) -> Snapshot:
            model = super().snapshot(records)
            return snapshots.add(model, module.memory_of(model), records)

    backend: _native.Backend = Backend(settings, arrays)
    return backend
