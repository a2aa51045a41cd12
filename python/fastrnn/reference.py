"""`forward` and `backward` in plain NumPy: slow, readable, and the oracle of the tests.

It shares the checks on arguments with the kernels, and none of their scheduling or arithmetic.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._arrays import NumPyArray
from ._call import Arguments, Gradients, Output, States, read_arguments, run_backward, run_forward
from ._layers import Array, Layers
from ._stack import SECOND_HALF, Record, Stack
from ._weights import check_weights

__all__ = ["backward", "forward"]


def _sigmoid(z: NumPyArray) -> NumPyArray:
    small = np.exp(-np.abs(z))
    h: NumPyArray = np.where(z >= 0, 1, small) / (1 + small)
    return h


_ACTIVATE: dict[str, Callable[[NumPyArray], NumPyArray]] = {
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "sigmoid": _sigmoid,
    "identity": lambda z: z,
}

# The gradient of z, from h = activate(z) and the gradient of h.
_DIFFERENTIATE: dict[str, Callable[[NumPyArray, NumPyArray], NumPyArray]] = {
    "tanh": lambda h, dh: dh * (1 - h * h),
    "relu": lambda h, dh: np.where(h <= 0, 0, dh),
    "sigmoid": lambda h, dh: dh * h * (1 - h),
    "identity": lambda _, dh: dh,
}


class _Direction:
    """One layer's pass over a batch. `counts` and `cuts` are [T, B]."""

    def __init__(self, record: Record, counts: NumPyArray, cuts: NumPyArray) -> None:
        w_ih, w_hh, b_ih, b_hh, self.activation, reverse, place = record
        self.reverse = reverse or place == SECOND_HALF
        self.w_ih, self.w_hh = w_ih.copy(), w_hh.copy()
        self.bias = sum(bias for bias in (b_ih, b_hh) if bias is not None)
        self.counts = counts
        self.times = range(len(counts))[:: -1 if self.reverse else 1]
        self.restarts = _restarts_in_reverse(counts, cuts) if self.reverse else cuts

    def forward(self, x: NumPyArray, state: NumPyArray | None) -> tuple[NumPyArray, NumPyArray]:
        self.x = x.copy()
        self.y = np.zeros((*x.shape[:2], len(self.w_hh)), x.dtype)
        self.previous = np.zeros_like(self.y)
        h = np.zeros(self.y.shape[1:], x.dtype) if state is None else state.copy()
        for t in self.times:
            rows = self.counts[t]
            h[self.restarts[t]] = 0
            self.previous[t] = h
            z = x[t, rows] @ self.w_ih.T + h[rows] @ self.w_hh.T + self.bias
            self.y[t, rows] = h[rows] = _ACTIVATE[self.activation](z)
        return self.y, h

    def backward(self, dy: NumPyArray, dstate: NumPyArray | None) -> list[NumPyArray]:
        """The gradients of x, the initial state, w_ih, w_hh, b_ih and b_hh."""
        dz = np.zeros_like(self.y)
        dh = np.zeros(dz.shape[1:], dz.dtype) if dstate is None else dstate.copy()
        for t in reversed(self.times):
            rows = self.counts[t]
            dz[t, rows] = _DIFFERENTIATE[self.activation](self.y[t, rows], dy[t, rows] + dh[rows])
            dh[rows] = dz[t, rows] @ self.w_hh
            dh[self.restarts[t]] = 0
        counted = dz[self.counts]
        dx = np.zeros_like(self.x)
        dx[self.counts] = counted @ self.w_ih
        dw_ih, dw_hh = counted.T @ self.x[self.counts], counted.T @ self.previous[self.counts]
        return [dx, dh, dw_ih, dw_hh, counted.sum(0), counted.sum(0)]


