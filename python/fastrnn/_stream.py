"""Inference one step or one chunk at a time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any, NoReturn

import numpy as np

from ._call import name_fault
from ._devices import working_backend
from ._devices.arrays import HOST, outside_inference_mode
from ._devices.host_arrays import to_numpy
from ._layers import WEIGHTS, Array, Layers, positive_integer, state_widths
from ._prepared import prepare
from ._stack import ALONE, Stack

_BUSY = "this Stream is in the middle of another call; give each thread its own"


class Stream:
    """Runs layers on input as it arrives, and carries their state from call to call.

    It prepares the layers, so later changes to them do not reach it. Streams that are given the
    same result of `prepare` share its weights.
    """

    def __init__(self, layers: Layers, batch_size: int = 1, state: Any = None) -> None:
        prepared = prepare(layers)
        stack, kernels = prepared._outline, prepared._kernels
        self._stack, self._weights = stack, prepared._weights
        _refuse_lookahead(stack)
        self._kernels, self._arrays = working_backend(kernels), (arrays := kernels.arrays)
        self._exports = self._kernels is not kernels
        inputs = stack.records[0][WEIGHTS][0].shape[1]
        self._shape = positive_integer(batch_size, "batch_size"), inputs
        self._lock = Lock()
        with outside_inference_mode():
            self._state = [
                arrays.empty((self._shape[0], width), arrays.state_type)
                for width in state_widths(stack.records)
            ]
        self.state = state
        if arrays.device == HOST:  # There, a step is planned once and updates the state in place.
            self._step: Any = self._kernels.stream(self._weights, tuple(self._state)).step
        else:
            self._step = None

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Stream cannot be copied or pickled; make another with its `state`")

    @property
    def batch_size(self) -> int:
        return self._shape[0]

    def step(self, x: Array) -> Array:
        """The top layer's h for one step of input: [B, H] for [B, I]."""
        arrays = self._arrays
        x = arrays.read(x, "x")
        if x.shape != self._shape:
            return self.step(self._add_batch_axis(x, 0, "[{}, {}]"))[0]
        if not self._lock.acquire(False):  # `_exclusive` would double the time of a small step.
            raise RuntimeError(_BUSY)
        try:
            y = self._step(x) if self._step else self._advance(x[None])[0]
        finally:
            self._lock.release()
        return arrays.export_values(y) if self._exports else y

    def run(self, x: Array) -> Array:
        """The same for several steps: [T, B, H] for [T, B, I]."""
        x = self._arrays.read(x, "x")
        if x.shape[1:] != self._shape:
            return self.run(self._add_batch_axis(x, 1, "[T, {}, {}]"))[:, 0]
        with self._exclusive():
            return self._arrays.export_values(self._advance(x))

    @property
    def state(self) -> Any:
        """A copy of the state, arranged as the layers are. It can be set, to None as well."""
        with self._exclusive():
            copies = [self._arrays.export_state(part * 1) for part in self._state]
        return self._stack.nest_state(copies)

    @state.setter
    def state(self, state: Any) -> None:
        parts = [
            None if part is None else self._arrays.convert(part, "state", name)
            for part, name in self._stack.flatten_state(state, "state")
        ]
        unbatched = self.batch_size == 1 and any(p is not None and p.ndim == 1 for p in parts)
        x = np.broadcast_to(0, (1, *self._shape[unbatched:]))
        try:
            self._kernels.check((x, self._weights, parts, None, None, None, None, None), False)
        except ValueError as error:
            name_fault(error, self._stack, state)
            raise
        with self._exclusive():
            _assign(self._state, [0 if part is None else part for part in parts])

    def reset(self, rows: Any = None) -> None:
        """Sets the state to zero, for all sequences or for `rows`: indices, or B booleans.

        Integers are always indices: [0, 1] resets both rows, and [False, True] only the second.
        """
        chosen = slice(None) if rows is None else self._read_rows(rows)
        with self._exclusive():
            for part in self._state:
                part[chosen] = 0

    def _advance(self, x: Array) -> Array:
        """The state changes only once the kernels have finished, and keeps its memory.

        So Ctrl-C leaves it as it was, and a captured step can be replayed.
        """
        arguments = x, self._weights, self._state, None, None, None, None, None
        y, _, finals, _ = self._kernels.forward(arguments, False, True, False)
        with self._arrays.scope():
            _assign(self._state, finals)
        return y

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        if not self._lock.acquire(False):
            raise RuntimeError(_BUSY)
        try:
            with self._arrays.scope():
                yield
        finally:
            self._lock.release()

    def _read_rows(self, rows: Any) -> Any:
        on_host = rows.tolist() if hasattr(rows, "tolist") else rows
        indices, count = np.atleast_1d(to_numpy(on_host, "rows")), self.batch_size
        if indices.dtype.kind == "b" and indices.shape == (count,):
            return np.flatnonzero(indices).tolist()
        if indices.ndim > 1 or (indices.size and indices.dtype.kind not in "iu"):
            raise TypeError(f"rows is {on_host!r}; expected indices, or {count} booleans")
        if (wrong := indices[(indices < -count) | (indices >= count)]).size:
            raise ValueError(f"rows holds {wrong[0]}; expected indices below batch_size = {count}")
        if len(np.unique(indices)) < len(indices):
            raise ValueError(
                f"rows is {on_host!r}, with an index twice; if these are flags, pass them as bool"
            )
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
    for index, (_, reverse, place, _) in enumerate(stack.records):
        if reverse or place != ALONE:
            raise ValueError(
                f"{stack.name(index).removesuffix('.forward')} is "
                f"{'reversed' if place == ALONE else 'bidirectional'}, so its first output needs "
                "the last input; a Stream takes only layers that run forward"
            )


def _assign(state: list[Array], values: list[Any]) -> None:
    for part, value in zip(state, values, strict=True):
        part[...] = value
