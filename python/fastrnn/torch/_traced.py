"""Derivatives of the operators, for tracers, tensor subclasses and torch.func.

torch.func takes no operator's formula, so it gets them wrapped in `_Forward` and `_Backward`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from .._layers import CELLS
from . import _composed, _operators
from ._call import Spec, Steps, Tensors, spread
from ._internals import active_transforms, in_forward_mode, in_transform, is_batched, is_traced

_STEPS = len(Steps._fields)


def forward(spec: Spec, steps: Steps, inputs: Tensors, save: bool) -> Tensors:
    return list(_Forward.apply(spec, steps, save, *inputs)[:-1])


def backward(
    spec: Spec,
    steps: Steps,
    inputs: Tensors,
    handle: Tensor,
    doutputs: Sequence[Tensor | None],
    wanted: Sequence[bool],
) -> Sequence[Tensor | None]:
    """Gradients that can be differentiated in turn, and that a tracer can follow."""
    if _kernels_can_derive(doutputs):
        gradients = _Backward.apply(spec, steps, _Wanted(wanted), handle, *doutputs, *inputs)
        return spread(gradients, wanted)
    return _composed.backward(spec, steps, inputs, doutputs, wanted)


def _kernels_can_derive(doutputs: Sequence[Tensor | None]) -> bool:
    if in_forward_mode() or any(map(is_batched, doutputs)):
        return False
    # A tracer would unroll the composed version over time.
    return is_traced() or active_transforms() in ([], ["Grad"])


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


def _backward_of(
    ctx: Any, doutputs: Sequence[Tensor | None], wanted: Sequence[bool]
) -> Sequence[Tensor | None]:
    spec, steps, inputs, (handle,) = _load(ctx)
    return backward(spec, steps, inputs, handle, doutputs[:-1], wanted)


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
        return None, None, None, *_backward_of(ctx, doutputs, ctx.needs_input_grad[3:])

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
        tensors, wanted = [*doutputs, *inputs], ctx.wanted.flags
        is_given = [tensor is not None for tensor in tensors]

        def first_gradients(given: Tensors) -> list[Any]:
            doutputs, inputs = _split_gradients(spec, spread(given, is_given))
            return [*compress(_composed.backward(spec, steps, inputs, doutputs, wanted), wanted)]

        gradients = _pull_back(first_gradients, [*compress(tensors, is_given)], cotangents)
        return None, None, None, None, *spread(gradients, is_given)

    @staticmethod
    def vmap(info: Any, axes: Any, *arguments: Any) -> Any:
        return _loop(_Backward.apply, info.batch_size, axes, *arguments)


def _pull_back(
    function: Callable[[Tensors], Tensors], inputs: Tensors, doutputs: Sequence[Tensor | None]
) -> Any:
    """Only torch.func works inside a transform, and only autograd under saved-tensor hooks."""
    if in_transform():
        outputs, pull_back = torch.func.vjp(function, inputs)
        pairs = zip(doutputs, outputs, strict=True)
        return pull_back([torch.zeros_like(of) if d is None else d for d, of in pairs])[0]
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # One input may depend on another, and a view of each keeps their gradients apart.
        views = [tensor.view_as(tensor).requires_grad_() for tensor in inputs]
        outputs = function(views)
    used = [d is not None and of.requires_grad for d, of in zip(doutputs, outputs, strict=True)]
    if not any(used):
        return [None] * len(inputs)
    outputs, doutputs = [*compress(outputs, used)], [*compress(doutputs, used)]
    return torch.autograd.grad(
        outputs, views, doutputs, create_graph=create_graph, allow_unused=True
    )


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
    return list(_backward_of(ctx, doutputs, wanted)), *[None] * len(others)


_operators.forward.register_autograd(_differentiate_operator, setup_context=_save_operator)
