"""One layer's loop over time and the loop of its gradients, in PyTorch's own operations.

Both can be differentiated to any order. Left to itself, autograd would record every operation of
every step and make a gradient of the weights at each. `_Recurrence` has it use `pull_back` instead.

Rows lie as in a PackedSequence: those of the first step, then those of the second, and so on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import concat
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._layers import CELLS, Kind
from . import _equations
from ._call import Tensors
from ._equations import add, is_gated
from ._internals import bare_apply, in_transform

_BLOCK_VALUES = 1 << 18


@dataclass(frozen=True)
class Plan:
    """It is no tuple, because torch.func would take that apart at every call."""

    kind: Kind
    batch: int
    sizes: list[int]  # The rows of each step.
    reverse: bool


class Layer(NamedTuple):
    plan: Plan
    sums: Tensor  # Of the input, with every bias that can be added in advance.
    w_hh: Tensor
    b_hh: Tensor | None  # A GRU's.
    w_hr: Tensor | None
    counts: Tensor | None  # For each row, whether it counts.
    continues: Tensor | None  # For each row, whether it starts from the last state or from zeros.
    factors: Tensor | None  # Recurrent dropout's, for each sequence.


class Trace(NamedTuple):
    """What a loop computed, or the gradients of that. Rows that do not count hold any values."""

    y: Any
    final: Sequence[Any]
    old: Sequence[Any] = ()  # The state that each row started from.
    carry: Any = None  # A gated cell's.

    def flatten(self) -> tuple[Any, ...]:
        return self.y, *self.final, *self.old, *([] if self.carry is None else [self.carry])

    @staticmethod
    def of(kind: Kind, flat: Sequence[Any]) -> Trace:
        end = 1 + 2 * (states := CELLS[kind].states)
        return Trace(flat[0], flat[1 : 1 + states], flat[1 + states : end], *flat[end:])


def loop(layer: Layer, initial: Tensors, traces: bool) -> Trace:
    """Unless it `traces`, it keeps only y and the final state."""
    plan, sums, w_hh, b_hh, w_hr, counts, continues, factors = layer
    kind, w_hh, w_hr = plan.kind, w_hh.t(), None if w_hr is None else w_hr.t()

    def step(old: Tensors, sums: Tensor, continues: Tensor | None) -> tuple[Tensors, Tensors]:
        if continues is not None:
            old = [torch.where(continues, part, 0) for part in old]
        h = old[0] if factors is None else old[0] * factors[: sums.shape[0]]
        addend = b_hh if kind == "gru" else sums
        carry = h.mm(w_hh) if addend is None else torch.addmm(addend, h, w_hh)
        new = _equations.step(kind, carry, sums, old)
        if w_hr is not None:
            new[0] = new[0].mm(w_hr)
        return new, (new[0], *old, carry)

    final, rows = _scan(step, initial, _split([counts, sums, continues], plan.sizes), plan, False)
    y, *others = map(_join, rows[: 1 + traces * (len(initial) + is_gated(kind))])
    return Trace(y, final, others[: len(initial)], *others[len(initial) :])


def pull_back(
    layer: Layer, trace: Trace, dtrace: Trace, wants_weights: bool
) -> tuple[Tensor, Tensors, Sequence[Tensor | None]]:
    """The gradients of the sums, of the initial state, and of w_hh, b_hh and w_hr."""
    plan, sums, w_hh, b_hh, w_hr, counts, continues, factors = layer
    kind, states = plan.kind, len(trace.old)

    def step(dnew: Tensors, continues: Any, dy: Any, dtraced: Any, *more: Any) -> Any:
        dh = add(dnew[0], dy)
        dunprojected = dh if w_hr is None else dh.mm(w_hr)
        dcarry, dsums, direct = _equations.step_back(kind, [dunprojected, *dnew[1:]], more[states:])
        dcarry, dold = add(dcarry, dtraced), [*map(add, direct, more[:states])]
        through = dcarry.mm(w_hh)
        dold[0] = add(dold[0], through if factors is None else through * factors[: dh.shape[0]])
        if continues is not None:
            dold = [torch.where(continues, part, 0) for part in dold]
        return dold, (dcarry if dsums is None else dsums, dcarry, dh)

    def counted(rows: Tensors) -> Tensor:
        return _join(rows) if counts is None else torch.where(counts, _join(rows), 0)

    pairs = zip(dtrace.final, trace.old, strict=True)
    dfinal = [of.new_zeros(plan.batch, of.shape[1]) if d is None else d for d, of in pairs]
    given = counts, continues, dtrace.y, dtrace.carry, *(dtrace.old or [None] * states)
    steps = [*map(concat, _split(given, plan.sizes), _slopes_of_each_step(layer, trace))]
    dinitial, (dsums_by_step, dcarries, dhs) = _scan(step, dfinal, steps, plan, True)
    dsums = counted(dsums_by_step)
    if not wants_weights:
        return dsums, dinitial, [None] * 3

    dcarry, h, dw_hr = counted(dcarries) if kind == "gru" else dsums, trace.old[0], None
    if factors is not None:
        h = h * _join([factors[:size] for size in plan.sizes])
    if w_hr is not None:
        dw_hr = counted(dhs).t().mm(_equations.step(kind, trace.carry, sums, trace.old)[0])
    return dsums, dinitial, [dcarry.t().mm(h), None if b_hh is None else dcarry.sum(0), dw_hr]


def _slopes_of_each_step(layer: Layer, trace: Trace) -> Iterator[tuple[Any, ...]]:
    """They are found for as many steps at once as stay in the cache."""
    plan, sizes = layer.plan, layer.plan.sizes
    count = max(1, _BLOCK_VALUES // max(1, plan.batch * layer.w_hh.shape[0]))
    blocks = [sizes[first : first + count] for first in range(0, len(sizes), count)]
    pieces = _split([trace.carry, layer.sums, trace.y, *trace.old], [*map(sum, blocks)])
    for block, (carry, sums, y, *old) in zip(blocks, pieces, strict=True):
        yield from _split(_equations.slopes(plan.kind, carry, sums, old, y), block)


def as_one_node(layer: Layer, initial: Tensors) -> Trace:
    """`loop`, for reverse mode alone: PyTorch cannot nest an autograd.Function's forward mode."""
    apply = _Recurrence.apply if in_transform() else _apply_eagerly
    return Trace.of(layer.plan.kind, apply(*layer, *initial))


