"""Checks a stack's weights and converts them to what the kernels read."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._arrays import DType, NumPyArray, is_tensor, readable, to_numpy
from ._layers import check_activation
from ._stack import SECOND_HALF, Record, Stack

_NUMPY_TYPES: dict[type, DType] = {
    np.float32: np.dtype(np.float32),
    np.float64: np.dtype(np.float64),
}
_TORCH_TYPES = {f"torch.{dtype}": dtype for dtype in _NUMPY_TYPES.values()}


def trust_weights(stack: Stack) -> bool:
    """Leaves the checks to the kernels, if the first array is one that they read as it is."""
    first = stack.given[0][0]
    if type(first) is not np.ndarray or first.ndim != 2:
        return False
    stack.dtype = first.dtype
    return True


def check_weights(stack: Stack) -> None:
    stack.tensors = is_tensor(stack.given[0][0])
    stack.records = []
    inputs = outputs = 0
    for index, (*arrays, activation, reverse, place) in enumerate(stack.given):
        if place != SECOND_HALF:
            inputs, outputs = outputs, 0
        try:
            if index == 0:
                stack.dtype = _type_of(arrays[0], "w_ih", stack.tensors)
            check_activation(activation)
            record: Record = (
                *_read_arrays(stack, inputs, *arrays),
                activation,
                bool(reverse),
                place,
            )
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{stack.name(index)}: {error}") from None
        stack.records.append(record)
        units, inputs = record[0].shape
        outputs += units


def _read_arrays(
    stack: Stack, inputs: int, w_ih: Any, w_hh: Any, b_ih: Any, b_hh: Any
) -> tuple[NumPyArray, NumPyArray, NumPyArray | None, NumPyArray | None]:
    """`inputs` is 0 for the first layer, which may have any number."""
    w_ih = _read(stack, w_ih, "w_ih")
    if w_ih.ndim != 2 or w_ih.size == 0:
        raise ValueError(f"w_ih has shape {list(w_ih.shape)}; expected [H, I], both at least 1")
    if inputs and w_ih.shape[1] != inputs:
        raise ValueError(
            f"w_ih has shape {list(w_ih.shape)}; expected [H, {inputs}], "
            f"since the layer's input has {inputs} features"
        )

    def per_unit(array: Any, name: str, rank: int) -> NumPyArray:
        array = _read(stack, array, name)
        if array.shape != (len(w_ih),) * rank:
            raise ValueError(
                f"{name} has shape {list(array.shape)}; expected {[len(w_ih)] * rank}, "
                f"since w_ih is [H, I] = {list(w_ih.shape)}"
            )
        return readable(array, stack.dtype)

    return (
        readable(w_ih, stack.dtype),
        per_unit(w_hh, "w_hh", 2),
        None if b_ih is None else per_unit(b_ih, "b_ih", 1),
        None if b_hh is None else per_unit(b_hh, "b_hh", 1),
    )


def _read(stack: Stack, array: Any, name: str) -> NumPyArray:
    if (dtype := _type_of(array, name, stack.tensors)) != stack.dtype:
        raise TypeError(f"{name} has type {dtype}; expected {stack.dtype}, as the first w_ih has")
    return to_numpy(array, name)


def _type_of(array: Any, name: str, tensors: bool) -> DType:
    if not (is_tensor(array) if tensors else isinstance(array, np.ndarray)):
        raise TypeError(
            f"{name} is of type {type(array).__name__}; "
            "expected NumPy arrays throughout, or PyTorch tensors throughout"
        )
    dtype = _TORCH_TYPES.get(str(array.dtype)) if tensors else _NUMPY_TYPES.get(array.dtype.type)
    if dtype is None:
        raise TypeError(f"{name} has type {array.dtype}; expected float32 or float64")
    return dtype
