"""What the backends that are written in Python share: the reference, and calls run in pieces."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from . import _native
from ._call import Arguments, States, Wanted, kernels_for, name_fault
from ._devices.arrays import Arrays
from ._devices.host_arrays import read_uncast
from ._layers import CELLS, Array, Record, Weights
from ._stack import Stack


class _Axes(NamedTuple):
    """Converts between the caller's axes and [T, B, ...]."""

    batched: bool
    batch_first: bool

    def time_major(self, array: Array) -> Array:
        if array is None or not self.batched:
            return None if array is None else array[:, None]
        return array.swapaxes(0, 1) if self.batch_first else array

    def rows(self, states: States) -> States:
        return states and [part if part is None or self.batched else part[None] for part in states]

    def as_given(self, over_time: Array, states: list[Any]) -> tuple[Array, list[Any]]:
        """One sequence's results lose their B axis."""
        if self.batched:
            return over_time, states
        return None if over_time is None else over_time[:, 0], [state[0] for state in states]


class PythonBackend(ABC):
    """Has the core check a call, and hands it on in working arrays and in one form.

    There x and dy are [T, B, features], mask and reset [B, T], and states [B, features]. x, mask
    and reset keep their types, since a copy of the whole may be too large. Results over time are
    to have B first if `batch_first` says so.
    """

    def __init__(self, kernels: _native.Backend) -> None:
        self.kernels, self.arrays = kernels, kernels.arrays

    @abstractmethod
    def run_forward(
        self, arguments: Arguments, batch_first: bool, sequences: bool, save: bool
    ) -> tuple[Any, Any, list[Any], Any]: ...

    @abstractmethod
    def run_backward(
        self, saved: Any, dy: Array | None, dstates: States, wanted: Wanted
    ) -> tuple[Any, list[Any], list[Weights]]: ...

    def read_weights(self, records: list[Record]) -> list[Record]:
        return read_weights(self.arrays, records)

    def snapshot(self, records: Any) -> Any:
        """`run_forward` makes whatever copy it needs."""
        return records

    def forward(
        self, arguments: Arguments, batch_first: bool, sequences: bool, save: bool
    ) -> tuple[Any, Any, list[Any], Any]:
        x, records, states, lengths, mask, reset, _, dropout = arguments
        arrays = self.arrays
        records, x = self.read_weights(records), read_uncast(arrays, x, "x")
        states = self._read_states(states, "state")
        lengths = None if lengths is None else arrays.read_integers(lengths, "lengths")
        mask = None if mask is None else arrays.read_flags(mask, "mask")
        reset = None if reset is None else arrays.read_flags(reset, "reset")
        problem = self.kernels.check(
            (x, records, states, lengths, mask, reset, None, None), batch_first
        )
        axes = _Axes(x.ndim == 3, batch_first and x.ndim == 3)
        x, states = axes.time_major(x), axes.rows(states)
        lengths = None if lengths is None else lengths.reshape(-1)
        mask, reset = (
            None if flags is None else axes.time_major(flags).T for flags in (mask, reset)
        )
        arguments = x, records, states, lengths, mask, reset, None, dropout
        y, last, finals, saved = self.run_forward(arguments, axes.batch_first, sequences, save)
        y, (last, *finals) = axes.as_given(y, [last, *finals])
        finals = [*map(arrays.export_state, finals)]
        return self._export(y), self._export(last), finals, (problem, axes, saved)

    def check_gradients(self, tape: Any, dy: Any, dlast: Any, dstates: States) -> None:
        self.kernels.check_gradients(tape[0], dy, dlast, dstates)

    def backward(
        self, tape: Any, weights: Any, dy: Array | None, dstates: States, wanted: Wanted
    ) -> tuple[Any, list[Any], list[Weights]]:
        _, axes, saved = tape
        dy = None if dy is None else self.arrays.convert(dy, "values", "dy")
        dstates = self._read_states(dstates, "dstate")
        self.check_gradients(tape, dy, None, dstates)
        dx, dinitial, dweights = self.run_backward(
            saved, axes.time_major(dy), axes.rows(dstates), wanted
        )
        dx, dinitial = axes.as_given(dx, dinitial)
        dinitial = [*map(self.arrays.export_state, dinitial)]
        return self._export(dx), dinitial, [tuple(map(self._export, layer)) for layer in dweights]

    def _read_states(self, states: States, name: str) -> States:
        return states and [
            None if part is None else self.arrays.convert(part, "state", name, index)
            for index, part in enumerate(states)
        ]

    def _export(self, values: Array) -> Array:
        return None if values is None else self.arrays.export_values(values)


def read_weights(arrays: Arrays, records: list[Record]) -> list[Record]:
    """The same layers in working arrays."""
    read = []
    for index, (kind, reverse, place, given) in enumerate(records):
        own = (
            None if array is None and slot > 1 else arrays.convert(array, "weight", name, index)
            for slot, (array, name) in enumerate(zip(given, CELLS[kind].weights, strict=False))
        )
        read.append((kind, bool(reverse), place, tuple(own)))
    return read


def check_weights(stack: Stack) -> None:
    """Raises what a call on these layers would."""
    kernels = kernels_for(stack)
    try:
        kernels.check_layers(read_weights(kernels.arrays, stack.records))
    except (TypeError, ValueError) as error:
        name_fault(error, stack)
        raise
