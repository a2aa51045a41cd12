"""What a check or a benchmark needs of an array library: copies, streams and graphs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from ..._devices.arrays import FLOAT_TYPES, NumPyArray
from ..._layers import Array

_WARMING_CALLS = 3  # Libraries set themselves up in their first calls, which a graph cannot hold.


class Library:
    """NumPy itself, and the base of the others."""

    name = "NumPy"
    types: tuple[str, ...] = ("float32", "float64", "float16")

    def upload(self, array: NumPyArray, type_name: str) -> Array:
        """A copy, cast to this type unless it holds integers or booleans."""
        return self._copy(array, type_name if array.dtype.kind == "f" else array.dtype.name)

    def download(self, array: Array) -> NumPyArray:
        return np.asarray(array)

    def _copy(self, array: NumPyArray, type_name: str) -> Array:
        return array.astype(type_name)


class GpuLibrary(Library, ABC):
    index: int

    @abstractmethod
    def select(self) -> None:
        """Makes the GPU current. Raises RuntimeError if the library cannot work on it."""

    @abstractmethod
    def new_stream(self) -> Any:
        """A context in which work goes on a stream that waits for no other."""

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def _record[Result](self, run: Callable[[], Result]) -> tuple[Callable[[], Any], Result]: ...

    def capture[Result](self, run: Callable[[], Result]) -> tuple[Callable[[], Any], Result]:
        """A function that replays a CUDA graph of `run`, and the results that it overwrites."""
        self.synchronize()
        with self.new_stream():
            for _ in range(_WARMING_CALLS):
                run()
            self.synchronize()
            return self._record(run)

    def _load(self, module: str) -> Any:
        try:
            return import_module(module)
        except (ImportError, OSError) as error:
            raise RuntimeError(f"{self.name} cannot be imported ({error})") from error


class TorchLibrary(GpuLibrary):
    name, types = "PyTorch", tuple(FLOAT_TYPES)

    def __init__(self, index: int = 0, place: str | None = None) -> None:
        """`place` is where the tensors really are, for the CPU or a GPU that is emulated."""
        self._torch = self._load("torch")
        self.index, self._place = index, place or f"cuda:{index}"

    def select(self) -> None:
        if not self._torch.cuda.is_available():
            raise RuntimeError(f"PyTorch {self._torch.__version__} sees no GPU")
        self._torch.cuda.set_device(self.index)
        self._torch.ones(1, device=self._place).item()  # It may have no code for this GPU.

    def download(self, array: Array) -> NumPyArray:
        """NumPy has no bfloat16, so that comes back as float32."""
        return np.asarray((array.float() if array.dtype == self._torch.bfloat16 else array).cpu())

    def new_stream(self) -> Any:
        return self._torch.cuda.stream(self._torch.cuda.Stream())

    def synchronize(self) -> None:
        self._torch.cuda.synchronize()

    def _copy(self, array: NumPyArray, type_name: str) -> Array:
        return self._torch.tensor(array, dtype=getattr(self._torch, type_name), device=self._place)

    def _record[Result](self, run: Callable[[], Result]) -> tuple[Callable[[], Any], Result]:
        graph = self._torch.cuda.CUDAGraph()
        with self._torch.cuda.graph(graph):
            return graph.replay, run()


class CuPyLibrary(GpuLibrary):
    name = "CuPy"

    def __init__(self, index: int = 0) -> None:
        self._cupy, self.index = self._load("cupy"), index

    def select(self) -> None:
        self._cupy.cuda.Device(self.index).use()
        self._cupy.ones(1).get()

    def download(self, array: Array) -> NumPyArray:
        return np.asarray(array.get())

    def new_stream(self) -> Any:
        return self._cupy.cuda.Stream(non_blocking=True)

    def synchronize(self) -> None:
        self._cupy.cuda.Device(self.index).synchronize()

    def _copy(self, array: NumPyArray, type_name: str) -> Array:
        return self._cupy.asarray(array.astype(type_name))

    def _record[Result](self, run: Callable[[], Result]) -> tuple[Callable[[], Any], Result]:
        stream = self._cupy.cuda.get_current_stream()
        stream.begin_capture()
        results = run()
        return stream.end_capture().launch, results
