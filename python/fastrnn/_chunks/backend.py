"""A whole stack in pieces. It runs as stages, and only the rows between those are kept whole.

A stage is a run of levels in one direction, which is one sweep, or a bidirectional level, which is
two sweeps over the same input.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from .. import _native
from .._call import Arguments, States, Wanted
from .._devices import working_backend
from .._devices.arrays import Arrays
from .._devices.host_arrays import HostArrays
from .._layers import WEIGHTS, Array, Record, Weights, state_widths
from .._python_backend import PythonBackend
from .._stack import ALONE, FIRST_HALF, SECOND_HALF
from . import sizes
from .sweep import Sweep, copy
from .timeline import Timeline

type _Stage = list[list[Record]]
"""The layers of each sweep, with their true directions."""


@dataclass(eq=False)
class _Saved:
    stages: list[list[Sweep]]
    steps: int
    batch_first: bool


class ChunkedBackend(PythonBackend):
    """The same results as `kernels`, with states kept only every `checkpoint` steps.

    Inference needs no `checkpoint`: it is cut wherever the kernels' memory would grow with T.
    It may run on `prepared` weights, and the records then give only their shapes.
    """

    def __init__(
        self, kernels: _native.Backend, checkpoint: int | None, prepared: Any = None
    ) -> None:
        super().__init__(kernels)
        self._working, self._checkpoint = working_backend(kernels), checkpoint
        self._prepared = prepared

    def read_weights(self, records: list[Record]) -> list[Record]:
        return records if self._prepared else super().read_weights(records)

    def run_forward(
        self, arguments: Arguments, batch_first: bool, sequences: bool, save: bool
    ) -> tuple[Any, Any, list[Any], Any]:
        x, records, states, lengths, mask, reset, _, dropout = arguments
        piece_steps = self._piece_steps(arguments, sequences, save)
        if piece_steps < len(x):
            with self.arrays.scope():
                return self._forward(arguments, piece_steps, batch_first, sequences, save)
        weights = self._weights(records, save)
        mask, reset = (f if f is None or batch_first else f.T for f in (mask, reset))
        arguments = _swap(x, batch_first), weights, states, lengths, mask, reset, None, dropout
        y, last, finals, tape = self._working.forward(arguments, batch_first, sequences, save)
        return y, last, finals, (tape, weights, batch_first)

    def run_backward(
        self, saved: Any, dy: Array | None, dstates: States, wanted: Wanted
    ) -> tuple[Any, list[Any], list[Weights]]:
        if isinstance(saved, _Saved):
            with self.arrays.scope():
                return self._backward(saved, dy, dstates, wanted)
        tape, weights, batch_first = saved
        return self._working.backward(tape, weights, _swap(dy, batch_first), dstates, wanted)

    def _weights(self, records: list[Record], save: bool) -> Any:
        return self._prepared or (self._working.snapshot(records) if save else records)

    def _piece_steps(self, arguments: Arguments, sequences: bool, save: bool) -> int:
        x, records, *_ = arguments
        if save:
            least = sizes.least_steps(self.arrays, records, x.shape[1])
            return max(self._checkpoint, least) if self._checkpoint else len(x)
        steps = sizes.inference_steps(self.arrays, arguments, sequences)
        # Several sweeps would hold whole rows between them anyway, and the kernels hold fewer.
        return steps if steps < len(x) and sum(map(len, _stages(records))) == 1 else len(x)

    def _forward(
        self, arguments: Arguments, piece_steps: int, batch_first: bool, sequences: bool, save: bool
    ) -> tuple[Any, Any, list[Any], Any]:
        arrays, steps = self.arrays, len(arguments[0])
        x, records, states, lengths, mask, reset, _, dropout = (
            _snapshot(arrays, arguments) if save else arguments
        )
        timeline = Timeline(arrays, steps, piece_steps, lengths, mask, reset)
        if save:
            x = copy(arrays, arrays.read(x[: timeline.end], "x"), arrays.value_type)
        stages, initial = _stages(records), iter(states or [None] * len(state_widths(records)))
        saved, finals = _Saved([], steps, batch_first), []
        for stage in stages:
            sweeps = [
                Sweep(self._working, arrays, timeline, one, self._weights(one, save), dropout, x)
                for one in stage
            ]
            shape = x.shape[1], _columns(sweeps)[-1].stop
            if stage is not stages[-1]:
                y = x = self._empty((timeline.end, *shape))
            elif not sequences:
                y = x = None
            elif isinstance(arrays, HostArrays) and arrays.rounds:
                y, x = _result(arrays.empty_rounded, (steps, *shape), timeline.end, batch_first)
            else:
                y, x = _result(self._empty, (steps, *shape), timeline.end, batch_first)
            last = self._empty(shape)
            for sweep, columns in zip(sweeps, _columns(sweeps), strict=True):
                last[:, columns], states = sweep.forward(
                    _take(initial, sweep), _part(x, columns), save
                )
                finals += states
            saved.stages.append(sweeps)
            if dropout:
                dropout = dropout._replace(first_level=dropout.first_level + len(stage[0]))
        return y, last, finals, saved if save else None

    def _backward(
        self, saved: _Saved, dy: Array | None, dstates: States, wanted: Wanted
    ) -> tuple[Any, list[Any], list[Weights]]:
        sweeps = [sweep for stage in saved.stages for sweep in stage]
        given = iter(dstates or [None] * sum(len(state_widths(one.records)) for one in sweeps))
        dfinals, results = {sweep: _take(given, sweep) for sweep in sweeps}, {}
        flags = wanted[2] and iter(wanted[2])
        own = {sweep: [*islice(flags, _count_arrays(sweep))] if flags else None for sweep in sweeps}
        for stage in reversed(saved.stages):
            end, *shape = stage[0].x.shape
            if stage is not saved.stages[0]:
                dx = rows = self._empty((end, *shape))
            elif wanted[0]:
                dx, rows = _result(self._empty, (saved.steps, *shape), end, saved.batch_first)
            else:
                dx = rows = None
            for sweep, columns in zip(stage, _columns(stage), strict=True):
                results[sweep] = sweep.backward(
                    _part(dy, columns), dfinals[sweep], rows, sweep is not stage[0], own[sweep]
                )
            dy = rows
        dinitial = [state for sweep in sweeps for state in results[sweep][0]]
        return dx, dinitial, [layer for sweep in sweeps for layer in results[sweep][1]]

    def _empty(self, shape: tuple[int, ...]) -> Array:
        return self.arrays.empty(shape, self.arrays.value_type)


def _result(
    empty: Callable[[tuple[int, ...]], Array], shape: tuple[int, ...], end: int, batch_first: bool
) -> tuple[Array, Array]:
    """y or dx with the caller's axes and zeros from `end` on, and its time-major view."""
    result = empty((shape[1], shape[0], shape[2]) if batch_first else shape)
    rows = _swap(result, batch_first)
    rows[end:] = 0
    return result, rows


