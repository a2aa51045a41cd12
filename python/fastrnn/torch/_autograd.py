"""Joins the kernels to autograd, by the cheapest route that the moment allows.

Plain eager calls reach the kernels directly, since the dispatcher would cost several times what
a small call does. Tracers and tensor subclasses get the operators. torch.func gets them wrapped
in `_Forward` and `_Backward`. What the kernels cannot derive comes from the composed version.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from .._layers import CELLS
from . import _composed, _kernels, _operators
from ._call import (
    NO_STEPS,
    Spec,
    Steps,
    Tensors,
    as_sequence,
    is_single_step,
    run_as_sequence,
    spread,
    values_of,
)
from ._internals import (
    are_readable,
    bare_apply,
    has_saved_tensor_hooks,
    in_forward_mode,
    in_transform,
    is_batched,
    is_observed,
    keeps_graph,
    will_run,
)
from ._loops import Loop, loop_for
from ._packing import run_padded

_PLAIN = frozenset({Tensor, torch.nn.Parameter})
_requires_grad = attrgetter("requires_grad")
_STEPS = len(Steps._fields)
_FEW_VALUES, _COSTLY_MULTIPLY_ADDS = 256, 1 << 26


def run_eagerly(spec: Spec, steps: Steps, inputs: Tensors, frozen: Any = None) -> Tensors:
    """For when nothing is observing. It also takes a single step, and `frozen` weights."""
    if not _PLAIN.issuperset(map(type, inputs)) or inputs[0].is_meta:
        if is_single_step(steps, inputs[0]):
            return run_as_sequence(_run_operator, spec, steps, inputs)
        return _run_operator(spec, steps, inputs)
    if not (torch.is_grad_enabled() and True in map(_requires_grad, inputs)):
        prepared = frozen and frozen.prepared(spec, inputs[1 + spec.given_states :])
        return _kernels.forward(spec, steps, inputs, False, prepared)[0]
    if spec.checkpoint and steps.batch_sizes is not None:
        return run_padded(run_eagerly, spec, steps, inputs)
    first_weight = 1 + spec.given_states
    if loop := loop_for(spec, inputs[0], inputs[first_weight:]):
        return _apply_eager((spec, steps, loop), *inputs[:first_weight], loop.token)
    return _apply_eager((spec, steps, None), *inputs)


def run(spec: Spec, steps: Steps, inputs: Tensors) -> Tensors:
    return (_run_operator if is_observed() else run_eagerly)(spec, steps, inputs)


def _run_operator(spec: Spec, steps: Steps, inputs: Tensors) -> Tensors:
    save = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    if spec.checkpoint and steps.batch_sizes is not None:
        if save:
            return run_padded(_run_operator, spec, steps, inputs)
        spec = spec._replace(checkpoint=0)
    outputs: Tensors
    if in_transform() or in_forward_mode():
        outputs = run_transformed(list(inputs), save, in_forward_mode(), *spec, *steps)
    else:
        # An exported program mostly infers. If it is trained, its backward makes the tape.
        save &= torch.compiler.is_dynamo_compiling() or not torch.compiler.is_exporting()
        outputs = _operators.forward(list(inputs), save, *spec, *steps)[:-1]
    return outputs


def run_transformed(inputs: Tensors, save: bool, forward_mode: bool, *fields: Any) -> Tensors:
    """Dynamo cannot follow this and records it whole, so the call comes field by field."""
    spec, steps = _operators.read_call(fields)
    if forward_mode:
        _Forward.apply(spec, steps, False, *map(Tensor.detach, inputs))  # For its checks.
        return _composed.forward(spec, steps, inputs)
    return list(_Forward.apply(spec, steps, save, *inputs)[:-1])


class _Wanted:
    """Which inputs want a gradient. torch.func would take a list apart."""

    def __init__(self, flags: Sequence[bool]) -> None:
        self.flags = list(flags)


def _save(ctx: Any, spec: Spec, steps: Steps, inputs: Tensors, *more: Tensor | None) -> None:
    ctx.spec, ctx.input_count = spec, len(inputs)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*steps, *inputs, *more)


def _load(ctx: Any) -> tuple[Spec, Steps, Tensors, Sequence[Any]]:
    saved, end = ctx.saved_tensors, _STEPS + ctx.input_count
    return ctx.spec, Steps(*saved[:_STEPS]), saved[_STEPS:end], saved[end:]


def _gradients(
    call: tuple[Spec, Steps, Tensors, Sequence[Any]],
    doutputs: Sequence[Tensor | None],
    wanted: Sequence[bool],
) -> Sequence[Any]:
    """Ones that can be differentiated in turn, or that a tracer can follow."""
    spec, steps, inputs, (handle,) = call
    if in_forward_mode() or any(map(is_batched, doutputs)):
        gradients = _composed.backward(spec, steps, inputs, doutputs, wanted)
    else:
        gradients = _Backward.apply(spec, steps, _Wanted(wanted), handle, *doutputs, *inputs)
    return spread(gradients, wanted)


class _Eager(torch.autograd.Function):  # type: ignore[misc]
    """In a loop, its token takes the place of the weights."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Spec, Steps, Loop | None], *given: Tensor) -> Any:
        spec, steps, loop = call
        inputs, count = given, 1 + spec.given_states
        if loop:
            inputs, given = given[:count] + loop.weights, given[:count]
        outputs, tape = _kernels.forward(spec, steps, inputs, True)
        if steps is not NO_STEPS:  # Callers reuse these, and may have made them in inference mode.
            steps = Steps(*[None if tensor is None else tensor.clone() for tensor in steps])
        if loop or not has_saved_tensor_hooks():
            ctx.call = spec, steps, loop, tape, loop.values if loop else values_of(inputs[count:])
        else:  # The hooks decide what backward sees, and how long the tape lives.
            ctx.call = spec, steps, None, None, None
            given += (_kernels.handle_for(tape),)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*given)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *doutputs: Tensor | None) -> tuple[Any, ...]:
        inputs, wanted, sums = ctx.saved_tensors, ctx.needs_input_grad[1:], None
        spec, steps, loop, tape, values = ctx.call
        count = 1 + spec.given_states
        if tape is None:
            inputs, tape, values = inputs[:-1], _kernels.tape_in(inputs[-1]), inputs[count:-1]
        if loop:
            if doutputs[0] is None and all(gradient is None for gradient in doutputs):
                return (None,) * len(ctx.needs_input_grad)
            inputs, sums = inputs + loop.weights, loop.sums()
            wanted = wanted[:count] + (loop.wanted if sums else (False,) * len(values))
        elif inputs[0].numel() > _FEW_VALUES:
            wanted = _needed(ctx, spec, inputs, wanted)

        gradients: Sequence[Any]
        observed = is_observed()
        if not (observed or torch.is_grad_enabled()) and are_readable(doutputs):
            inputs = inputs[:count] + values
            tape = tape or _kernels.tape_again(spec, steps, inputs)
            gradients = tape(inputs, doutputs, wanted, sums and loop.rows_of(sums, inputs[0]))
        else:
            general = _step_gradients if is_single_step(steps, inputs[0]) else _gradients
            gradients = general(
                (spec, steps, inputs, [_kernels.handle_for(tape)]), doutputs, wanted
            )
            if sums:
                sums.add(gradients[count:])
        if not keeps_graph():
            ctx.call = None  # As autograd is about to free the saved tensors.
        if not loop:
            return None, *gradients
        # Compiled autograd adds up the token's gradients, even if they are None.
        return None, *gradients[:count], loop.token.detach() if observed else None


