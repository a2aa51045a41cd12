"""Takes layers that run in one direction through the pieces of time, and back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import _native
from .._call import Arguments
from .._devices.arrays import HOST, Arrays
from .._dropout import Dropout
from .._layers import REVERSE, Array, Record, Weights
from .timeline import Timeline


@dataclass(eq=False)
class Sweep:
    """Every array over time is [T, B, features]."""

    kernels: _native.Backend
    arrays: Arrays
    timeline: Timeline
    records: list[Record]
    weights: Any  # The records, or the kernels' copy of their arrays.
    dropout: Dropout | None
    x: Array
    _checkpoints: list[tuple[slice, Array | None, list[Any]]] = field(default_factory=list)

    def forward(self, states: list[Any], y: Array | None, save: bool) -> tuple[Array, list[Any]]:
        """Fills y, and returns the last h and the final states."""
        for span, cut in self.timeline.pieces(reverse=self.records[0][REVERSE]):
            states = self._restart(cut, states)
            if save:
                self._checkpoints.append((span, cut, states))
            arguments = self._arguments(span, states)
            if y is None:
                _, last, states, _ = self.kernels.forward(arguments, False, False, False)
            elif self.arrays.device == HOST:
                # One thread's copy would hold up all the others.
                _, last, states, _ = self.kernels.forward_into(arguments, y[span])
            else:
                y[span], last, states, _ = self.kernels.forward(arguments, False, True, False)
            del arguments  # So that the next piece can have the memory.
        return last, states

    def backward(
        self,
        dy: Array | None,
        dstates: list[Any],
        dx: Array | None,
        adds: bool,
        wanted: Sequence[bool] | None,
    ) -> tuple[list[Any], list[Weights]]:
        """Fills dx or adds to it, and returns the gradients of the states and of the weights."""
        totals: list[Weights] = []
        for span, cut, states in reversed(self._checkpoints):
            rows, dstates, dweights = self.kernels.backward(
                self.kernels.forward(self._arguments(span, states), False, False, True)[3],
                self.weights,
                None if dy is None else dy[span],
                dstates,
                (dx is not None, True, wanted),
            )
            dstates = self._restart(cut, dstates)
            totals = _add(self.arrays, totals, dweights)
            if dx is not None:
                dx[span] = dx[span] + rows if adds else rows
            del rows, dweights
        rounded = self.arrays.as_values
        return dstates, [tuple(a if a is None else rounded(a) for a in layer) for layer in totals]

    def _arguments(self, span: slice, states: list[Any]) -> Arguments:
        x, dropout = self.x[span], self.dropout
        if dropout:
            dropout = dropout._replace(first_step=dropout.first_step + span.start)
        return x, self.weights, states, *self.timeline.steps_of(span), None, dropout

    def _restart(self, cut: Array | None, states: list[Any]) -> list[Any]:
        if cut is None:
            return states
        rows = cut[:, None]
        return [None if state is None else self.arrays.zero_where(rows, state) for state in states]


def _add(arrays: Arrays, totals: list[Weights], dweights: list[Weights]) -> list[Weights]:
    """Sums the pieces' weight gradients in float64, so that their number costs no accuracy."""
    if not totals:
        return [tuple(copy(arrays, array, "float64") for array in layer) for layer in dweights]
    for sums, layer in zip(totals, dweights, strict=True):
        for total, gradient in zip(sums, layer, strict=True):
            if total is not None:
                total += gradient
    return totals


def copy(arrays: Arrays, array: Array | None, type_name: str) -> Array:
    if array is None:
        return None
    own = arrays.empty(array.shape, type_name)
    own[...] = array
    return own
