"""Inference one step or one chunk at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import _cpu, _native
from ._host import to_numpy
from ._layers import Array, Layers, positive_integer
from ._layout import layout_of
from ._stack import ALONE, Stack, state_widths
from ._weights import check_weights


class Stream:
    """Runs layers on input as it arrives, and carries their state from call to call.

    It takes a snapshot of the weights: later changes to the layers do not reach it.
    """

    def __init__(self, layers: Layers, batch_size: int = 1, state: Any = None) -> None:
        self._stack = stack = Stack(layers)
        check_weights(stack)
        _refuse_lookahead(stack)
        self._arrays = arrays = stack.arrays
        self._shape = positive_integer(batch_size, "batch_size"), stack.records[0][0].shape[1]
        self._state = [
            arrays.empty((self._shape[0], width), arrays.state_type)
            for width in state_widths(stack.records)
        ]
        self.state = state
        self._kernels = _OnGpu(stack, self._state) if stack.gpu else _on_cpu(stack, self._state)

    @property
    def batch_size(self) -> int:
        return self._shape[0]

    def step(self, x: Array) -> Array:
        """The top layer's h for one step of input: [B, H] for [B, I]."""
        arrays = self._arrays
        x = arrays.read(x, "x")
        if x.shape != self._shape:
            return self.step(self._add_batch_axis(x, 0, "[{}, {}]"))[0]
        y = self._kernels.step(arrays.as_values(x))
        return arrays.export_values(y) if arrays.converts else y

    def run(self, x: Array) -> Array:
        """The same for several steps: [T, B, H] for [T, B, I]."""
        x = self._arrays.read(x, "x")
        if x.shape[1:] != self._shape:
            return self.run(self._add_batch_axis(x, 1, "[T, {}, {}]"))[:, 0]
        before = [part * 1 for part in self._state]
        try:
            return self._arrays.export_values(self._kernels.run(self._arrays.as_values(x)))
        except BaseException:  # Ctrl-C leaves some sequences and layers ahead of others.
            _assign(self._state, before)
            raise

    @property
    def state(self) -> Any:
        """A copy of the state, arranged as the layers are. It can be set, to None as well."""
        return self._stack.nest_state([self._arrays.export_state(part * 1) for part in self._state])

    @state.setter
    def state(self, state: Any) -> None:
        layout = layout_of((1, *self._shape), self._shape[1], False)
        given = layout.read_states(state, self._stack, "state")
        _assign(self._state, [0 if part is None else part for part in given])

    def reset(self, rows: Any = None) -> None:
        """Sets the state to zero, for all sequences or for `rows`: indices, or B booleans."""
        chosen = slice(None) if rows is None else self._read_rows(rows)
        for part in self._state:
            part[chosen] = 0

    def _read_rows(self, rows: Any) -> Any:
        on_host = rows.tolist() if hasattr(rows, "tolist") else rows
        indices, count = np.atleast_1d(to_numpy(on_host, "rows")), self.batch_size
        if indices.dtype.kind == "b" and indices.shape == (count,):
            return np.flatnonzero(indices).tolist()
        if indices.ndim > 1 or (indices.size and indices.dtype.kind not in "iu"):
            raise TypeError(f"rows is {on_host!r}; expected indices, or {count} booleans")
        if (wrong := indices[(indices < -count) | (indices >= count)]).size:
            raise ValueError(f"rows holds {wrong[0]}; expected indices below batch_size = {count}")
        return indices.tolist()

    def _add_batch_axis(self, x: Array, axis: int, expected: str) -> Array:
        """One sequence needs no B axis."""
        if self.batch_size == 1 and x.shape[axis:] == self._shape[1:]:
            return x[..., None, :]
        raise ValueError(
            f"x has shape {list(x.shape)}; expected {expected.format(*self._shape)}, "
            f"since batch_size is {self.batch_size}"
        )


def _refuse_lookahead(stack: Stack) -> None:
    for index, (*_, reverse, place) in enumerate(stack.records):
        if reverse or place != ALONE:
            raise ValueError(
                f"{stack.name(index).removesuffix('.forward')} is "
                f"{'reversed' if place == ALONE else 'bidirectional'}, so its first output needs "
                "the last input; a Stream takes only layers that run forward"
            )


def _assign(state: list[Array], values: list[Any]) -> None:
    for part, value in zip(state, values, strict=True):
        part[...] = value


def _on_cpu(stack: Stack, state: list[Array]) -> _native.Stream:
    x = np.empty((1, len(state[0]), stack.records[0][0].shape[1]), state[0].dtype)
    kind = _native.Float32Stream if x.dtype == np.float32 else _native.Float64Stream
    return kind(_cpu.backend.settings, (x, stack.records, state, None, None, None, None, None))


class _OnGpu:
    """The GPU's kernels read weights where they are, so a copy is all that there is to prepare.

    The state is updated in place, so a captured step can be replayed.
    """

    def __init__(self, stack: Stack, state: list[Array]) -> None:
        self._backend, self._state = stack.gpu, state
        self._records = [
            (*(None if array is None else array * 1 for array in record[:5]), *record[5:])
            for record in stack.records
        ]

    def step(self, x: Array) -> Array:
        return self.run(x[None])[0]

    def run(self, x: Array) -> Array:
        arguments = x, self._records, self._state, None, None, None, None, None
        y, _, finals, _ = self._backend.forward(arguments, False, True, False)
        _assign(self._state, finals)
        return y
