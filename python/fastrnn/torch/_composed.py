"""The same network in PyTorch's own operations, for the derivatives that the kernels lack.

Both passes can be differentiated and batched in any way that PyTorch's operations can. `backward`
is written out because asking autograd for it would cost more, and fails under saved-tensor hooks.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from .._layers import CELLS, WEIGHTS, Kind, Record, state_widths
from .._stack import SECOND_HALF
from . import _recurrence, _single_step
from ._call import NO_STEPS, Spec, Steps, Tensors
from ._equations import add, is_gated
from ._internals import active_transforms, in_autocast, in_forward_mode, in_transform
from ._recurrence import Layer, Plan, Trace
from ._rows import Rows

# A node for a whole loop repays its cost with this many gates in all steps, or recurrent weights.
_MANY_GATES, _MANY_GATES_IN_TRANSFORM, _MANY_WEIGHTS = 6, 32, 1 << 13


class _Level(NamedTuple):
    """What `backward` needs from the forward pass."""

    factors: Tensor | None  # Dropout's, which have been applied to x.
    x: Tensor
    layers: list[tuple[Record, Layer, Trace]]


def forward(spec: Spec, steps: Steps, inputs: Tensors) -> list[Tensor]:
    """It also takes a single step."""
    x = inputs[0]
    if _is_bare_step(steps, x):
        return _single_step.forward(spec, inputs)
    with _without_autocast(x):
        rows = Rows(spec, steps, x)
        y, levels = _run_stack(spec, rows, _widen(inputs), traces=False)
        finals = zip(*(trace.final for level in levels for *_, trace in level.layers), strict=True)
        outputs = [*map(rows.write_state, finals)]
        if not rows.is_single_step:
            # A plain RNN's gradients read its y, which the caller is free to change.
            y = rows.write(rows.counted(y))
            outputs.insert(
                0,
                y.contiguous()
                if is_gated(spec.kind)
                else y.clone(memory_format=torch.contiguous_format),
            )
        return [output if output.dtype is x.dtype else output.to(x.dtype) for output in outputs]


def backward(
    spec: Spec,
    steps: Steps,
    inputs: Tensors,
    doutputs: Sequence[Tensor | None],
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """The gradient of each input, or None if it wants none."""
    if _is_bare_step(steps, inputs[0]):
        return _single_step.backward(spec, inputs, doutputs, wanted)
    with _without_autocast(inputs[0]):
        rows = Rows(spec, steps, inputs[0])
        _, levels = _run_stack(spec, rows, _widen(inputs), traces=True)
        gradients = _pull_back_stack(spec, rows, levels, _widen(doutputs), wanted)
    return [
        None if not is_wanted else gradient if gradient.dtype is of.dtype else gradient.to(of.dtype)
        for gradient, of, is_wanted in zip(gradients, inputs, wanted, strict=True)
    ]


def _is_bare_step(steps: Steps, x: Tensor) -> bool:
    return steps is NO_STEPS and x.dim() == 2 and x.itemsize >= 4 and not in_autocast()


def _without_autocast(x: Tensor) -> AbstractContextManager[Any]:
    return torch.autocast(x.device.type, enabled=False) if in_autocast() else nullcontext()


def _widen(tensors: Sequence[Any]) -> list[Any]:
    return [part.float() if part is not None and part.itemsize < 4 else part for part in tensors]


def _run_stack(
    spec: Spec, rows: Rows, inputs: Tensors, traces: bool
) -> tuple[Tensor, list[_Level]]:
    x, initial, weights = spec.split(inputs)
    x, levels = rows.counted(rows.read(x)), []
    states = zip(*map(rows.read_state, initial), strict=True)
    for index, records in enumerate(spec.levels(weights)):
        if (factors := rows.input_factors(index, x)) is not None:
            x = x * factors
        layers = []
        for record in records:
            state = next(states, None) or [
                x.new_zeros(rows.batch, width) for width in state_widths([record])
            ]
            layer = _layer_of(record, rows, index, x)
            if _repays_a_node(layer, state):
                trace = _recurrence.as_one_node(layer, state)
            else:
                trace = _recurrence.loop(layer, state, traces)
            layers.append((record, layer, trace))
        levels.append(_Level(factors, x, layers))
        x = torch.cat([trace.y for *_, trace in layers], 1) if spec.bidirectional else trace.y
    return x, levels


def _layer_of(record: Record, rows: Rows, level: int, x: Tensor) -> Layer:
    kind, _, place, weights = record
    w_ih, w_hh, b_ih, b_hh, w_hr, *_ = *weights, None, None, None
    if kind != "gru":
        b_ih, b_hh = add(b_ih, b_hh), None
    reverse = place == SECOND_HALF
    factors = rows.recurrent_factors(level, reverse, w_hh)
    plan, sums = Plan(kind, rows.batch, rows.sizes, reverse), linear(x, w_ih, b_ih)
    return Layer(plan, sums, w_hh, b_hh, w_hr, rows.counts, rows.continues(reverse), factors)


def _repays_a_node(layer: Layer, state: Tensors) -> bool:
    plan, transforms = layer.plan, active_transforms()
    if not torch.is_grad_enabled() or in_forward_mode() or "Functionalize" in transforms:
        return False
    if not any(tensor.requires_grad for tensor in (layer.sums, layer.w_hh, *state)):
        return False
    return not is_brief(plan.kind, len(plan.sizes), layer.w_hh)


def is_brief(kind: Kind, steps: int, w_hh: Tensor) -> bool:
    """Whether recording every operation costs less than one autograd.Function does."""
    many = _MANY_GATES_IN_TRANSFORM if in_transform() else _MANY_GATES
    return steps < 2 or (steps * CELLS[kind].gates < many and w_hh.numel() < _MANY_WEIGHTS)


def _pull_back_stack(
    spec: Spec, rows: Rows, levels: list[_Level], doutputs: Sequence[Any], wanted: Sequence[bool]
) -> list[Any]:
    wants_weights, directions = any(wanted[1 + spec.given_states :]), 1 + spec.bidirectional
    dy = (
        None if rows.is_single_step or doutputs[0] is None else rows.counted(rows.read(doutputs[0]))
    )
    dfinals = [
        [None] * (len(levels) * directions) if part is None else [*rows.read_state(part)]
        for part in doutputs[-CELLS[spec.kind].states :]
    ]
    dinitials, dweights = list[Tensors](), list[Sequence[Any]]()
    for index, (factors, x, layers) in reversed([*enumerate(levels)]):
        dys, dy = [dy] * directions if dy is None or directions == 1 else dy.chunk(2, 1), None
        for (record, layer, trace), own in zip(layers[::-1], dys[::-1], strict=True):
            dtrace = Trace(own, [part.pop() for part in dfinals])
            dsums, dinitial, recurrent = _recurrence.pull_back(layer, trace, dtrace, wants_weights)
            dinitials.insert(0, dinitial)
            if index or wanted[0]:
                dy = add(dy, dsums.mm(record[WEIGHTS][0]))
            dw_hh, db_hh, dw_hr = recurrent
            dw_ih = dsums.t().mm(x) if wants_weights else None
            db_ih = dsums.sum(0) if wants_weights and spec.bias else None
            dweights.insert(0, (dw_ih, dw_hh, db_ih, db_ih if db_hh is None else db_hh, dw_hr))
        if factors is not None:
            dy = dy * factors
    dstate = [*map(rows.write_state, zip(*dinitials, strict=True))] if spec.given_states else []
    return [None if dy is None else rows.write(dy), *dstate, *spec.flatten(dweights)]