def _swap(array: Array, batch_first: bool) -> Array:
    return array.swapaxes(0, 1) if batch_first and array is not None else array


def _count_arrays(sweep: Sweep) -> int:
    return sum(array is not None for record in sweep.records for array in record[WEIGHTS])


def _stages(records: list[Record]) -> list[_Stage]:
    stages: list[_Stage] = []
    direction = None  # Of the last stage, if another level may join it.
    for kind, reverse, place, weights in records:
        record = kind, reverse or place == SECOND_HALF, ALONE, weights
        if place == SECOND_HALF:
            stages[-1].append([record])
        elif place == FIRST_HALF or reverse != direction:
            stages.append([[record]])
        else:
            stages[-1][0].append(record)
        direction = reverse if place == ALONE else None
    return stages


def _snapshot(arrays: Arrays, arguments: Arguments) -> Arguments:
    """Copies all but x and the weights, since the caller may change any of it before `backward`."""
    x, records, states, lengths, mask, reset, batch_sizes, dropout = arguments
    states = states and [copy(arrays, state, arrays.state_type) for state in states]
    lengths = None if lengths is None else lengths + 0
    mask, reset = (None if flags is None else flags != 0 for flags in (mask, reset))
    return x, records, states, lengths, mask, reset, batch_sizes, dropout


def _columns(stage: list[Sweep]) -> list[slice]:
    """Each sweep's part of the stage's output."""
    first, *second = (state_widths(sweep.records[-1:])[0] for sweep in stage)
    return [slice(0, first), *(slice(first, first + width) for width in second)]


def _part(rows: Array | None, columns: slice) -> Array | None:
    return None if rows is None else rows[:, :, columns]


def _take(states: Iterator[Array | None], sweep: Sweep) -> list[Array | None]:
    return list(islice(states, len(state_widths(sweep.records))))
