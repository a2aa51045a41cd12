"""Arrays on a GPU. Their own library casts and allocates, on its current stream."""

from __future__ import annotations

import secrets
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._layers import Array
from .arrays import (
    DLPACK_CUDA,
    HOST,
    Arrays,
    NumPyArray,
    check_usable,
    device_of,
    library_of,
    refuse_boolean,
    type_of,
)
from .host_arrays import host_arrays, to_integers, to_numpy


class GpuArrays(Arrays):
    """The extension also calls `empty`, `blas_workspace` and `stream`."""

    def __init__(self, library: str, index: int, type_name: str) -> None:
        super().__init__(library, f"cuda:{index}", type_name, type_name)
        self.index, self.dlpack_device = index, (DLPACK_CUDA, index)

    @abstractmethod
    def stream(self) -> int: ...

    @abstractmethod
    def _contiguous(self, array: Array, type_name: str) -> Array: ...

    @abstractmethod
    def is_capturing(self) -> bool: ...

    @abstractmethod
    def address_of(self, array: Array) -> int: ...

    @abstractmethod
    def compare_later(self, a: Array, b: Array) -> Callable[[], bool | None]:
        """Queues a comparison of two byte arrays. The function gives None until it has run."""

    @abstractmethod
    def _adopt(self, array: Array) -> Array:
        """An array of this library, from any on this device."""

    @abstractmethod
    def _upload(self, array: NumPyArray) -> Array:
        """A copy on this device, made without waiting for it."""

    def blas_workspace(self, size: int) -> Array:
        """Only a call that uses cuBLAS asks for one."""
        return self.empty([size], "uint8")

    def _read_list(self, array: NumPyArray, name: str) -> Array:
        if self.is_capturing():
            raise ValueError(
                f"{name} is on the CPU; during a graph capture, expected {self.device}"
            )
        return self._upload(array)

    def read(self, value: Any, name: str) -> Array:
        if not hasattr(value, "__dlpack_device__"):  # A list has no device of its own.
            return self._read_list(np.array(to_numpy(value, name), np.float64), name)
        check_usable(value, name, self.device)
        if type_of(value).startswith("complex"):
            raise TypeError(f"{name} has type {type_of(value)}; expected real numbers")
        return self._adopt(value.detach() if getattr(value, "requires_grad", False) else value)

    def read_integers(self, value: Any, name: str) -> Array:
        if device_of(value) == HOST:
            return to_integers(value, name)
        lengths = self.read(value, name)
        refuse_boolean(lengths, name)
        whole = self._contiguous(lengths, "int64")
        if "float" not in type_of(lengths):
            return whole
        if self.is_capturing():
            raise TypeError(
                f"lengths has type {type_of(lengths)}; during a graph capture, expected integers"
            )
        with self.scope():  # A fraction becomes -1, which the kernels report as NaN.
            return (whole + 1) * (whole == lengths) - 1

    def read_flags(self, value: Any, name: str) -> Array:
        if not hasattr(value, "__dlpack_device__"):
            return self._read_list(host_arrays("NumPy", "float32").read_flags(value, name), name)
        flags = self.read(value, name)
        if "float" in type_of(flags):
            raise TypeError(
                f"{name} has type {type_of(flags)}; on a GPU, expected booleans or integers"
            )
        return flags

    def as_values(self, array: Array) -> Array:
        return self._contiguous(array, self.value_type)

    def as_state(self, array: Array) -> Array:
        return self._contiguous(array, self.state_type)

    def as_flags(self, array: Array) -> Array:
        return self._contiguous(array, "bool")


class TorchArrays(GpuArrays):
    def __init__(self, index: int, type_name: str) -> None:
        super().__init__("PyTorch", index, type_name)
        self._torch = sys.modules["torch"]
        self._place = self._torch.device(self.device)
        self.array_class = self._torch.Tensor

    def empty(self, shape: Sequence[int], type_name: str) -> Array:
        return self._torch.empty(shape, dtype=getattr(self._torch, type_name), device=self._place)

    def fresh_seed(self) -> Array:
        return self._torch.randint(2**63 - 1, (1,), device=self._place)

    def zero_where(self, flags: Array, array: Array) -> Array:
        return array.masked_fill(flags, 0)

    def stream(self) -> int:
        # As PyTorch's own compiled code does: the public way builds a Python object each time.
        return int(self._torch._C._cuda_getCurrentRawStream(self.index))

    def _contiguous(self, array: Array, type_name: str) -> Array:
        return array.to(getattr(self._torch, type_name)).resolve_neg().contiguous()

    def is_capturing(self) -> bool:
        with self._torch.cuda.device(self.index):
            return bool(self._torch.cuda.is_current_stream_capturing())

    def address_of(self, array: Array) -> int:
        return int(array.data_ptr())

    def compare_later(self, a: Array, b: Array) -> Callable[[], bool | None]:
        words = self._torch.int64
        differ = (a.view(words) != b.view(words)).any().to("cpu", non_blocking=True)
        copied = self._record_event()
        return lambda: not differ.item() if copied.query() else None

    def _record_event(self) -> Any:
        return self._torch.cuda.current_stream(self.index).record_event()

    def _adopt(self, array: Array) -> Array:
        if library_of(array) == "PyTorch":
            return array if type(array) is self.array_class else array.as_subclass(self.array_class)
        with self._torch.cuda.device(self.index):  # CuPy orders only the current device's streams.
            return self._torch.from_dlpack(array)

    def _upload(self, array: NumPyArray) -> Array:
        return self._torch.from_numpy(array).pin_memory().to(self._place, non_blocking=True)


