"""What `forward` and `backward` share with the reference: arguments in, and results out.

The arguments go to the backend as they are. It has them converted where need be, and refuses what
is wrong. What is left for this module is the nesting of layers and states, and its names.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from . import _native
from ._devices import backend_of
from ._devices.arrays import Arrays
from ._dropout import Dropout, read_dropout
from ._layers import CELLS, KIND, WEIGHTS, Array, Weights, describe, state_widths
from ._results import Gradients, Output
from ._stack import Stack

type States = Sequence[Array | None] | None
"""A flattened state; see `Stack`. None, for one array or for all, means zeros."""

type Arguments = tuple[
    Array, Any, States, Array | None, Array | None, Array | None, Array | None, Dropout | None
]
"""x, weights, states, lengths, mask, reset, batch_sizes and dropout.

The weights are a list of records, or a backend's own copy. `batch_sizes` stands for PyTorch's
packed layout, and holds how many sequences have each step. Then x, y and their gradients are
[rows, features], step after step, and there are no lengths, mask or reset.
"""

type Wanted = tuple[bool, bool, Any]
"""Whether backward is to give the gradients of x, of the state and of each weight.

The last is a list of flags, None for all, or the sums to which they are deferred.
"""


class Backend(Protocol):
    """Does the arithmetic. _native.pyi describes the methods."""

    @property
    def arrays(self) -> Arrays: ...

    def snapshot(self, records: Any, /) -> Any: ...

    def forward(
        self, arguments: Arguments, batch_first: bool, sequences: bool, save: bool, /
    ) -> tuple[Any, Any, list[Any], Any]: ...

    def check_gradients(self, tape: Any, dy: Any, dlast: Any, dstates: States, /) -> None: ...

    def backward(
        self, tape: Any, weights: Any, dy: Array | None, dstates: States, wanted: Wanted, /
    ) -> tuple[Any, list[Any], list[Weights]]: ...


def kernels_for(stack: Stack) -> _native.Backend:
    """The first array decides."""
    try:
        return backend_of(stack.records[0][WEIGHTS][0])
    except (TypeError, ValueError) as error:
        raise type(error)(f"{stack.name(0)}: {error}") from None


def run_forward(
    backend: Backend,
    stack: Stack,
    x: Any,
    state: Any,
    lengths: Any,
    mask: Any,
    reset: Any,
    batch_first: bool,
    sequences: bool,
    save: bool,
    drops: tuple[Any, Any, Any],
    prepared: Any = None,
) -> Output:
    """`drops` is dropout's two probabilities and its seed. `prepared` has the stack's weights."""
    if type(batch_first) is not bool or type(sequences) is not bool or type(save) is not bool:
        batch_first, sequences, save = read_flags(
            batch_first=batch_first, sequences=sequences, save=save
        )
    arrays, (between_levels, recurrent, seed) = backend.arrays, drops
    is_default = between_levels is recurrent and type(recurrent) is float and not recurrent
    dropout = None if is_default and seed is None else read_dropout(stack, arrays, *drops)
    states = None if state is None else [part for part, _ in stack.flatten_state(state, "state")]
    try:
        if prepared is None:
            weights = kept = backend.snapshot(stack.records) if save else stack.records
        else:
            weights, kept = prepared._weights, save and prepared._for_backward
        y, last, finals, tape = backend.forward(
            (x, weights, states, lengths, mask, reset, None, dropout), batch_first, sequences, save
        )
    except (TypeError, ValueError) as error:
        name_fault(error, stack, state)
        raise
    context = (backend, arrays, tape, kept, stack, sequences) if save else None
    return Output(y, last, stack.nest_state(finals), context)


def run_backward(
    out: Output, dy: Any, dlast: Any, dstate: Any, input_grad: bool, is_reference: bool
) -> Gradients:
    if not isinstance(out, Output):
        raise TypeError(f"out is {describe(out)}; expected the result of forward")
    if out._context is None:
        raise ValueError(
            "out keeps nothing for backward: it was computed with save=False or int8, or is a copy"
        )
    backend, arrays, tape, weights, stack, sequences = out._context
    if is_reference != getattr(backend, "is_reference", False):
        raise ValueError(
            "out must come from the same module's forward: fastrnn or fastrnn.reference"
        )
    if type(input_grad) is not bool:
        (input_grad,) = read_flags(input_grad=input_grad)
    if dy is None and dlast is None and dstate is None:
        raise ValueError("no gradient was given; expected at least one of dy, dlast and dstate")
    if dy is not None and not sequences:
        raise ValueError("dy was given, but sequences=False made no y; expected dlast or dstate")
    dstates = (
        None if dstate is None else [part for part, _ in stack.flatten_state(dstate, "dstate")]
    )
    try:
        if dlast is not None:
            dstates = _add_last(backend, tape, stack, dstates, dlast)
        dx, dinitial, dweights = backend.backward(
            tape, weights, dy, dstates, (input_grad, True, None)
        )
    except (TypeError, ValueError) as error:
        name_fault(error, stack, dstate)
        raise
    if stack.shares_arrays():
        dweights = _add_shared(arrays, stack, dweights)
    return Gradients(dx, stack.nest_state(dinitial), stack.rebuild(dweights))


def name_fault(error: Exception, stack: Stack, state: Any = None) -> None:
    """Has a backend's error name its array as the caller would, where that is one of several."""
    argument, index = vars(error).pop("fault", ("", -1))
    if index < 0:
        return
    if argument in ("state", "dstate"):
        name = stack.flatten_state(state, argument)[index][1]
        rest = str(error).removeprefix(argument).replace(f" {argument}[0]", f" {name}[0]")
        error.args = (name + rest,)
    elif argument in CELLS[stack.records[index][KIND]].weights:
        error.args = (f"{stack.name(index)}: {error}",)


def read_flags(**flags: Any) -> list[bool]:
    for name, value in flags.items():
        if getattr(value, "ndim", 0) or value not in (False, True):
            raise TypeError(f"{name} is {value!r}; expected True or False")
    return [*map(bool, flags.values())]


def _add_last(backend: Backend, tape: Any, stack: Stack, given: States, dlast: Any) -> list[Any]:
    """`last` is the top level's states side by side, so its gradient adds to theirs."""
    arrays, widths, top = backend.arrays, state_widths(stack.records), stack.top()
    dlast = arrays.convert(dlast, "state", "dlast")
    dstates = [
        None if part is None else arrays.convert(part, "state", "dstate", index)
        for index, part in enumerate(given or [None] * len(widths))
    ]
    backend.check_gradients(tape, None, dlast, given and dstates)
    index, column = -len(state_widths(top)), 0
    for record in top:
        part = dlast[..., column : column + widths[index]]
        if dstates[index] is not None:
            with arrays.scope():
                part = part + dstates[index]
        dstates[index] = part
        column += widths[index]
        index += CELLS[record[KIND]].states
    return dstates


def _add_shared(arrays: Arrays, stack: Stack, dweights: list[Weights]) -> list[Weights]:
    """An array that appears several times gets the sum of its gradients."""
    totals: dict[int, Any] = {}
    with arrays.scope():
        for record, gradients in zip(stack.records, dweights, strict=True):
            for array, gradient in zip(record[WEIGHTS], gradients, strict=True):
                if array is not None:
                    key = id(array)
                    totals[key] = totals[key] + gradient if key in totals else gradient
    return stack.look_up(totals)
