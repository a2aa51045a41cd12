"""Inference one step or one chunk at a time."""

from __future__ import annotations

from functools import partial
from itertools import repeat
from operator import setitem
from typing import Any, NoReturn

import numpy as np

from . import _native
from ._call import name_fault
from ._devices.arrays import HOST, outside_inference_mode
from ._devices.host_arrays import read_uncast, to_numpy
from ._layers import WEIGHTS, Array, Layers, positive_integer, state_widths
from ._prepared import prepare
from ._stack import ALONE, Stack


class Stream:
    """Runs layers on input as it arrives, and carries their state from call to call.

    It prepares the layers, so later changes to them do not reach it. Streams that are given the
    same result of `prepare` share its weights. `precision` is as for `prepare`.
    """

    def __init__(
        self,
        layers: Layers,
        batch_size: int = 1,
        state: Any = None,
        *,
        precision: str | None = None,
    ) -> None:
        prepared = prepare(layers, precision)
        stack, kernels = prepared._outline, prepared._kernels
        self._stack, self._weights = stack, prepared._weights
        _refuse_lookahead(stack)
        self._kernels, self._arrays = kernels, (arrays := kernels.arrays)
        self._read = partial(read_uncast, arrays) if arrays.rounds else arrays.read
        inputs = stack.records[0][WEIGHTS][0].shape[1]
        self._shape = positive_integer(batch_size, "batch_size"), inputs
        with outside_inference_mode():
            self._state = [
                arrays.empty((self._shape[0], width), arrays.state_type)
                for width in state_widths(stack.records)
            ]
        # On the CPU the core updates the state in place, and plans a step only once.
        on_host = arrays.device == HOST
        core = self._kernels.stream(self._weights, tuple(self._state)) if on_host else None
        self._guard = core.guard if core else _native.Guard()
        self._step: Any = core and core.step
        self._run: Any = core and core.run
        self.state = state

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Stream cannot be copied or pickled; make another with its `state`")

    @property
    def batch_size(self) -> int:
        return self._shape[0]

    def step(self, x: Array) -> Array:
        """The top layer's h for one step of input: [B, H] for [B, I]."""
        x = self._read(x, "x")
        if x.shape != self._shape:
            return self.step(self._add_batch_axis(x, 0, "[{}, {}]"))[0]
        return self._step(x) if self._step else self._advance(x[None])[0]

    def run(self, x: Array) -> Array:
        """The same for several steps: [T, B, H] for [T, B, I]."""
        x = self._read(x, "x")
        if x.shape[1:] != self._shape:
            return self.run(self._add_batch_axis(x, 1, "[T, {}, {}]"))[:, 0]
        return self._run(x) if self._run else self._advance(x)

    @property
    def state(self) -> Any:
        """A copy of the state, arranged as the layers are. It can be set, to None as well."""
        with self._arrays.scope():
            copies = self._guard(lambda: [part * 1 for part in self._state])
        return self._stack.nest_state([*map(self._arrays.export_state, copies)])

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
        self._guard(lambda: self._assign([0 if part is None else part for part in parts]))

    def reset(self, rows: Any = None) -> None:
        """Sets the state to zero, for all sequences or for `rows`: row numbers, or B booleans.

        B integers that are all 0 or 1 could mean either, and are refused.
        """
        chosen = ... if rows is None else self._read_rows(rows)
        self._guard(lambda: self._assign([0] * len(self._state), chosen))

    def _advance(self, x: Array) -> Array:
        """On a GPU. The state keeps its memory, so a captured step can be replayed."""

        def advance() -> Array:
            arguments = x, self._weights, self._state, None, None, None, None, None
            y, _, finals, _ = self._kernels.forward(arguments, False, True, False)
            self._assign(finals)
            return y

        return self._guard(advance)

    def _assign(self, values: list[Any], rows: Any = ...) -> None:
        """Python handles Ctrl-C between instructions, so a single one writes all the parts."""
        with self._arrays.scope():
            list(map(setitem, self._state, repeat(rows), values))

    def _read_rows(self, rows: Any) -> Any:
        is_foreign = hasattr(rows, "tolist") and not isinstance(rows, np.ndarray)
        numbers = np.atleast_1d(to_numpy(rows.tolist() if is_foreign else rows, "rows"))
        count, kind = self.batch_size, numbers.dtype.kind
        if kind == "b" and numbers.shape == (count,):
            return np.flatnonzero(numbers).tolist()
        given = numbers.tolist()
        if numbers.ndim > 1 or (given and kind not in "iu"):
            raise TypeError(f"rows is {given}; expected row numbers, or {count} booleans")
        if len(given) == count and {*given} <= {0, 1} and not isinstance(rows, range):
            raise ValueError(
                f"rows is {given}, which with batch_size = {count} could be flags or row numbers; "
                "pass booleans: `np.asarray(rows) != 0` for flags, or "
                f"`np.isin(range({count}), rows)` for row numbers"
            )
        if wrong := [row for row in given if not -count <= row < count]:
            raise ValueError(f"rows holds {wrong[0]}; expected a row below batch_size = {count}")
        if len({*given}) < len(given):
            raise ValueError(f"rows is {given}, with a row twice; for flags, pass {count} booleans")
        return given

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
