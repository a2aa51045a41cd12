"""The node that a plain eager call leaves in autograd's graph.

The tape has its own copy of x and the state, so the caller may change them before backward. Only
gradients that are to be differentiated in turn read them again, and for those the node keeps them
detached: if it kept x itself, `x += rnn(x)[0]` would make x and the node own each other. To join
such a tensor to the graph again, the node makes it a hidden output and passes its gradient on.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from . import _composed, _kernels, _traced
from ._call import NO_STEPS, Spec, Steps, Tape, Tensors, as_sequence, is_single_step
from ._equations import add
from ._internals import (
    are_readable,
    bare_apply,
    call_backward_directly,
    has_saved_tensor_hooks,
    in_compiled_autograd,
    is_absent,
    is_batched,
    is_observed,
    is_traced,
    keeps_graph,
    will_run,
)
from ._loops import Loop, check_unchanged, loop_for

_data, _version = attrgetter("data"), attrgetter("_version")
_FEW_VALUES, _COSTLY_MULTIPLY_ADDS = 256, 1 << 26


def forward(spec: Spec, steps: Steps, inputs: Tensors) -> Tensors:
    count = 1 + spec.given_states
    if has_saved_tensor_hooks():
        return _apply((spec, steps, None, None), *with_copies(spec, inputs))
    if loop := loop_for(spec, inputs[0], inputs[count:]):
        inputs = *inputs[:count], loop.token
    hidden: list[int] = []
    outputs = _apply((spec, steps, loop, hidden), *inputs)
    return outputs[: -len(hidden)] if hidden else outputs


def with_copies(spec: Spec, inputs: Tensors) -> Tensors:
    """For nodes that save x and the state as they are given."""
    x, state, weights = spec.split(inputs)
    return [*(tensor.clone() for tensor in (x, *state)), *weights]


class _Eager(torch.autograd.Function):  # type: ignore[misc]
    """In a loop, its token takes the place of the weights.

    `forward` lists in `hidden` the inputs that it returns. Under saved-tensor hooks that is None.
    """

    @staticmethod
    def forward(ctx: Any, call: tuple[Spec, Steps, Loop | None, Any], *inputs: Tensor) -> Any:
        spec, steps, loop, hidden = call
        count = 1 + spec.given_states
        read = [*inputs[:count], *loop.weights] if loop else [*inputs]
        outputs: Any
        outputs, tape = _kernels.forward(spec, steps, read, True)
        if steps is not NO_STEPS:  # Callers reuse these, and may have made them in inference mode.
            steps = Steps(*[None if tensor is None else tensor.clone() for tensor in steps])
        ctx.set_materialize_grads(False)
        if hidden is None:  # The hooks decide what backward sees, and how long the tape lives.
            ctx.call = spec, steps, None, (), None, None, None, None
            ctx.save_for_backward(*inputs, _kernels.handle_for(tape))
            return tuple(outputs)
        for index in range(count):
            if not (tensor := read[index]).is_leaf:
                hidden.append(index)
                outputs.append(tensor.detach())
                read[index] = tensor.data
            elif tensor.is_inference():
                read[index] = tensor.clone()
            elif not tensor.requires_grad:  # Otherwise autograd lets nothing change it in place.
                read[index] = tensor.detach()
        if hidden:
            ctx.save_for_backward(*outputs[-len(hidden) :])
        values = *read[:count], *(loop.values if loop else map(_data, inputs[count:]))
        ctx.call = spec, steps, loop, hidden, tape, values, read, [*map(_version, read)]
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *doutputs: Tensor | None) -> tuple[Any, ...]:
        call = ctx.call
        passed: Sequence[Tensor | None] = ()
        if hidden := call[3]:
            doutputs, passed = doutputs[: -len(hidden)], doutputs[-len(hidden) :]
        gradients: list[Any]
        if doutputs[0] is None and all(gradient is None for gradient in doutputs):
            gradients = [None] * (len(ctx.needs_input_grad) - 1)
        else:
            gradients = _gradients(ctx, call, doutputs)
        for place, gradient in enumerate(passed):
            if gradient is not None:
                gradients[hidden[place]] = add(gradients[hidden[place]], gradient)
        if not keeps_graph():  # Autograd is about to free the saved tensors.
            ctx.call = call[0], None, None, hidden, None, None, None, None
        return None, *gradients


_apply: Callable[..., Tensors] = bare_apply(_Eager)
call_backward_directly(_Eager)


def _gradients(ctx: Any, call: tuple[Any, ...], doutputs: Sequence[Tensor | None]) -> list[Any]:
    spec, steps, loop, hidden, tape, values, read, versions = call
    count, wanted, sums = 1 + spec.given_states, ctx.needs_input_grad[1:], None
    if loop:
        sums = loop.sums()
        wanted = wanted[:count] + (loop.wanted if sums else (False,) * len(loop.wanted))
    elif tape:
        check_unchanged(read[count:], versions[count:])
    else:
        *values, handle = ctx.saved_tensors  # It raises if a backward pass has freed them.
        tape = _kernels.tape_in(handle)

    if not (readable := are_readable(doutputs)):
        doutputs = [None if is_absent(gradient) else gradient for gradient in doutputs]
        readable = are_readable(doutputs)
    gradients: list[Any]
    observed = is_observed()
    if readable and not (observed or torch.is_grad_enabled()):
        if not loop and values[0].numel() > _FEW_VALUES and _is_costly(values):
            wanted = _needed(ctx, count, wanted)
        tape = tape or _kernels.tape_again(spec, steps, values)
        gradients = tape(values, doutputs, wanted, sums and loop.rows_of(sums, values[0]))
    else:
        if read:
            check_unchanged(read, versions)
            linked = dict(zip(hidden, ctx.saved_tensors, strict=True))
            values = [*map(linked.get, range(len(read)), read)]
        wanted = wanted if loop else _needed(ctx, count, wanted)
        gradients = [*_general_gradients(spec, steps, values, tape, doutputs, wanted)]
        if sums:
            sums.add(gradients[count:])
    if not loop:
        return gradients
    # Compiled autograd adds up the token's gradients, even if they are None.
    return [*gradients[:count], loop.token.detach() if observed or in_compiled_autograd() else None]


def _is_costly(inputs: Tensors) -> bool:
    return bool(inputs[0].numel() * inputs[-1].shape[0] * len(inputs) >= _COSTLY_MULTIPLY_ADDS)


def _needed(ctx: Any, first_weight: int, wanted: Sequence[bool]) -> Sequence[bool]:
    """`autograd.grad` may ask for no weight. Finding that it asks for one costs an exception."""
    nodes = [node for node, _ in ctx.next_functions[first_weight:] if node is not None]
    if any(map(will_run, nodes)):
        return wanted
    return *wanted[:first_weight], *[False] * (len(wanted) - first_weight)


def _general_gradients(
    spec: Spec,
    steps: Steps,
    inputs: Tensors,
    tape: Tape | None,
    doutputs: Sequence[Tensor | None],
    wanted: Sequence[bool],
) -> Sequence[Tensor | None]:
    """Ones that can be differentiated or batched, or that a tracer or a subclass can follow."""
    needs_more = torch.is_grad_enabled() or is_observed() or any(map(is_batched, doutputs))
    if needs_more and not is_traced():
        return _composed.backward(spec, steps, inputs, doutputs, wanted)
    if not is_single_step(steps, inputs[0]):
        return _traced.backward(spec, steps, inputs, _kernels.handle_for(tape), doutputs, wanted)
    # The operators take no single step, and its tape has other shapes than a sequence's.
    axes = (None,) * (3 - inputs[0].dim())
    doutputs = [None, *(None if gradient is None else gradient[axes] for gradient in doutputs)]
    gradients = _general_gradients(spec, *as_sequence(spec, steps, inputs), None, doutputs, wanted)
    pairs = zip(gradients, inputs, strict=True)
    return [None if gradient is None else gradient.reshape(of.shape) for gradient, of in pairs]
