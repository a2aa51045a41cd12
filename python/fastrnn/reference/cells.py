"""One step of each cell, for the sequences that have it, together with its derivative.

A step takes the input's sums, the state and the recurrent dropout's factors. It returns the new
state and a function from that state's gradient to the gradients of the sums and of the old state.
That function also adds to the gradients of the recurrent weights.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._devices.arrays import NumPyArray
from .._layers import Kind

type State = list[NumPyArray]  # [h] or [h, c]
type Stepped = tuple[State, Callable[[State], tuple[NumPyArray, State]]]


class Linear:
    """A copy of a matrix and its optional bias, and the sums of their gradients."""

    def __init__(self, weight: NumPyArray, bias: NumPyArray | None = None) -> None:
        self.weight = weight.copy()
        self.bias = np.zeros(len(weight), weight.dtype) if bias is None else bias.copy()
        self.clear()

    def clear(self) -> None:
        self.dweight, self.dbias = np.zeros_like(self.weight), np.zeros_like(self.bias)

    def __call__(self, x: NumPyArray, rows: slice = slice(None)) -> NumPyArray:
        sums: NumPyArray = x @ self.weight[rows].T + self.bias[rows]
        return sums

    def back(self, x: NumPyArray, dsums: NumPyArray, rows: slice = slice(None)) -> NumPyArray:
        self.dweight[rows] += dsums.T @ x
        self.dbias[rows] += dsums.sum(0)
        dx: NumPyArray = dsums @ self.weight[rows]
        return dx


def sigmoid(z: NumPyArray) -> NumPyArray:
    small = np.exp(-np.abs(z))
    h: NumPyArray = np.where(z >= 0, 1, small) / (1 + small)
    return h


ACTIVATE: dict[str, Callable[[NumPyArray], NumPyArray]] = {
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "sigmoid": sigmoid,
    "identity": lambda z: z,
}

# The gradient of z, from h = activate(z) and the gradient of h.
_DIFFERENTIATE: dict[str, Callable[[NumPyArray, NumPyArray], NumPyArray]] = {
    "tanh": lambda h, dh: dh * (1 - h * h),
    "relu": lambda h, dh: np.where(h <= 0, 0, dh),
    "sigmoid": lambda h, dh: dh * h * (1 - h),
    "identity": lambda _, dh: dh,
}


class Equations:
    def __init__(self, kind: Kind, hh: Linear, hr: Linear | None) -> None:
        self.kind, self.hh, self.hr = kind, hh, hr

    def step(self, sums: NumPyArray, state: State, keep: NumPyArray) -> Stepped:
        gated = {"gru": self.gru, "gru_reset_before": self.gru_reset_before, "lstm": self.lstm}
        return gated.get(self.kind, self.elman)(sums, state, keep)

    def elman(self, sums: NumPyArray, state: State, keep: NumPyArray) -> Stepped:
        operand = state[0] * keep
        h = ACTIVATE[self.kind](sums + self.hh(operand))

        def back(dstate: State) -> tuple[NumPyArray, State]:
            dsums = _DIFFERENTIATE[self.kind](h, dstate[0])
            return dsums, [self.hh.back(operand, dsums) * keep]

        return [h], back

    def gru(self, sums: NumPyArray, state: State, keep: NumPyArray) -> Stepped:
        (h,), operand = state, state[0] * keep
        x_r, x_z, x_n = np.hsplit(sums, 3)
        h_r, h_z, h_n = np.hsplit(self.hh(operand), 3)
        r, z = sigmoid(x_r + h_r), sigmoid(x_z + h_z)
        n = np.tanh(x_n + r * h_n)

        def back(dstate: State) -> tuple[NumPyArray, State]:
            (dh,) = dstate
            dn, dz = dh * (1 - z) * (1 - n * n), dh * (h - n) * z * (1 - z)
            dr = dn * h_n * r * (1 - r)
            doperand = self.hh.back(operand, np.hstack([dr, dz, dn * r]))
            return np.hstack([dr, dz, dn]), [dh * z + doperand * keep]

        return [(1 - z) * n + z * h], back

    def gru_reset_before(self, sums: NumPyArray, state: State, keep: NumPyArray) -> Stepped:
        (h,), operand = state, state[0] * keep
        gates, candidate = slice(2 * h.shape[1]), slice(2 * h.shape[1], None)
        r, z = np.hsplit(sigmoid(sums[:, gates] + self.hh(operand, gates)), 2)
        n = np.tanh(sums[:, candidate] + self.hh(r * operand, candidate))

        def back(dstate: State) -> tuple[NumPyArray, State]:
            (dh,) = dstate
            dn, dz = dh * (1 - z) * (1 - n * n), dh * (h - n) * z * (1 - z)
            dgated = self.hh.back(r * operand, dn, candidate)
            dr = dgated * operand * r * (1 - r)
            doperand = dgated * r + self.hh.back(operand, np.hstack([dr, dz]), gates)
            return np.hstack([dr, dz, dn]), [dh * z + doperand * keep]

        return [(1 - z) * n + z * h], back

    def lstm(self, sums: NumPyArray, state: State, keep: NumPyArray) -> Stepped:
        operand, old_c = state[0] * keep, state[1]
        i, f, g, o = np.hsplit(sums + self.hh(operand), 4)
        i, f, g, o = sigmoid(i), sigmoid(f), np.tanh(g), sigmoid(o)
        c = f * old_c + i * g
        squashed = np.tanh(c)
        h = o * squashed

        def back(dstate: State) -> tuple[NumPyArray, State]:
            dh = self.hr.back(h, dstate[0]) if self.hr else dstate[0]
            dc = dstate[1] + dh * o * (1 - squashed * squashed)
            di, df = dc * g * i * (1 - i), dc * old_c * f * (1 - f)
            dg, do = dc * i * (1 - g * g), dh * squashed * o * (1 - o)
            dsums = np.hstack([di, df, dg, do])
            return dsums, [self.hh.back(operand, dsums) * keep, dc * f]

        return [self.hr(h) if self.hr else h, c], back
