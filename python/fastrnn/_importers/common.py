"""What the importers share: gate order, refusals, and the last check and copy."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._devices.arrays import NumPyArray
from .._layers import Layer
from .._python_backend import check_weights
from .._stack import Stack, map_arrays

LSTM_GATES, GRU_GATES, ELMAN_GATES = "ifgo", "rzn", "h"
_OURS = {len(order): order for order in (LSTM_GATES, GRU_GATES, ELMAN_GATES)}


def reorder_gates(array: NumPyArray, order: str) -> NumPyArray:
    """From rows whose gates come in `order`, such as "zrn", to rows in our order."""
    blocks = dict(zip(order, np.split(array, len(order)), strict=True))
    return np.concatenate([blocks[gate] for gate in _OURS[len(order)]])


def check_shape(array: NumPyArray, name: str, shape: Sequence[int | None]) -> None:
    """None stands for any size."""
    sizes = zip(shape, array.shape, strict=False)
    if array.ndim != len(shape) or any(wanted not in (None, size) for wanted, size in sizes):
        expected = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} has shape {list(array.shape)}; expected [{expected}]")


def refusal(where: str, what: str, expected: str) -> ValueError:
    return ValueError(f"{where} has {what}, which fastrnn cannot compute; expected {expected}")


def refuse_overrides(value: object, base: type, methods: Iterable[str], where: str) -> None:
    """A subclass is as good as its base, unless it or the instance replaces one of `methods`."""
    for name in methods:
        # Keras 2 leaves the class's own method on the instance when it writes a SavedModel.
        method: Any = vars(value).get(name, getattr(type(value), name, None))
        if getattr(method, "__self__", None) is value:
            method = method.__func__
        if method is not getattr(base, name, None):
            raise refusal(where, f"its own {name}()", f"that of {base.__name__}")


def finish(layers: list[Any]) -> list[Layer]:
    """Checks shapes and types as a call would, and parts the arrays from their source."""
    check_weights(Stack(layers))
    return map_arrays(lambda array: np.array(array, order="C"), layers)