def _cuts(counts: NumPyArray, reset: NumPyArray) -> NumPyArray:
    """Moves each reset to the next step that counts."""
    cuts, waiting = np.zeros_like(counts), np.zeros(counts.shape[1], bool)
    for t in range(len(counts)):
        waiting |= reset[t]
        cuts[t] = waiting & counts[t]
        waiting &= ~counts[t]
    return cuts


def _restarts_in_reverse(counts: NumPyArray, cuts: NumPyArray) -> NumPyArray:
    """A cut lies before its step, so a reversed layer restarts at the counted step before that."""
    after_cut = np.zeros_like(cuts)
    after_cut[:-1] = cuts[1:]
    return _cuts(counts[::-1], after_cut[::-1])[::-1]


@dataclass
class _Saved:
    levels: list[list[_Direction]]
    batch_first: bool


def _arrange(array: NumPyArray, batch_first: bool) -> NumPyArray:
    return (array.swapaxes(0, 1) if batch_first else array).copy()


class _NumPyBackend:
    def forward(
        self, arguments: Arguments, batch_first: bool, sequences: bool, save: bool
    ) -> tuple[Any, Any, list[Any], Any]:
        x, records, states, lengths, mask, reset = arguments
        counts = np.ones(x.shape[:2], bool) if mask is None else mask.T.astype(bool)
        if lengths is not None:
            counts = np.arange(len(x))[:, None] < lengths
        cuts = np.zeros_like(counts) if reset is None else _cuts(counts, reset.T.astype(bool))
        levels: list[list[_Direction]] = []
        for record in records:
            if record[-1] != SECOND_HALF:
                levels.append([])
            levels[-1].append(_Direction(record, counts, cuts))

        initial, finals = iter(states or ()), []
        for level in levels:
            results = [direction.forward(x, next(initial, None)) for direction in level]
            x = np.concatenate([y for y, _ in results], axis=-1)
            finals += [final for _, final in results]
        y = _arrange(x, batch_first) if sequences else None
        last = np.concatenate(finals[-len(levels[-1]) :], axis=-1)
        return y, last, finals, _Saved(levels, batch_first) if save else None

    def backward(
        self, saved: _Saved, dy: NumPyArray | None, dstates: States, input_grad: bool
    ) -> tuple[Any, list[Any], list[tuple[Any, ...]]]:
        if dy is None:
            dy = np.concatenate([np.zeros_like(top.y) for top in saved.levels[-1]], axis=-1)
        final = reversed(dstates or [])
        dinitial, dweights = [], []
        for level in reversed(saved.levels):
            parts = np.split(dy, [len(first.w_hh) for first in level[:-1]], axis=-1)
            dy = np.zeros_like(level[0].x)
            for direction, part in zip(level[::-1], parts[::-1], strict=True):
                dx, dstate, *own = direction.backward(part, next(final, None))
                dy += dx
                dinitial.append(dstate)
                dweights.append(tuple(own))
        return (
            _arrange(dy, saved.batch_first) if input_grad else None,
            dinitial[::-1],
            dweights[::-1],
        )


_backend = _NumPyBackend()


def forward(
    x: Array,
    layers: Layers,
    state: Any = None,
    *,
    lengths: Array | None = None,
    mask: Array | None = None,
    reset: Array | None = None,
    batch_first: bool = False,
    sequences: bool = True,
    save: bool = True,
) -> Output:
    """As `fastrnn.forward`."""
    stack = Stack(layers)
    check_weights(stack)
    if stack.gpu:
        raise ValueError(f"layers are on {stack.arrays.device}; the reference runs on the CPU")
    layout, arguments = read_arguments(stack, x, state, lengths, mask, reset, batch_first)
    return run_forward(_backend, stack, layout, arguments, sequences, save)


def backward(
    out: Output,
    dy: Array | None = None,
    *,
    dlast: Array | None = None,
    dstate: Any = None,
    input_grad: bool = True,
) -> Gradients:
    """As `fastrnn.backward`."""
    return run_backward(_backend, out, dy, dlast, dstate, input_grad)