@dataclass
class _Capture:
    """A graph, and the memory that its replays use."""

    graph: Any
    arrays: list[Array] = field(default_factory=list)
    blas_workspaces: dict[int, Array] = field(default_factory=dict)  # For each stream.


class CuPyArrays(GpuArrays):
    def __init__(self, index: int, type_name: str, watch_graph: Callable[[int, int], Any]) -> None:
        super().__init__("CuPy", index, type_name)
        self._cupy, self._watch_graph = sys.modules["cupy"], watch_graph
        self._captures: dict[int, _Capture] = {}
        self.array_class = self._cupy.ndarray
        self.capsule = lambda array: self._kept(array).__dlpack__(stream=-1)  # It does not wait.
        with self._on_device():
            self._draws = self._cupy.empty(1, "int64")  # Any start will do.

    def empty(self, shape: Sequence[int], type_name: str) -> Array:
        with self._on_device():
            return self._kept(self._cupy.empty(shape, type_name))

    def blas_workspace(self, size: int) -> Array:
        """A capture never frees memory, so the calls that follow each other in it share one."""
        capture, stream = self._current_capture(), self.stream()
        if capture is None:
            return super().blas_workspace(size)
        if stream not in capture.blas_workspaces:
            capture.blas_workspaces[stream] = super().blas_workspace(size)
        return capture.blas_workspaces[stream]

    def fresh_seed(self) -> Array:
        """CuPy's generators keep their place on the host, so replays are counted here."""
        with self.scope():
            self._draws += 1
            return self._draws ^ secrets.randbits(63)

    def zero_where(self, flags: Array, array: Array) -> Array:
        return self._cupy.where(flags, array.dtype.type(0), array)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Temporaries made by operators must outlive a capture too."""
        cuda = self._cupy.cuda
        allocate = cuda.get_allocator()
        with self._on_device(), cuda.using_allocator(lambda size: self._kept(allocate(size))):
            yield

    def stream(self) -> int:
        return int(self._cupy.cuda.get_current_stream(self.index).ptr)

    def is_capturing(self) -> bool:
        return bool(self._cupy.cuda.get_current_stream(self.index).is_capturing())

    def _contiguous(self, array: Array, type_name: str) -> Array:
        with self._on_device():
            return self._kept(array.astype(type_name, order="C", copy=False))

    def address_of(self, array: Array) -> int:
        return int(array.data.ptr)

    def compare_later(self, a: Array, b: Array) -> Callable[[], bool | None]:
        cuda = self._cupy.cuda
        with self._on_device():
            stream, pinned = cuda.get_current_stream(), cuda.alloc_pinned_memory(1)
            differ = (a.view("int64") != b.view("int64")).any()
            differ.data.copy_to_host_async(pinned.ptr, 1, stream)
            copied = stream.record()
        return lambda: not np.frombuffer(pinned, bool, 1)[0] if copied.done else None

    def _adopt(self, array: Array) -> Array:
        with self._on_device():
            return array if library_of(array) == "CuPy" else self._cupy.from_dlpack(array)

    def _upload(self, array: NumPyArray) -> Array:
        with self._on_device():
            return self._cupy.asarray(array)

    def _on_device(self) -> AbstractContextManager[Any]:
        scope: AbstractContextManager[Any] = self._cupy.cuda.Device(self.index)
        return scope

    def _kept(self, array: Array) -> Array:
        """CuPy would hand a graph's memory to other arrays, for each replay to overwrite."""
        if capture := self._current_capture():
            capture.arrays.append(array)
        return array

    def _current_capture(self) -> _Capture | None:
        """Also lets go of those whose graphs have been destroyed."""
        for capture_id, capture in self._captures.copy().items():
            if not capture.graph.exists:
                self._captures.pop(capture_id, None)
        if not self.is_capturing():
            return None
        graph = self._watch_graph(self.index, self.stream())
        return self._captures.setdefault(graph.capture_id, _Capture(graph))
