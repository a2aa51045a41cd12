"""Arrays on the CPU. All are read as NumPy arrays, in place where their layout allows."""

from __future__ import annotations

import secrets
import sys
from functools import cache
from typing import Any

import numpy as np

from ._arrays import HOST, NumPyArray, check_usable, library_of
from ._layers import Array, describe


def to_numpy(value: Any, name: str) -> NumPyArray:
    """Any array of real numbers or booleans, or a nested list of them."""
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return value
    check_usable(value, name, HOST)
    library = library_of(value)
    if library == "PyTorch":
        numpy_lacks_it = value.dtype is sys.modules["torch"].bfloat16
        value = (value.float() if numpy_lacks_it else value).numpy(force=True)
    elif library == "NumPy":
        if np.ma.is_masked(value):
            raise TypeError(f"{name} has masked elements; expected a plain array, and mask=")
    elif isinstance(value, (list, tuple)):
        if value and library_of(value[0]) == "PyTorch":
            value = [to_numpy(item, f"{name}[{index}]") for index, item in enumerate(value)]
    elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        value = np.from_dlpack(value)
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O":  # As pandas gives for columns of mixed type.
            array = np.array(array.tolist())
    except ValueError as error:
        raise ValueError(
            f"{name} has items of unequal shape; expected a rectangular array "
            "(pad the sequences and pass lengths=)"
        ) from error
    if array.dtype.kind in "fiub":
        return array
    if np.can_cast(array.dtype, np.float32):  # A type from another package, such as bfloat16.
        return array.astype(np.float32)
    given = f"has type {array.dtype}" if array.ndim else f"is {describe(value)}"
    raise TypeError(f"{name} {given}; expected real numbers")


class HostArrays:
    """The kernels compute half types in float32, and results are rounded on their way out."""

    device = HOST
    read = staticmethod(to_numpy)

    def __init__(self, library: str, type_name: str) -> None:
        self._tensors = library == "PyTorch"
        self._type_name = type_name
        self._dtype = np.dtype(np.float64 if type_name == "float64" else np.float32)
        self._rounds = type_name != self._dtype.name
        self.converts = self._tensors or self._rounds

    def read_lengths(self, value: Any) -> NumPyArray:
        library = library_of(value)
        if library == "PyTorch":
            value = value.cpu()
        return to_numpy(value.get() if library == "CuPy" else value, "lengths")

    def as_values(self, array: NumPyArray) -> NumPyArray:
        if array.dtype == self._dtype and (array.flags.carray or _has_readable_rows(array)):
            return array
        with np.errstate(over="ignore", invalid="ignore"):  # Padding may hold anything.
            return np.array(array, self._dtype, order="C")

    as_state = as_values

    def read_flags(self, value: Any, name: str) -> NumPyArray:
        array = to_numpy(value, name)
        flags = array.astype(bool, copy=False)
        if flags is not array and (wrong := array != flags).any():
            raise ValueError(f"{name} holds {array[wrong][0]}; expected only true, false, 0 and 1")
        return flags

    def as_flags(self, array: NumPyArray) -> NumPyArray:
        return np.ascontiguousarray(array).view(np.uint8)

    def fresh_seed(self) -> int:
        return secrets.randbits(63)

    def add(self, a: NumPyArray, b: NumPyArray) -> Array:
        return a + b

    def export_values(self, array: NumPyArray) -> Array:
        if not self._tensors:
            return array.astype(self._type_name, copy=False)
        tensor = self.export_state(array)
        return tensor.to(getattr(sys.modules["torch"], self._type_name)) if self._rounds else tensor

    def export_state(self, array: NumPyArray) -> Array:
        return sys.modules["torch"].from_numpy(array) if self._tensors else array


host_arrays = cache(HostArrays)


def _has_readable_rows(array: NumPyArray) -> bool:
    return array.flags.aligned and array.strides[-1] == array.itemsize