class _Recurrence(torch.autograd.Function):  # type: ignore[misc]
    """All that `pull_back` reads is an input or an output, so it can be differentiated in turn."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*given: Any) -> tuple[Tensor, ...]:
        return loop(Layer(*given[:_FIELDS]), given[_FIELDS:], traces=True).flatten()

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensors) -> None:
        ctx.plan = inputs[0]
        ctx.set_materialize_grads(False)
        y, final, old, carry = Trace.of(ctx.plan.kind, output)
        read = Trace(y if carry is None else None, [None] * len(final), old, carry)
        ctx.save_for_backward(*inputs[1:_FIELDS], *read.flatten())

    @staticmethod
    def backward(ctx: Any, *doutputs: Tensor | None) -> tuple[Any, ...]:
        saved, kind = (ctx.plan, *ctx.saved_tensors), ctx.plan.kind
        layer, trace = Layer(*saved[:_FIELDS]), Trace.of(kind, saved[_FIELDS:])
        wanted = Layer(*ctx.needs_input_grad[:_FIELDS])
        wants_weights = any((wanted.w_hh, wanted.b_hh, wanted.w_hr))
        dsums, dinitial, dweights = pull_back(layer, trace, Trace.of(kind, doutputs), wants_weights)
        return None, dsums, *dweights, None, None, None, *dinitial


_FIELDS, _apply_eagerly = len(Layer._fields), bare_apply(_Recurrence)


def _scan(
    step: Callable[..., tuple[Tensors, Tensors]],
    initial: Tensors,
    steps: Sequence[Sequence[Any]],
    plan: Plan,
    backwards: bool,
) -> tuple[Tensors, list[Tensors]]:
    """Carries a state through time, and gathers the rows that each step returns beside it.

    Each of `steps` holds which rows count, and then the step's arguments.
    """
    order = 1 if plan.reverse == backwards else -1
    state, active, ended, results = initial, plan.batch, [], []
    if order < 0 and plan.sizes[-1] < plan.sizes[0]:
        state, active = [part[: plan.sizes[-1]] for part in initial], plan.sizes[-1]
    for size, (counts, *rows) in zip(plan.sizes[::order], steps[::order], strict=True):
        if size < active:
            pieces = [part.split_with_sizes([size, active - size]) for part in state]
            state, done = zip(*pieces, strict=True)
            ended.append(done)
        elif size > active:
            state = [torch.cat([a, b[active:size]]) for a, b in zip(state, initial, strict=True)]
        new, result = step(state, *rows)
        if counts is not None:
            new = [torch.where(counts, *parts) for parts in zip(new, state, strict=True)]
        state, active = new, size
        results.append(result)
    if ended:
        state = [*map(torch.cat, zip(state, *ended[::-1], strict=True))]
    return state, [*zip(*results[::order], strict=True)]


def _split(tensors: Sequence[Tensor | None], sizes: list[int]) -> list[tuple[Any, ...]]:
    """For each size, that many rows of each tensor."""
    if len(sizes) == 1:
        return [tuple(tensors)]
    nothing = [None] * len(sizes)
    columns = [nothing if rows is None else rows.split_with_sizes(sizes) for rows in tensors]
    return [*zip(*columns, strict=True)]


def _join(steps: Tensors) -> Tensor:
    return steps[0] if len(steps) == 1 else torch.cat(steps)
