"""What `forward` and `backward` share with the reference: checked arguments in, results out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from ._arrays import NumPyArray, readable, to_numpy, to_tensor
from ._batch import Layout
from ._layers import ACTIVATIONS, Array, Bidirectional, Elman, Layers, describe
from ._stack import Record, Stack

States = tuple[NumPyArray | None, ...]


class Backend(Protocol):
    """Does the arithmetic. Inputs are [T, B, ...], masks [B, T], and states one to a record."""

    def forward(
        self,
        x: NumPyArray,
        records: tuple[Record, ...],
        states: States,
        lengths: NumPyArray | None,
        mask: NumPyArray | None,
        reset: NumPyArray | None,
        batch_first: bool,
        sequences: bool,
        save: bool,
    ) -> list[Any]:
        """Returns y, what `backward` needs, and each final state."""

    def backward(self, saved: Any, dy: NumPyArray | None, dstates: States, input_grad: bool) -> list[Any]:
        """Returns dx, then for each record the gradients of its four arrays and its state."""


@dataclass(eq=False, slots=True)
class Output:
    """The result of `forward`."""

    y: Array
    """The top layer's h at every step, 0 where a step does not count; None with sequences=False."""
    last: Array
    """The top layer's final h, with both directions joined."""
    state: Any
    """Every layer's final state, arranged as the layers are."""
    _context: tuple[Backend, Any, Stack, Layout, bool] | None = field(default=None, repr=False)


@dataclass(eq=False, slots=True)
class Gradients:
    """The result of `backward`."""

    x: Array
    """None with input_grad=False."""
    state: Any
    """Of the initial state, whether or not one was given."""
    layers: Any
    """Layers of the same classes, whose arrays are the gradients."""


def read_arguments(
    x: Any, layers: Layers, state: Any, lengths: Any, mask: Any, reset: Any, batch_first: bool
) -> tuple[Stack, Layout, tuple[Any, ...]]:
    """Checks everything. The tuple is the first six arguments of `Backend.forward`."""
    stack = Stack(layers)
    x = to_numpy(x, "x")
    layout = Layout(x, stack.inputs, bool(batch_first))
    if lengths is not None and mask is not None:
        raise ValueError("both lengths and mask were given; expected at most one of them")
    states = layout.read_states(state, stack, "state")
    lengths = None if lengths is None else layout.read_lengths(lengths)
    mask = None if mask is None else layout.read_flags(mask, "mask")
    reset = None if reset is None else layout.read_flags(reset, "reset")
    x = layout.time_major(readable(x, stack.dtype))
    return stack, layout, (x, tuple(stack.records), states, lengths, mask, reset)


def run_forward(
    backend: Backend, stack: Stack, layout: Layout, arguments: tuple[Any, ...], sequences: bool, save: bool
) -> Output:
    y, saved, *finals = backend.forward(*arguments, layout.batch_first, bool(sequences), bool(save))
    last = finals[-1].copy() if stack.top + 1 == len(finals) else np.hstack(finals[-2:])
    if stack.tensors or not layout.batched:
        y, (last, *finals) = _export(stack, layout, y, [last, *finals])
    context = (backend, saved, stack, layout, bool(sequences)) if save else None
    return Output(y, last, stack.nest(finals), context)


def run_backward(backend: Backend, out: Output, dy: Any, dlast: Any, dstate: Any, input_grad: bool) -> Gradients:
    if not isinstance(out, Output):
        raise TypeError(f"out is {describe(out)}; expected the result of forward")
    if out._context is None:
        raise ValueError("out was computed with save=False, which keeps nothing for backward")
    origin, saved, stack, layout, sequences = out._context
    if origin is not backend:
        raise ValueError("out must come from the forward of the same module: fastrnn or fastrnn.reference")
    if dy is None and dlast is None and dstate is None:
        raise ValueError("no gradient was given; expected at least one of dy, dlast and dstate")
    if dy is not None:
        if not sequences:
            raise ValueError("dy was given, but sequences=False made no y; expected dlast or dstate")
        dy = layout.read_sequences(dy, stack.outputs, stack.dtype, "dy")
    dstates = layout.read_states(dstate, stack, "dstate")
    if dlast is not None:
        dstates = _add_last(dstates, layout.read_state(dlast, stack.outputs, stack.dtype, "dlast"), stack)
    dx, *gradients = backend.backward(saved, dy, dstates, bool(input_grad))
    dx, dinitial = _export(stack, layout, dx, gradients[4::5])
    return Gradients(dx, stack.nest(dinitial), _gradient_layers(stack, gradients))


def _add_last(dstates: States, dlast: NumPyArray, stack: Stack) -> States:
    """`last` is the top level's states side by side, so its gradient adds to theirs."""
    units = len(stack.records[stack.top][0])
    parts = zip(dstates[stack.top :], (dlast[:, :units], dlast[:, units:]), strict=False)
    top = (part if given is None else readable(given + part, stack.dtype) for given, part in parts)
    return (*dstates[: stack.top], *top)


def _export(stack: Stack, layout: Layout, sequences: Any, states: list[Any]) -> tuple[Any, list[Any]]:
    """Results with the caller's axes, in the library of the layers."""
    if not layout.batched:
        sequences = None if sequences is None else sequences[:, 0]
        states = [state[0] for state in states]
    if stack.tensors:
        sequences = None if sequences is None else to_tensor(sequences)
        states = [to_tensor(state) for state in states]
    return sequences, states


def _gradient_layers(stack: Stack, gradients: Sequence[NumPyArray]) -> Any:
    totals: dict[int, Any] = {}
    for index, source in enumerate(stack.sources):
        for array, gradient in zip(source[:4], gradients[5 * index : 5 * index + 4], strict=True):
            if id(array) in totals:
                totals[id(array)] += gradient
            elif array is not None:
                totals[id(array)] = gradient
    if stack.tensors:
        totals = {key: to_tensor(total) for key, total in totals.items()}
    cells = [
        Elman(*map(totals.get, map(id, source[:4])), activation=ACTIVATIONS[record[4]], reverse=source[4])
        for record, source in zip(stack.records, stack.sources, strict=True)
    ]
    return stack.nest(cells, Bidirectional)