def _needed(ctx: Any, spec: Spec, inputs: Tensors, wanted: Sequence[bool]) -> Sequence[bool]:
    """`autograd.grad` may ask for no weight. Finding that it asks for one costs an exception."""
    if inputs[0].numel() * inputs[-1].shape[0] * len(inputs) < _COSTLY_MULTIPLY_ADDS:
        return wanted
    first_weight = 1 + spec.given_states
    nodes = [node for node, _ in ctx.next_functions[first_weight:] if node is not None]
    if any(map(will_run, nodes)):
        return wanted
    return *wanted[:first_weight], *[False] * (len(wanted) - first_weight)


def _step_gradients(
    call: tuple[Spec, Steps, Tensors, Sequence[Any]],
    doutputs: Sequence[Tensor | None],
    wanted: Sequence[bool],
) -> Sequence[Any]:
    """`_gradients` for a single step. Its tape has other shapes, so the step is taken again."""
    spec, steps, inputs, _ = call
    axes = (None,) * (3 - inputs[0].dim())
    doutputs = [None, *(None if gradient is None else gradient[axes] for gradient in doutputs)]
    sequence = spec, *as_sequence(spec, steps, inputs), [_kernels.handle_for(None)]
    pairs = zip(_gradients(sequence, doutputs, wanted), inputs, strict=True)
    return [None if gradient is None else gradient.reshape(of.shape) for gradient, of in pairs]


