"""Arrays on the CPU. Whatever the kernels cannot read as it is goes through NumPy."""

from __future__ import annotations

import secrets
import sys
from collections.abc import Iterable, MutableSequence, Sequence
from contextlib import AbstractContextManager
from functools import cache
from math import prod
from typing import Any

import numpy as np

from .. import _native
from .._layers import Array, describe
from .arrays import (
    DLPACK_CPU,
    HOST,
    Arrays,
    NumPyArray,
    check_usable,
    layout_of,
    library_of,
    refuse_boolean,
    type_of,
)

_FEW, _BLOCK = 1 << 14, 1 << 16


def recycled(shape: Sequence[int], dtype: Any) -> NumPyArray:
    """An uninitialised array in the kernels' memory.

    That is quicker to touch than fresh pages. And in a loop of steps, malloc would break up a large
    block as soon as it was freed, and take more memory for the next.
    """
    kind: np.dtype[Any] = np.dtype(dtype)
    count = min(prod(shape) * kind.itemsize, sys.maxsize)  # So many get a MemoryError.
    return _native.empty_bytes(count).view(kind).reshape(shape)


def widen_tensor(tensor: Array) -> Array:
    """A float32 copy, for one call."""
    return (
        sys.modules["torch"].from_numpy(recycled(tensor.shape, np.float32)).copy_(tensor.detach())
    )


def to_numpy(value: Any, name: str) -> NumPyArray:
    """Any array of real numbers or booleans, or a nested list of them."""
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return value
    library = library_of(value)
    if library == "PyTorch":
        try:  # It refuses a tensor that autograd is tracking, that needs a copy or is elsewhere.
            return to_numpy(value.numpy(), name)
        except (RuntimeError, TypeError):
            pass
    check_usable(value, name, HOST)
    if library == "PyTorch":
        numpy_lacks_it = value.dtype is sys.modules["torch"].bfloat16
        value = (widen_tensor(value) if numpy_lacks_it else value).numpy(force=True)
    elif isinstance(value, (list, tuple)):
        if type(value).__name__ == "PackedSequence":
            raise TypeError(f"{name} is a PackedSequence; expected a padded array, and lengths=")
        if value and library_of(value[0]) == "PyTorch":
            value = [to_numpy(item, f"{name}[{index}]") for index, item in enumerate(value)]
    elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        value = np.from_dlpack(value)
    try:
        # An object's `__array__` may give a masked array too.
        array = np.asarray(_unmasked(np.asanyarray(_unmasked(value, name)), name))
        if array.dtype.kind == "O":  # As pandas gives for columns of mixed type.
            array = np.array(array.tolist())
    except ValueError as error:
        hint = " (pad the sequences and pass lengths=)" if name == "x" else ""
        raise ValueError(
            f"{name} has items of unequal shape{_unequal_shapes(value)}; "
            f"expected a rectangular array{hint}"
        ) from error
    if array.dtype.kind in "fiub":
        return array
    if np.can_cast(array.dtype, np.float32):  # A type from another package, such as bfloat16.
        return array.astype(np.float32)
    given = f"has type {array.dtype}" if array.ndim else f"is {describe(value)}"
    raise TypeError(f"{name} {given}; expected real numbers")


def _unequal_shapes(items: Any) -> str:
    """The first two shapes that differ, at whatever depth of a nested list they are."""
    shapes: list[list[int]] = []
    for item in items if isinstance(items, (list, tuple)) else ():
        try:
            shapes.append(list(np.shape(item)))
        except ValueError:
            return _unequal_shapes(item)
        if shapes[-1] != shapes[0]:
            return f", {shapes[0]} and {shapes[-1]}"
    return ""


def _unmasked(value: Any, name: str, axes: int = 3) -> Any:
    """NumPy would drop the masks, at any depth of a list. No argument has more than three axes."""
    items: Any = value if isinstance(value, (MutableSequence, tuple)) else ()
    if isinstance(value, np.ndarray):
        if type(value) is not np.ndarray and np.ma.is_masked(value):
            raise TypeError(f"{name} has masked elements; expected a plain array, and mask=")
        items = value.ravel() if value.dtype.kind == "O" else ()
    if axes and not {*map(type, items)} <= {float, int, bool}:
        for item in items:
            _unmasked(item, name, axes - 1)
    return value


def to_integers(value: Any, name: str) -> NumPyArray:
    array = to_numpy(value, name)
    refuse_boolean(array, name)
    if array.dtype.kind == "i":
        return np.array(array, np.int64, order="C")
    with np.errstate(invalid="ignore"):
        whole = np.array(array, np.int64, order="C")
    for index in np.argwhere(whole != array)[:1].tolist():
        raise ValueError(
            f"{name}{index or ''} is {array[tuple(index)]}; expected a whole number below 2**63"
        )
    return whole


