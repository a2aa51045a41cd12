"""Checks a stack of layers and flattens it into one record for each direction of each level."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ._arrays import DType, NumPyArray, is_tensor, readable, to_numpy
from ._layers import (
    ACTIVATIONS,
    Bidirectional,
    Elman,
    Layers,
    check_activation,
    describe,
    levels_of,
)

Record: TypeAlias = tuple[
    NumPyArray, NumPyArray, NumPyArray | None, NumPyArray | None, int, bool, bool
]
"""w_ih, w_hh, b_ih, b_hh, the index of the activation, whether the layer runs in reverse, and
whether it stands beside the layer before it. Plain tuples keep a small call within microseconds."""

_FLOAT_TYPES = {kind: np.dtype(kind) for kind in (np.float32, np.float64)}


class Stack:
    """The layers of one call. It knows how they nest, and so how their states do."""

    __slots__ = ("container", "dtype", "inputs", "outputs", "records", "sources", "tensors", "top")

    def __init__(self, layers: Layers) -> None:
        levels = levels_of(layers)
        self.container: type | None = None
        if levels is layers:
            self.container = list if isinstance(layers, list) else tuple
        self.records: list[Record] = []
        self.sources: list[tuple[Any, ...]] = []  # The caller's own arrays, and the layer's flag.
        self.outputs = 0
        for level in levels:
            self.top = len(self.records)  # The first record of the top level.
            if isinstance(level, Bidirectional):
                level.check()
                first = self._add(level.forward, False, False)
                self.outputs = first + self._add(level.backward, True, True)
            else:
                self.outputs = self._add(level, bool(level.reverse), False)

    def _add(self, layer: Elman, reverse: bool, beside: bool) -> int:
        source = w_ih, w_hh, b_ih, b_hh, _ = layer.w_ih, layer.w_hh, layer.b_ih, layer.b_hh, layer.reverse
        records = self.records
        if not records:
            self.tensors = type(w_ih) is not np.ndarray and is_tensor(w_ih)
        try:
            if not records:
                self.dtype = self._type_of(w_ih, "w_ih")
            w_ih, w_hh = self._read(w_ih, "w_ih", 2), self._read(w_hh, "w_hh", 2)
            units, inputs = w_ih.shape
            if not units or not inputs:
                raise ValueError(f"w_ih has shape {[units, inputs]}; expected no empty axis")
            if not records:
                self.inputs = inputs
            elif inputs != (expected := records[-1][0].shape[1] if beside else self.outputs):
                raise ValueError(
                    f"w_ih has shape {[units, inputs]}; expected [H, {expected}], "
                    f"since its input has {expected} features"
                )
            if w_hh.shape != (units, units):
                raise ValueError(_mismatch("w_hh", w_hh, [units, units], w_ih))
            if b_ih is not None and len(b_ih := self._read(b_ih, "b_ih", 1)) != units:
                raise ValueError(_mismatch("b_ih", b_ih, [units], w_ih))
            if b_hh is not None and len(b_hh := self._read(b_hh, "b_hh", 1)) != units:
                raise ValueError(_mismatch("b_hh", b_hh, [units], w_ih))
            check_activation(layer.activation)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{self._name(layer, beside)}: {error}") from None
        records.append((w_ih, w_hh, b_ih, b_hh, ACTIVATIONS.index(layer.activation), reverse, beside))
        self.sources.append(source)
        return units

    def _name(self, layer: Elman, beside: bool) -> str:
        level = sum(not record[6] for record in self.records) - beside
        name = f"layers[{level}]" if self.container else "layers"
        return f"{name}.backward" if beside else name

    def _type_of(self, array: Any, name: str) -> DType:
        if not (is_tensor(array) if self.tensors else isinstance(array, np.ndarray)):
            expected = "a NumPy array or a PyTorch tensor, the same for all layers"
            raise TypeError(f"{name} is of type {type(array).__name__}; expected {expected}")
        if self.tensors:
            dtype = _FLOAT_TYPES.get(getattr(np, str(array.dtype).removeprefix("torch."), None))
        else:
            dtype = _FLOAT_TYPES.get(array.dtype.type)
        if dtype is None:
            raise TypeError(f"{name} has type {array.dtype}; expected float32 or float64")
        return dtype

    def _read(self, array: Any, name: str, rank: int) -> NumPyArray:
        if type(array) is not np.ndarray or array.dtype is not self.dtype or self.tensors:
            if (dtype := self._type_of(array, name)) != self.dtype:
                raise TypeError(f"{name} has type {dtype}; expected {self.dtype}, as the first w_ih has")
            array = to_numpy(array, name)
        if array.ndim != rank:
            raise ValueError(f"{name} has shape {list(array.shape)}; expected {rank} axes")
        return readable(array, self.dtype)

    def nest(self, flat: Sequence[Any], pair: Any = None) -> Any:
        """Arranges one item for each record as the layers are arranged."""
        levels: list[Any] = []
        for record, item in zip(self.records, flat, strict=True):
            if record[6]:
                levels[-1] = pair(levels[-1], item) if pair else (levels[-1], item)
            else:
                levels.append(item)
        return self.container(levels) if self.container else levels[0]

    def flatten(self, state: Any, name: str) -> list[tuple[Any, str]]:
        """The inverse of `nest`, with each item's name. None stands for all that is below it."""
        paired = [False]
        for record in self.records[1:]:
            if record[6]:
                paired[-1] = True
            else:
                paired.append(False)
        levels = [(state, name)]
        if self.container:
            levels = _split(state, len(paired), name, "layer", any(paired))
        return [
            item
            for is_pair, level in zip(paired, levels, strict=True)
            for item in (_split(level[0], 2, level[1], "direction", False) if is_pair else [level])
        ]


def _mismatch(name: str, array: NumPyArray, expected: list[int], w_ih: NumPyArray) -> str:
    return (
        f"{name} has shape {list(array.shape)}; expected {expected}, "
        f"since w_ih is [H, I] = {list(w_ih.shape)}"
    )


def _split(state: Any, count: int, name: str, each: str, pairs: bool) -> list[tuple[Any, str]]:
    if state is None:
        return [(None, name)] * count
    if isinstance(state, list | tuple) and len(state) == count:
        return [(item, f"{name}[{index}]") for index, item in enumerate(state)]
    message = f"{name} is {describe(state)}; expected a list or tuple of {count}, one for each {each}"
    if getattr(state, "ndim", 0) >= 2:
        conversion = f"list(zip({name}[0::2], {name}[1::2]))" if pairs else f"list({name})"
        message += f". A stacked state such as PyTorch's converts with {conversion}"
    raise (ValueError if isinstance(state, list | tuple) or hasattr(state, "shape") else TypeError)(message)