_apply_eager: Callable[..., Tensors] = bare_apply(_Eager)


class _Forward(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(spec: Spec, steps: Steps, save: bool, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(_operators.forward(list(inputs), save, *spec, *steps))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensors) -> None:
        spec, steps, _, *tensors = inputs
        ctx.mark_non_differentiable(output[-1])
        _save(ctx, spec, steps, tensors, output[-1])

    @staticmethod
    def backward(ctx: Any, *doutputs: Tensor | None) -> tuple[Any, ...]:
        return None, None, None, *_gradients(_load(ctx), doutputs[:-1], ctx.needs_input_grad[3:])

    @staticmethod
    def vmap(info: Any, axes: Any, spec: Spec, steps: Steps, _: bool, *inputs: Tensor) -> Any:
        # Stacking the handles would lose their tapes, so none is made.
        return _loop(_Forward.apply, info.batch_size, axes, spec, steps, False, *inputs)


class _Backward(torch.autograd.Function):  # type: ignore[misc]
    """First gradients from the kernels, as a node that can be differentiated in turn."""

    @staticmethod
    def forward(
        spec: Spec, steps: Steps, wanted: _Wanted, handle: Tensor, *tensors: Any
    ) -> tuple[Tensor, ...]:
        doutputs, inputs = _split_gradients(spec, tensors)
        return tuple(_operators.backward(inputs, handle, doutputs, wanted.flags, *spec, *steps))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensors) -> None:
        spec, steps, ctx.wanted, _, *tensors = inputs
        doutputs, primals = _split_gradients(spec, tensors)
        _save(ctx, spec, steps, primals, *doutputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Any, ...]:
        spec, steps, inputs, doutputs = _load(ctx)
        places = range(len(doutputs))

        def first_gradients(given: dict[int, Tensor], inputs: Tensors) -> Tensors:
            return _composed.backward(
                spec, steps, inputs, [*map(given.get, places)], ctx.wanted.flags
            )

        given = {place: doutputs[place] for place in places if doutputs[place] is not None}
        gradients, pull_back = torch.func.vjp(first_gradients, given, inputs)
        dgiven, dinputs = pull_back(_composed.zeros_for_none(cotangents, gradients))
        return None, None, None, None, *map(dgiven.get, places), *dinputs

    @staticmethod
    def vmap(info: Any, axes: Any, *arguments: Any) -> Any:
        return _loop(_Backward.apply, info.batch_size, axes, *arguments)


def _split_gradients(spec: Spec, tensors: Sequence[Any]) -> tuple[list[Any], list[Tensor]]:
    outputs = 1 + CELLS[spec.kind].states
    return list(tensors[:outputs]), list(tensors[outputs:])


def _loop(apply: Callable[..., Tensors], size: int, axes: Any, *arguments: Any) -> Any:
    """A rule for vmap: one call of the kernels for each index."""

    def pick(value: Any, axis: Any, index: int) -> Any:
        if isinstance(value, Steps):
            return Steps(*(pick(*pair, index) for pair in zip(value, axis, strict=True)))
        return value.select(axis, index) if isinstance(axis, int) else value

    pairs = list(zip(arguments, axes, strict=True))
    results = [apply(*(pick(*pair, index) for pair in pairs)) for index in range(size)]
    return tuple(map(torch.stack, zip(*results, strict=True))), 0


def _save_operator(ctx: Any, inputs: Sequence[Any], output: Tensors) -> None:
    tensors, save, *fields = inputs
    _Forward.setup_context(ctx, (*_operators.read_call(fields), save, *tensors), output)


def _differentiate_operator(ctx: Any, doutputs: Sequence[Tensor | None]) -> tuple[Any, ...]:
    wanted, *others = ctx.needs_input_grad
    return list(_gradients(_load(ctx), doutputs[:-1], wanted)), *[None] * len(others)


_operators.forward.register_autograd(_differentiate_operator, setup_context=_save_operator)
