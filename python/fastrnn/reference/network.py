"""Takes a stack of layers through time, a level and a step at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._call import Arguments, States, Wanted
from .._devices.arrays import NumPyArray
from .._dropout import Dropout, scale_of
from .._layers import PLACE, Record, Weights, state_widths
from .._python_backend import PythonBackend
from .._stack import SECOND_HALF
from .cells import Equations, Linear, State


class _Direction:
    """One layer's pass over a batch. `counts` and `cuts` are [T, B]."""

    def __init__(self, record: Record, counts: NumPyArray, cuts: NumPyArray) -> None:
        kind, reverse, place, weights = record
        w_ih, w_hh, b_ih, b_hh, w_hr, *_ = *weights, None
        self.has_array = [array is not None for array in weights]
        self.reverse = reverse or place == SECOND_HALF
        self.ih, self.hh = Linear(w_ih, b_ih), Linear(w_hh, b_hh)
        self.hr = None if w_hr is None else Linear(w_hr)
        self.equations = Equations(kind, self.hh, self.hr)
        self.widths = state_widths([record])
        self.counts = counts
        self.times = range(len(counts))[:: -1 if self.reverse else 1]
        self.restarts = _restarts_in_reverse(counts, cuts) if self.reverse else cuts

    def take_state(self, given: Iterator[NumPyArray | None]) -> State:
        state = [np.zeros((self.counts.shape[1], n), self.ih.weight.dtype) for n in self.widths]
        for part in state:
            if (array := next(given, None)) is not None:
                part[...] = array
        return state

    def forward(self, x: NumPyArray, state: State, keep: NumPyArray) -> NumPyArray:
        """Advances `state` in place."""
        self.x, self.derivatives = x.copy(), {}
        y = np.zeros((*x.shape[:2], self.widths[0]), x.dtype)
        for t in self.times:
            rows = self.counts[t]
            for part in state:
                part[self.restarts[t]] = 0
            new, self.derivatives[t] = self.equations.step(
                self.ih(x[t, rows]), [part[rows] for part in state], keep[rows]
            )
            for part, values in zip(state, new, strict=True):
                part[rows] = values
            y[t, rows] = new[0]
        return y

    def backward(self, dy: NumPyArray, dstate: State) -> tuple[NumPyArray, Weights]:
        """The gradients of x and of the record's arrays. `dstate` goes back in place."""
        for linear in filter(None, [self.ih, self.hh, self.hr]):
            linear.clear()
        dx = np.zeros_like(self.x)
        for t in reversed(self.times):
            rows = self.counts[t]
            dstate[0][rows] += dy[t, rows]
            dsums, old = self.derivatives[t]([part[rows] for part in dstate])
            dx[t, rows] = self.ih.back(self.x[t, rows], dsums)
            for part, values in zip(dstate, old, strict=True):
                part[rows] = values
                part[self.restarts[t]] = 0
        dw_hr = self.hr.dweight if self.hr else None
        every = self.ih.dweight, self.hh.dweight, self.ih.dbias, self.hh.dbias, dw_hr
        return dx, tuple(d if has else None for d, has in zip(every, self.has_array, strict=False))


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


def _drop_input(dropout: Dropout, level: int, x: NumPyArray) -> NumPyArray:
    """It is linear, so it serves the gradient too."""
    if dropout.first_level + level == 0 or not dropout.between_levels:
        return x
    steps, sequences, features = np.ix_(*map(np.arange, x.shape))
    mask = dropout.input_mask(level, steps, sequences, features)
    dropped: NumPyArray = x * mask * scale_of(dropout.between_levels)
    return dropped


def _recurrent_factors(dropout: Dropout, level: int, reverse: bool, h: NumPyArray) -> NumPyArray:
    sequences, features = np.ix_(*map(np.arange, h.shape))
    mask = dropout.recurrent_mask(level, reverse, sequences, features)
    factors: NumPyArray = mask.astype(h.dtype) * scale_of(dropout.recurrent)
    return factors


def _arrange(array: NumPyArray, batch_first: bool) -> NumPyArray:
    return (array.swapaxes(0, 1) if batch_first else array).copy()


@dataclass
class _Saved:
    levels: list[list[_Direction]]
    dropout: Dropout
    batch_first: bool


class NumPyBackend(PythonBackend):
    is_reference = True

    def run_forward(
        self, arguments: Arguments, batch_first: bool, sequences: bool, save: bool
    ) -> tuple[Any, Any, list[Any], Any]:
        x, records, states, lengths, mask, reset, _, dropout = arguments
        x, dropout = self.arrays.as_values(x), dropout or Dropout(0, 0, 0)
        counts = np.ones(x.shape[:2], bool) if mask is None else mask.T.astype(bool)
        if lengths is not None:
            counts = np.arange(len(x))[:, None] < lengths
        cuts = np.zeros_like(counts) if reset is None else _cuts(counts, reset.T.astype(bool))
        levels: list[list[_Direction]] = []
        for record in records:
            if record[PLACE] != SECOND_HALF:
                levels.append([])
            levels[-1].append(_Direction(record, counts, cuts))

        initial, finals = iter(states or ()), []
        for index, level in enumerate(levels):
            x, outputs, lasts = _drop_input(dropout, index, x), [], []
            for direction in level:
                state = direction.take_state(initial)
                keep = _recurrent_factors(dropout, index, direction.reverse, state[0])
                outputs.append(direction.forward(x, state, keep))
                finals += state
                lasts.append(state[0])
            x = np.concatenate(outputs, axis=-1)
        y = _arrange(x, batch_first) if sequences else None
        return y, np.hstack(lasts), finals, _Saved(levels, dropout, batch_first) if save else None

    def run_backward(
        self, saved: _Saved, dy: NumPyArray | None, dstates: States, wanted: Wanted
    ) -> tuple[Any, list[Any], list[Weights]]:
        final = iter(dstates or ())
        dstate = {one: one.take_state(final) for level in saved.levels for one in level}
        if dy is None:
            top = saved.levels[-1]
            dy = np.zeros((*top[0].counts.shape, sum(one.widths[0] for one in top)), top[0].x.dtype)
        dweights = {}
        for index, level in reversed(list(enumerate(saved.levels))):
            parts = np.split(dy, [first.widths[0] for first in level[:-1]], axis=-1)
            dy = np.zeros_like(level[0].x)
            for direction, part in zip(level, parts, strict=True):
                dx, dweights[direction] = direction.backward(part, dstate[direction])
                dy += dx
            dy = _drop_input(saved.dropout, index, dy)
        return (
            _arrange(dy, saved.batch_first) if wanted[0] else None,
            [part for state in dstate.values() for part in state],
            [dweights[direction] for direction in dstate],
        )