class HostArrays(Arrays):
    """The kernels read and write half types in place. Working arrays are float32 all the same."""

    dlpack_device = DLPACK_CPU, 0
    read = staticmethod(to_numpy)

    def __init__(self, library: str, type_name: str) -> None:
        self._dtype = np.dtype(np.float64 if type_name == "float64" else np.float32)
        super().__init__(library, HOST, type_name, self._dtype.name)
        halves = () if type_name == "float64" else ("float16", "bfloat16")
        self._readable_types = self._dtype.name, *halves
        self._torch: Any = sys.modules["torch"] if library == "PyTorch" else None
        self.array_class = self._torch.Tensor if self._torch else np.ndarray

    def read_weight(self, value: Any, name: str) -> NumPyArray:
        """`Tensor.numpy` would forbid resizing the storage for ever, and sharding does that."""
        if not self._torch or self.type_name == "bfloat16":
            return to_numpy(value, name)
        check_usable(value, name, HOST)
        if value.numel() and not value.data_ptr():
            raise ValueError(f"{name} has no memory; expected its storage to be in place")
        return np.from_dlpack(self._torch.Tensor.detach(value).resolve_neg())

    def read_integers(self, value: Any, name: str) -> NumPyArray:
        library = library_of(value)
        if library == "PyTorch" and not value.is_meta:
            value = value.cpu()
        return to_integers(value.get() if library == "CuPy" else value, name)

    def reads_in_place(self, array: Array) -> bool:
        if type_of(array) not in self._readable_types:
            return False
        if not isinstance(array, np.ndarray):
            return layout_of(array) == "strided" and array.stride(-1) == 1
        is_plain = array.flags.aligned and array.dtype.isnative
        return is_plain and array.strides[-1:] == (array.itemsize,)

    def as_values(self, array: NumPyArray) -> NumPyArray:
        if array.dtype == self._dtype and (array.flags.carray or self.reads_in_place(array)):
            return array
        if not isinstance(array, np.ndarray):  # A tensor that `read_uncast` left alone.
            return self.as_values(to_numpy(array, "x"))
        if array.size > _BLOCK:
            # The gradient of a sum or a mean repeats itself along whole axes, and may go on so.
            distinct = array[tuple(slice(None if stride else 1) for stride in array.strides[:-1])]
            if distinct.size < array.size:
                return np.broadcast_to(self.as_values(distinct), array.shape)
        copy = (recycled if array.size > _FEW else np.empty)(array.shape, self._dtype)
        with self.scope():
            copy[...] = array
        return copy

    as_state = as_values

    def as_weight(self, array: NumPyArray) -> NumPyArray:
        """A column-major matrix stays so, since the kernels read that too."""
        if array.ndim == 2 and min(array.shape) > 1 and array.strides[0] == array.itemsize:
            return self.as_values(array.T).T
        return self.as_values(array)

    def read_flags(self, value: Any, name: str) -> NumPyArray:
        array = to_numpy(value, name)
        for block in () if array.dtype.kind == "b" else _blocks_of(array):
            if (wrong := block != block.astype(bool)).any():
                raise ValueError(
                    f"{name} holds {block[wrong][0]}; expected only true, false, 0 and 1"
                )
        return array

    def as_flags(self, array: NumPyArray) -> NumPyArray:
        return np.asarray(array, bool, order="C")

    def fresh_seed(self) -> int:
        return secrets.randbits(63)

    def empty(self, shape: Sequence[int], type_name: str) -> NumPyArray:
        return recycled(shape, type_name)

    def empty_rounded(self, shape: Sequence[int]) -> Array:
        """An uninitialised array of the layers' half type and library."""
        if not self._torch:
            return np.empty(shape, self.type_name)
        # NumPy asks for huge pages, which makes its fresh memory much quicker to fill.
        memory = np.empty(shape, np.float16)
        return self.export_state(memory).view(getattr(self._torch, self.type_name))

    def zero_where(self, flags: NumPyArray, array: NumPyArray) -> NumPyArray:
        return np.where(flags, self._dtype.type(0), array)

    def scope(self) -> AbstractContextManager[Any]:
        return np.errstate(over="ignore", invalid="ignore")  # Padding may hold anything.

    def export_state(self, array: Array) -> Array:
        return self._torch.from_numpy(array) if self._torch and type(array) is np.ndarray else array

    def export_values(self, array: Array) -> Array:
        if self._torch:
            tensor = self.export_state(array)  # Even an idle `to` would release the GIL.
            dtype = getattr(self._torch, self.type_name)
            return tensor if tensor.dtype is dtype else tensor.to(dtype)
        with self.scope():
            return array.astype(self.type_name, copy=False)


host_arrays = cache(HostArrays)


def read_uncast(arrays: Arrays, x: Any, name: str) -> Array:
    """As `arrays.read`, but bfloat16, which NumPy lacks, stays as it is until `as_values`."""
    if arrays.device == HOST and library_of(x) and type_of(x) == "bfloat16":
        check_usable(x, name, HOST)
        return x
    return arrays.read(x, name)


def _blocks_of(array: NumPyArray) -> Iterable[Any]:
    """Every element, in arrays small enough that checking them takes no memory to speak of."""
    if array.size <= _BLOCK:
        return (array,)
    return np.nditer(array, ["external_loop", "buffered"], buffersize=_BLOCK)
