"""The variables of TensorFlow 1's cells. TensorFlow itself is not needed."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any, Literal

import numpy as np

from .._devices.arrays import FLOAT_TYPES, NumPyArray, type_of
from .._layers import GRU, LSTM, Activation, Elman, Layer, describe
from .common import check_shape, finish, refusal, reorder_gates

_KERNEL_GATES = {"rnn": 1, "gru": 2, "lstm": 4}


def from_tf1(
    kernel: Any,
    bias: Any = None,
    *,
    cell: Literal["rnn", "gru", "lstm"] = "rnn",
    candidate_kernel: Any = None,
    candidate_bias: Any = None,
    projection_kernel: Any = None,
    forget_bias: float = 1.0,
    activation: Activation = "tanh",
    reverse: bool = False,
    use_peepholes: bool = False,
    cell_clip: float | None = None,
    proj_clip: float | None = None,
) -> list[Layer]:
    """One cell's variables as a list of one layer. Add such lists to stack them.

    A checkpoint does not record the cell's options, so give those that it was built with.

    Args:
        kernel: `kernel`, [I + H, G·H], or a GRUCell's `gates/kernel`.
        bias: `bias`, or a GRUCell's `gates/bias`.
        cell: "rnn" for BasicRNNCell, "gru" for GRUCell, "lstm" for BasicLSTMCell and LSTMCell.
        candidate_kernel: A GRUCell's `candidate/kernel`.
        candidate_bias: A GRUCell's `candidate/bias`.
        projection_kernel: An LSTMCell's `projection/kernel`, [H, P], if it has `num_proj`.
        forget_bias: What an LSTM adds to its forget gate at run time. It becomes `b_hh`.
        activation: Any of `Elman`'s for "rnn", and only "tanh" for the others.
        reverse: True for the backward cells of `bidirectional_dynamic_rnn`.
        use_peepholes: Refused if set, as are `cell_clip` and `proj_clip`.
    """
    if cell not in _KERNEL_GATES:
        raise ValueError(f"cell is {cell!r}; expected one of {tuple(_KERNEL_GATES)}")
    for name, given, only in [
        ("candidate_kernel", candidate_kernel is not None, "gru"),
        ("candidate_bias", candidate_bias is not None, "gru"),
        ("projection_kernel", projection_kernel is not None, "lstm"),
        ("forget_bias", forget_bias != 1, "lstm"),
    ]:
        if given and cell != only:
            raise ValueError(f"{name} was given with cell={cell!r}; expected cell={only!r}")
    if use_peepholes:
        raise refusal("the cell", "use_peepholes=True", "False")
    for name, limit in ("cell_clip", cell_clip), ("proj_clip", proj_clip):
        if limit is not None:
            raise refusal("the cell", f"{name}={limit}", "None")
    if cell != "rnn" and activation != "tanh":
        raise refusal("the cell", f"activation={activation!r}", f"'tanh' with cell={cell!r}")

    rows = _read(kernel, "kernel", [None, None]).T
    units, left_over = divmod(len(rows), _KERNEL_GATES[cell])
    w_hr = None
    if projection_kernel is not None and not left_over:
        w_hr = _read(projection_kernel, "projection_kernel", [units, None]).T
    outputs = units if w_hr is None else len(w_hr)
    if left_over or not 0 < outputs < rows.shape[1]:
        raise ValueError(
            f"kernel has shape {list(rows.T.shape)}; expected [I + {'H' if w_hr is None else 'P'}, "
            f"{_KERNEL_GATES[cell]}·H] for cell={cell!r}"
        )
    b_ih = None if bias is None else _read(bias, "bias", [len(rows)])

    layer: Elman | GRU | LSTM
    if cell == "rnn":
        layer = Elman(rows[:, :-outputs], rows[:, -outputs:], b_ih, activation=activation)
    elif cell == "gru":
        candidate = _read(candidate_kernel, "candidate_kernel", [rows.shape[1], units]).T
        if bias is not None or candidate_bias is not None:
            parts = (
                _read(bias, "bias", [2 * units]),
                _read(candidate_bias, "candidate_bias", [units]),
            )
            b_ih = np.concatenate(parts)
        w_ih, w_hh = np.hsplit(np.vstack([rows, candidate]), [-outputs])
        layer = GRU(w_ih, w_hh, b_ih, reset_after=False)
    else:
        w_ih, w_hh = np.hsplit(reorder_gates(rows, "igfo"), [-outputs])
        b_ih = None if b_ih is None else reorder_gates(b_ih, "igfo")
        layer = LSTM(w_ih, w_hh, b_ih, _forget_gate_bias(forget_bias, units, rows.dtype), w_hr)
    layer.reverse = reverse
    return finish([layer])


def _read(value: Any, name: str, shape: list[int | None]) -> NumPyArray:
    array = np.asarray(value)
    if type_of(array) not in FLOAT_TYPES:
        given = f"has type {array.dtype}" if array.ndim else f"is {describe(value)}"
        raise TypeError(f"{name} {given}; expected an array of floating-point numbers")
    check_shape(array, name, shape)
    return array


def _forget_gate_bias(forget_bias: float, units: int, dtype: Any) -> NumPyArray | None:
    """Kept apart from the trained bias, since their sum would be rounded to the weights' type."""
    if not isinstance(forget_bias, Real) or not math.isfinite(forget_bias):
        raise ValueError(f"forget_bias is {forget_bias!r}; expected a finite number")
    return np.repeat([0, forget_bias, 0, 0], units).astype(dtype) if forget_bias else None
