"""Each cell's step and the derivative of that step, in PyTorch's own operations.

Every tensor is a matrix of rows. An operation costs more to dispatch and to differentiate than to
compute, so a step has as few of them as it can. The slopes can be found for many steps at once,
and that leaves a linear step for the gradients.

The carry is the recurrent product. Except in a GRU, the input's sums have been added to it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._layers import Kind
from ._call import Tensors

# These multiply their first argument by the slope of the function whose result is their second.
_times_sigmoid_slope = torch.ops.aten.sigmoid_backward.default
_times_tanh_slope = torch.ops.aten.tanh_backward.default


def is_gated(kind: Kind) -> bool:
    return kind in ("gru", "lstm")


def step(kind: Kind, carry: Tensor, sums: Tensor, old: Tensors) -> list[Tensor]:
    """The new state, before any projection."""
    if kind == "gru":
        _, z, n, _ = _gru_gates(carry, sums)
        return [torch.lerp(n, old[0], z)]
    if kind == "lstm":
        *_, o, c = _lstm_gates(carry, old[1])
        return [o * c.tanh(), c]
    return [carry.tanh() if kind == "tanh" else carry.relu()]


def slopes(kind: Kind, carry: Any, sums: Tensor, old: Tensors, y: Any) -> Tensors:
    """What `step_back` multiplies by. A gated cell reads the carry, and the others read y."""
    if kind == "gru":
        r, z, n, h_n = _gru_gates(carry, sums)
        of_n = _times_tanh_slope(1 - z, n)
        of_rz = _times_sigmoid_slope(of_n * h_n, r), _times_sigmoid_slope(old[0] - n, z)
        return torch.cat([*of_rz, of_n * r], 1), torch.cat([*of_rz, of_n], 1), z
    if kind == "lstm":
        i, f, g, o, c = _lstm_gates(carry, old[1])
        squashed = c.tanh()
        of_i, of_f = _times_sigmoid_slope(g, i), _times_sigmoid_slope(old[1], f)
        of_g, of_o = _times_tanh_slope(i, g), _times_sigmoid_slope(squashed, o)
        return torch.cat([of_i, of_f, of_g, of_o], 1), _times_tanh_slope(o, squashed), f
    return [1 - y * y if kind == "tanh" else y.sign()]


def step_back(kind: Kind, dnew: Tensors, slopes: Tensors) -> tuple[Tensor, Any, Sequence[Any]]:
    """The gradients of the carry, of a GRU's sums, and of the old state apart from the carry."""
    dh = dnew[0]
    if kind == "gru":
        of_carry, of_sums, z = slopes
        dgates = torch.cat([dh, dh, dh], 1)
        return dgates * of_carry, dgates * of_sums, [dh * z]
    if kind == "lstm":
        of_carry, of_c, f = slopes
        dc = dnew[1] + dh * of_c
        return torch.cat([dc, dc, dc, dh], 1) * of_carry, None, [None, dc * f]
    return dh * slopes[0], None, [None]


def add(first: Any, second: Any) -> Any:
    """None stands for zeros."""
    return second if first is None else first if second is None else first + second


def _gru_gates(carry: Tensor, sums: Tensor) -> Tensors:
    widths = [2 * (units := sums.shape[1] // 3), units]
    (h_rz, h_n), (x_rz, x_n) = carry.split_with_sizes(widths, 1), sums.split_with_sizes(widths, 1)
    r, z = (x_rz + h_rz).sigmoid().chunk(2, 1)
    return r, z, (x_n + r * h_n).tanh(), h_n


def _lstm_gates(carry: Tensor, c: Tensor) -> Tensors:
    """The gates, and the new c."""
    i, f, g, o = carry.chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    return i, f, g, o, f * c + i * g
