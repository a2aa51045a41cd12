"""The two passes as operators, which tracers record whole: one node, whatever T is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, cast

import torch
from torch import Tensor

from .._layers import state_widths
from . import _kernels
from ._call import Spec, Steps, Tensors
from ._internals import expects_tangents, is_absent

# A Spec and its Steps, field by field. They come last in both operators.
_CALL = (
    "str kind, bool bias, bool projected, bool bidirectional, bool batch_first, int given_states, "
    "float dropout, float recurrent_dropout, int checkpoint, "
    "Tensor? lengths, Tensor? mask, Tensor? reset, Tensor? batch_sizes, Tensor? seed"
)


def read_call(fields: Sequence[Any]) -> tuple[Spec, Steps]:
    return Spec(*fields[: len(Spec._fields)]), Steps(*fields[len(Spec._fields) :])


def _forward(inputs: Tensors, save: bool, *fields: Any) -> list[Tensor]:
    """The outputs, and then the handle."""
    if expects_tangents():  # PyTorch would take them to be zero.
        raise NotImplementedError("for forward mode on a traced graph, use torch.func.jvp")
    outputs, tape = _kernels.forward(*read_call(fields), inputs, save)
    handle = _kernels.handle_for(tape, like=inputs[0])
    return [*(output.contiguous() for output in outputs), handle]


def _forward_shapes(inputs: Tensors, save: bool, *fields: Any) -> list[Tensor]:
    spec, steps = read_call(fields)
    x, state, weights = spec.split(inputs)
    records = spec.records(weights)
    if steps.batch_sizes is None:
        batch = x.shape[0 if spec.batch_first else 1]
    elif state:
        batch = state[0].shape[1]
    elif type(steps.batch_sizes) is Tensor:  # It stays on the CPU beside an x on the meta device.
        batch = int(steps.batch_sizes[0])
    else:
        batch = torch.library.get_ctx().new_dynamic_size()
    widths = state_widths(records[:1])
    y = x.new_empty(*x.shape[:-1], (1 + spec.bidirectional) * widths[0])
    return [y, *(x.new_empty(len(records), batch, width) for width in widths), x.new_empty(0)]


def _backward(
    inputs: Tensors, handle: Tensor, doutputs: list[Tensor | None], wanted: list[bool], *fields: Any
) -> list[Tensor]:
    """The gradients of the inputs that want one."""
    spec, steps = read_call(fields)
    tape = _kernels.tape_in(handle) or _kernels.tape_again(spec, steps, inputs)
    doutputs = [None if is_absent(gradient) else gradient for gradient in doutputs]
    gradients = tape(inputs, doutputs, wanted, None)
    return [cast(Tensor, part).contiguous() for part in compress(gradients, wanted)]


def _backward_shapes(
    inputs: Tensors, handle: Tensor, doutputs: list[Tensor | None], wanted: list[bool], *fields: Any
) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in compress(inputs, wanted)]


def _define(
    name: str, arguments: str, kernel: Callable[..., Any], shapes: Callable[..., Any]
) -> Any:
    operator = torch.library.custom_op(
        f"fastrnn::{name}",
        kernel,
        mutates_args=(),
        schema=f"({arguments}, {_CALL}) -> Tensor[]",
        tags=[torch.Tag.cudagraph_unsafe],  # The compiler's own graphs cannot see the tape.
    )
    operator.register_fake(shapes)
    return operator


forward = _define("forward", "Tensor[] inputs, bool save", _forward, _forward_shapes)
# The same, for its refusals alone. torch.func reaches it directly; see `_programs`.
check = _define("check", "Tensor[] inputs, bool save", _forward, _forward_shapes)
backward = _define(
    "backward",
    "Tensor[] inputs, Tensor handle, Tensor?[] doutputs, bool[] wanted",
    _backward,
    _backward_shapes,
)
