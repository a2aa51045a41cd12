"""Weights that are copied and packed once, for many calls."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from ._call import kernels_for, name_fault
from ._devices import check_precision, in_precision
from ._devices.arrays import HOST, outside_inference_mode
from ._layers import WEIGHTS, Immutable, Layers
from ._stack import Stack


class Prepared(Immutable):
    """The result of `prepare`. It never changes, so any thread may use it."""

    def __init__(self, layers: Layers, precision: str | None = None) -> None:
        stack = Stack(layers)
        self._kernels, self._precision = in_precision(kernels_for(stack), precision), precision
        try:
            self._weights = self._kernels.prepare(stack.records)
        except (TypeError, ValueError) as error:
            name_fault(error, stack)
            raise
        # The same layers, with arrays that have only their shapes.
        self._outline = Stack(stack.map(lambda array: np.broadcast_to(0, array.shape)))

    @property
    def precision(self) -> str | None:
        return self._precision

    @property
    def layers(self) -> Layers:
        """Ordinary layers that hold a new copy of the weights, as the precision rounded them."""
        by_id = {}
        unpacked = self._kernels.unprepare(self._weights)
        for record, own in zip(self._outline.records, unpacked, strict=True):
            for shape_only, array in zip(record[WEIGHTS], own, strict=True):
                if array is not None:
                    by_id[id(shape_only)] = array
        layers: Layers = self._outline.rebuild(self._outline.look_up(by_id))
        return layers

    @cached_property
    def _plain(self) -> Stack:
        """For calls with checkpoints, which take the layers apart."""
        with outside_inference_mode():
            return Stack(self.layers)

    @cached_property
    def _for_backward(self) -> Any:
        """The CPU's packed weights serve only the forward pass."""
        if self._kernels.arrays.device != HOST:
            return self._weights
        return self._kernels.snapshot(Stack(self.layers).records)

    def __reduce__(self) -> tuple[Any, ...]:
        """The packed form suits only this machine, so a pickle holds the layers."""
        return prepare, (self.layers, self._precision)

    def __deepcopy__(self, _: Any = None) -> Prepared:
        return self

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        arrays, count = self._kernels.arrays, len(self._outline.records)
        layers = "1 layer" if count == 1 else f"{count} layers"
        form = f"prepared in {self._precision}" if self._precision else "prepared"
        return f"<{layers} of {arrays.library} {arrays.type_name}, {form} on {arrays.device}>"


def prepare(layers: Layers, precision: str | None = None) -> Prepared:
    """A snapshot of the layers, packed once. It is accepted wherever layers are.

    Later changes to the layers do not reach it. Any number of calls, streams and threads can share
    it, and none of them copies it.

    Args:
        precision: Of the products alone: "int8", which is for inference, or "bfloat16". None is
            the accuracy of the layers' type, or keeps that of layers that are prepared already.
    """
    if not isinstance(layers, Prepared):
        return Prepared(layers, precision)
    if check_precision(precision) in (None, layers.precision):
        return layers
    return Prepared(layers.layers, precision)


prepare.__module__ = "fastrnn"  # The name that pickles record.
