"""What `forward` and `backward` share with the reference: checked arguments in, results out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from ._arrays import NumPyArray, readable, to_numpy, to_tensor
from ._layers import Array, Bidirectional, Elman, describe
from ._layout import Layout
from ._stack import Record, Stack

States: TypeAlias = list[NumPyArray | None] | None
"""One [B, H] array for each record. None, for one or for all, means zeros."""

Arguments: TypeAlias = tuple[
    NumPyArray, list[Record], States, NumPyArray | None, NumPyArray | None, NumPyArray | None
]
"""x as [T, B, I], the records, their states, lengths, and mask and reset as [B, T]."""


class Backend(Protocol):
    """Does the arithmetic."""

    def forward(
        self, arguments: Arguments, batch_first: bool, sequences: bool, save: bool, /
    ) -> tuple[Any, Any, list[Any], Any]:
        """Returns y, last, each final state, and what `backward` needs."""

    def backward(
        self, saved: Any, dy: NumPyArray | None, dstates: States, input_grad: bool, /
    ) -> tuple[Any, list[Any], list[tuple[Any, ...]]]:
        """Returns the gradients of x, of each initial state and of each record's four arrays."""


@dataclass(eq=False, slots=True)
class Output:
    """The result of `forward`."""

    y: Array
    """The top layer's h at every step, 0 where a step does not count; None with sequences=False."""
    last: Array
    """The top layer's final h, with both directions joined."""
    state: Any
    """Every layer's final state, arranged as the layers are."""
    _context: tuple[Backend, Any, Stack, Layout, int, bool] | None = field(default=None, repr=False)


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
    stack: Stack, x: Any, state: Any, lengths: Any, mask: Any, reset: Any, batch_first: bool
) -> tuple[Layout, Arguments]:
    x = to_numpy(x, "x")
    layout = Layout(x.shape, stack.records[0][0].shape[1], batch_first)
    if state is not None:
        state = layout.read_states(state, stack, "state")
    if lengths is not None:
        if mask is not None:
            raise ValueError("both lengths and mask were given; expected at most one of them")
        lengths = layout.read_lengths(lengths)
    if mask is not None:
        mask = layout.read_flags(mask, "mask")
    if reset is not None:
        reset = layout.read_flags(reset, "reset")
    x = layout.time_major(readable(x, stack.dtype))
    return layout, (x, stack.records, state, lengths, mask, reset)


def run_forward(
    backend: Backend, stack: Stack, layout: Layout, arguments: Arguments, sequences: bool, save: bool
) -> Output:
    y, last, finals, saved = backend.forward(arguments, layout.batch_first, sequences, save)
    context = (backend, saved, stack, layout, last.shape[1], sequences) if save else None
    if stack.tensors or not layout.batched:
        y, (last, *finals) = _export(stack, layout, y, [last, *finals])
    return Output(y, last, stack.nest(finals), context)


def run_backward(backend: Backend, out: Output, dy: Any, dlast: Any, dstate: Any, input_grad: bool) -> Gradients:
    if not isinstance(out, Output):
        raise TypeError(f"out is {describe(out)}; expected the result of forward")
    if out._context is None:
        raise ValueError("out was computed with save=False, which keeps nothing for backward")
    origin, saved, stack, layout, outputs, sequences = out._context
    if origin is not backend:
        raise ValueError("out must come from the same module's forward: fastrnn or fastrnn.reference")
    if dy is not None:
        if not sequences:
            raise ValueError("dy was given, but sequences=False made no y; expected dlast or dstate")
        dy = layout.read_sequences(dy, outputs, stack.dtype, "dy")
    elif dlast is None and dstate is None:
        raise ValueError("no gradient was given; expected at least one of dy, dlast and dstate")
    if dstate is not None:
        dstate = layout.read_states(dstate, stack, "dstate")
    if dlast is not None:
        dstate = _add_last(stack, dstate, layout.read_state(dlast, outputs, stack.dtype, "dlast"))
    dx, dinitial, dweights = backend.backward(saved, dy, dstate, input_grad)
    if stack.tensors or not layout.batched:
        dx, dinitial = _export(stack, layout, dx, dinitial)
    return Gradients(dx, stack.nest(dinitial), _gradient_layers(stack, dweights))


def _add_last(stack: Stack, dstates: States, dlast: NumPyArray) -> States:
    """`last` is the top level's states side by side, so its gradient adds to theirs."""
    dstates = dstates or [None] * len(stack.records)
    top, column = stack.top(), 0
    for index, (w_ih, *_) in enumerate(top, -len(top)):
        part, given = dlast[:, column : column + len(w_ih)], dstates[index]
        dstates[index] = part if given is None else readable(given + part, stack.dtype)
        column += len(w_ih)
    return dstates


def _export(stack: Stack, layout: Layout, sequences: Any, states: list[Any]) -> tuple[Any, list[Any]]:
    """Results with the caller's axes, in the library of the layers."""
    if not layout.batched:
        sequences = None if sequences is None else sequences[:, 0]
        states = [state[0] for state in states]
    if stack.tensors:
        sequences = None if sequences is None else to_tensor(sequences)
        states = [to_tensor(state) for state in states]
    return sequences, states


def _gradient_layers(stack: Stack, dweights: list[tuple[Any, ...]]) -> Any:
    """An array that appears several times gets one gradient, the sum."""
    totals: dict[int, Any] = {}

    def total(array: Any, gradient: Any) -> Any:
        if array is None:
            return None
        if stack.tensors:
            gradient = to_tensor(gradient)
        summed = totals.setdefault(id(array), gradient)
        if summed is not gradient:
            summed += gradient
        return summed

    layers = []
    for index, (w_ih, w_hh, b_ih, b_hh, activation, reverse, _) in enumerate(stack.given):
        dw_ih, dw_hh, db_ih, db_hh = dweights[index]
        layers.append(Elman(total(w_ih, dw_ih), total(w_hh, dw_hh), total(b_ih, db_ih), total(b_hh, db_hh), activation=activation, reverse=reverse))
    return stack.nest(layers, Bidirectional)
