"""Reads the caller's arrays as NumPy arrays, in place where their layout allows."""

from __future__ import annotations

import sys
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from ._layers import Array, describe

NumPyArray: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]

_DLPACK_CPU = 1


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_tensor(array: NumPyArray) -> Array:
    return sys.modules["torch"].from_numpy(array)


def _from_tensor(tensor: Any, name: str) -> NumPyArray:
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"{name} is a tensor that autograd is tracking, and this call would cut it from the "
            f"graph; pass {name}.detach(), or use the modules in fastrnn.torch"
        )
    if not tensor.is_cpu:
        raise ValueError(f"{name} is on the device {tensor.device}; expected the CPU")
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.float()  # NumPy has no such type.
    array: NumPyArray = tensor.numpy(force=True)
    return array


def to_numpy(value: Any, name: str) -> NumPyArray:
    """Any array of real numbers or booleans, or a nested list of them."""
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return value
    if isinstance(value, np.ndarray):
        if np.ma.is_masked(value):
            raise TypeError(f"{name} has masked elements; expected a plain array, and mask=")
    elif is_tensor(value):
        value = _from_tensor(value, name)
    elif hasattr(value, "__dlpack_device__"):
        if value.__dlpack_device__()[0] != _DLPACK_CPU:
            raise ValueError(f"{name} is on an accelerator; expected the CPU")
        if not hasattr(value, "__array__"):
            value = np.from_dlpack(value)
    try:
        array = np.asarray(value)
        if array.dtype == object:  # As pandas gives for columns of mixed type.
            array = np.array(array.tolist())
    except ValueError as error:
        raise ValueError(
            f"{name} has items of unequal shape; expected a rectangular array "
            "(pad the sequences and pass lengths=)"
        ) from error
    if array.dtype.kind not in "biuf":
        given = f"has type {array.dtype}" if array.ndim else f"is {describe(value)}"
        raise TypeError(f"{name} {given}; expected real numbers")
    return array


def readable(array: NumPyArray, dtype: DType) -> NumPyArray:
    """The array as the kernels read it: of this type, aligned, with a contiguous last axis."""
    if array.dtype == dtype and (array.flags.carray or _has_readable_rows(array)):
        return array
    with np.errstate(over="ignore", invalid="ignore"):  # Padding may hold anything.
        return np.array(array, dtype, order="C")


def _has_readable_rows(array: NumPyArray) -> bool:
    return array.flags.aligned and array.strides[-1] == array.itemsize
