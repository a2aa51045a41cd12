"""The recurrent layers of Keras 3, on any back end, and of Keras 2, whose layout is the same."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._layers import GRU, LSTM, Activation, Bidirectional, Cell, Elman, Layer, describe
from .common import ELMAN_GATES, LSTM_GATES, finish, refusal, refuse_overrides, reorder_gates

_LIBRARIES = ("keras", "tf_keras")  # Keras 2 is the second, or an old release of the first.
_GATES = {"SimpleRNNCell": ELMAN_GATES, "GRUCell": "zrn", "LSTMCell": LSTM_GATES}
_CELLS = (*_GATES, "StackedRNNCells")
_LAYERS = ("SimpleRNN", "GRU", "LSTM", "RNN")  # The first three derive from the last.
_SKIPPED = ("InputLayer", "SpatialDropout1D", "Dropout")  # Outside training they do nothing.
_ACTIVATIONS: dict[str, Activation] = {
    "tanh": "tanh",
    "relu": "relu",
    "sigmoid": "sigmoid",
    "linear": "identity",
}
_STEP = (
    "__call__",
    "call",
    "inner_loop",
    "_process_inputs",
    "get_initial_state",
    "_compute_carry_and_output",
    "_compute_carry_and_output_fused",
)


def from_keras(layer: Any) -> list[Layer]:
    """The layers of a built layer of Keras 3 or 2 (`tf_keras`), as it computes outside training.

    Keras data needs `batch_first=True`, unless it is `time_major`. `y` is always in input order,
    where Keras leaves the output of `go_backwards` flipped.

    Args:
        layer: A `SimpleRNN`, `GRU`, `LSTM`, `RNN` or `Bidirectional`; one of their cells or
            `StackedRNNCells`; or a list or `Sequential` of these, in which `Dropout` is skipped.

    Returns:
        Layers that hold NumPy copies, in the type of the variables.
    """
    parts = list(_flatten(layer, "layer"))
    whole = [getattr(part, "forward_layer", part) for part, kind, _ in parts if kind not in _CELLS]
    if len({bool(getattr(part, "time_major", False)) for part in whole}) > 1:
        raise refusal("layer", "items that differ in time_major", "the same value in all")
    layers: list[Layer] = []
    flipped = False  # Whether Keras would hand the next layer its steps in reverse.
    for index, (part, kind, where) in enumerate(parts):
        if kind not in _CELLS and not part.return_sequences and index + 1 < len(parts):
            raise refusal(where, "return_sequences=False below another layer", "True")
        if kind == "Bidirectional":
            if flipped:
                raise refusal(where, "an input flipped by go_backwards", "steps in their order")
            layers.append(_read_bidirectional(part, where))
        elif kind in _CELLS:
            layers += _read_cells(part, where, flipped)
        else:
            flipped ^= bool(part.go_backwards)
            layers += _read_cells(part.cell, where, flipped)
    return finish(layers)


def _flatten(layer: Any, where: str) -> Iterator[tuple[Any, str, str]]:
    """Each recurrent layer in turn, with the class that it behaves as and a name for messages."""
    if isinstance(layer, (list, tuple)):
        for index, item in enumerate(layer):
            yield from _flatten(item, f"{where}[{index}]")
        return
    kinds = (*_LAYERS, "Bidirectional", *_CELLS, "Sequential", *_SKIPPED)
    kind = _kind_of(layer, kinds, where)
    if kind == "Sequential":
        yield from _flatten(layer.layers, f"{where}.layers")
    elif kind not in _SKIPPED:
        yield layer, kind, where


def _imported_libraries() -> list[Any]:
    """A layer is none of a library's that was never imported."""
    return [sys.modules[name] for name in _LIBRARIES if name in sys.modules]


def _kind_of(layer: Any, kinds: tuple[str, ...], where: str) -> str:
    for keras in _imported_libraries():
        for kind in kinds:
            base = getattr(keras.models if kind == "Sequential" else keras.layers, kind)
            if isinstance(layer, base):
                refuse_overrides(layer, base, _STEP, where)
                return kind
    given = describe(layer)
    if type(layer).__name__ in kinds:
        given += f" from {type(layer).__module__}"
    raise TypeError(
        f"{where} is {given}; expected one of {', '.join(kinds)} from keras or tf_keras"
    )


def _read_bidirectional(layer: Any, where: str) -> Bidirectional:
    if layer.merge_mode != "concat":
        raise refusal(where, f"merge_mode={layer.merge_mode!r}", "'concat'")
    halves = []
    for name, backwards in ("forward_layer", False), ("backward_layer", True):
        half, inside = getattr(layer, name), f"{where}.{name}"
        _kind_of(half, _LAYERS, inside)
        if half.go_backwards != backwards:
            raise refusal(inside, f"go_backwards={half.go_backwards}", str(backwards))
        if getattr(half, "time_major", False) != getattr(layer.forward_layer, "time_major", False):
            raise refusal(where, "directions that differ in time_major", "the same value in both")
        halves += _read_cells(half.cell, inside, reverse=False)
    if len(halves) != 2:
        raise refusal(where, "StackedRNNCells inside Bidirectional", "one cell in each direction")
    return Bidirectional(*halves)


def _read_cells(cell: Any, where: str, reverse: bool) -> list[Cell]:
    kind = _kind_of(cell, _CELLS, f"the cell of {where}")
    if kind == "StackedRNNCells":
        return [layer for item in cell.cells for layer in _read_cells(item, where, reverse)]
    if not cell.built:
        raise ValueError(f"{where} is not built, so it has no weights; call it or build() it first")

    def read(variable: Any) -> Any:
        return reorder_gates(np.asarray(variable.numpy()).T, _GATES[kind])

    arrays = [read(cell.kernel), read(cell.recurrent_kernel)]
    if cell.use_bias:
        bias = read(cell.bias)
        arrays += list(bias.T) if bias.ndim == 2 else [bias]  # With reset_after, a GRU has two.
    if kind == "SimpleRNNCell":
        activation = _activation_of(cell, "activation", tuple(_ACTIVATIONS), where)
        return [Elman(*arrays, activation=activation, reverse=reverse)]
    _activation_of(cell, "activation", ("tanh",), where)
    _activation_of(cell, "recurrent_activation", ("sigmoid",), where)
    if kind == "GRUCell":
        return [GRU(*arrays, reset_after=bool(cell.reset_after), reverse=reverse)]
    return [LSTM(*arrays, reverse=reverse)]


def _activation_of(cell: Any, option: str, allowed: tuple[str, ...], where: str) -> Activation:
    """Goes by identity: a user's function that is called tanh may be anything."""
    function = getattr(cell, option)
    for name in allowed:
        if any(function is getattr(keras.activations, name) for keras in _imported_libraries()):
            return _ACTIVATIONS[name]
    given = getattr(function, "__name__", function)
    raise refusal(where, f"{option}={given}", f"{' or '.join(allowed)} from keras.activations")
