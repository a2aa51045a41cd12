"""Joins the kernels to autograd, by the cheapest route that the moment allows.

Plain eager calls reach the kernels directly, since the dispatcher would cost several times what
a small call does. Tracers and tensor subclasses get the operators. What the kernels cannot derive,
or could batch only index by index, comes from the composed version.
"""

from __future__ import annotations

from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from . import _composed, _eager, _kernels, _operators, _traced
from ._call import Spec, Steps, Tensors, is_single_step, run_as_sequence
from ._internals import active_transforms, in_forward_mode, in_transform, is_observed, is_traced
from ._packing import run_padded

_PLAIN = frozenset({Tensor, torch.nn.Parameter})
_requires_grad = attrgetter("requires_grad")


def run_eagerly(spec: Spec, steps: Steps, inputs: Tensors, frozen: Any = None) -> Tensors:
    """For when nothing is observing. It also takes a single step, and `frozen` weights."""
    if not _PLAIN.issuperset(map(type, inputs)) or inputs[0].is_meta:
        return _run_operator(spec, steps, inputs)
    if not (torch.is_grad_enabled() and True in map(_requires_grad, inputs)):
        prepared = frozen and frozen.prepared(spec, inputs[1 + spec.given_states :])
        return _kernels.forward(spec, steps, inputs, False, prepared)[0]
    if spec.checkpoint and steps.batch_sizes is not None:
        return run_padded(run_eagerly, spec, steps, inputs)
    return _eager.forward(spec, steps, inputs)


def run(spec: Spec, steps: Steps, inputs: Tensors) -> Tensors:
    """For any moment. It also takes a single step."""
    if not is_observed():
        return run_eagerly(spec, steps, inputs)
    if is_traced() or _suits_kernels(spec, steps, inputs):
        return _run_operator(spec, steps, inputs)
    return _run_composed(spec, steps, inputs)


def _suits_kernels(spec: Spec, steps: Steps, inputs: Tensors) -> bool:
    """Under torch.func, the kernels serve vmap alone, and one `grad` of a call that repays them."""
    transforms = active_transforms()
    if in_forward_mode() or not (transforms == ["Grad"] or {*transforms} == {"Vmap"}):
        return False
    x, _, weights = spec.split(inputs)
    if steps.batch_sizes is not None:
        times = len(steps.batch_sizes)
    else:
        times = x.shape[spec.batch_first] if x.dim() == 3 else 1
    return not _composed.is_brief(spec.kind, times, weights[1])


def _run_composed(spec: Spec, steps: Steps, inputs: Tensors) -> Tensors:
    if not (steps.lengths is steps.mask is steps.reset is None):
        _check(spec, steps, [*map(Tensor.detach, inputs)])
    if torch.is_grad_enabled() and not (in_forward_mode() or is_single_step(steps, inputs[0])):
        inputs = _eager.with_copies(spec, inputs)
    return _composed.forward(spec, steps, inputs)


def _check(spec: Spec, steps: Steps, inputs: Tensors) -> Tensors:
    """Only the kernels check lengths and flags, so they run too."""
    if is_single_step(steps, inputs[0]):
        return run_as_sequence(_check, spec, steps, inputs)
    if "Functionalize" in active_transforms():  # It refuses every autograd.Function.
        return list(_operators.check(list(inputs), False, *spec, *steps)[:-1])
    return _traced.forward(spec, steps, inputs, False)


def _run_operator(spec: Spec, steps: Steps, inputs: Tensors) -> Tensors:
    if is_single_step(steps, inputs[0]):
        return run_as_sequence(_run_operator, spec, steps, inputs)
    save = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    if spec.checkpoint and steps.batch_sizes is not None:
        if save:
            return run_padded(_run_operator, spec, steps, inputs)
        spec = spec._replace(checkpoint=0)
    if save and not torch.compiler.is_compiling():
        inputs = _eager.with_copies(spec, inputs)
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
    if forward_mode or "Functionalize" in active_transforms():
        return _run_composed(spec, steps, inputs)
    return _traced.forward(spec, steps, inputs, save)
