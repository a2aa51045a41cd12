"""The same network in PyTorch's own operations, for the derivatives that the kernels lack.

It is as slow as any loop in Python, and serves only forward mode and derivatives of gradients.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

import torch
from torch import Tensor
from torch.nn.functional import linear

from .._dropout import Dropout, scale_of
from .._layers import PLACE, WEIGHTS, Record, state_widths
from .._stack import SECOND_HALF
from ._call import Spec, Steps, Tensors, spread
from ._packing import run_padded

_ACTIVATIONS = {"tanh": torch.tanh, "relu": torch.relu}


def forward(spec: Spec, steps: Steps, inputs: Tensors) -> list[Tensor]:
    if steps.batch_sizes is not None:
        return run_padded(forward, spec, steps, inputs)
    dtype = inputs[0].dtype
    wide = [tensor.to(torch.promote_types(dtype, torch.float32)) for tensor in inputs]
    with torch.autocast(inputs[0].device.type, enabled=False):
        return [output.to(dtype) for output in _run_stack(spec, steps, wide)]


def backward(
    spec: Spec,
    steps: Steps,
    inputs: Tensors,
    doutputs: Sequence[Tensor | None],
    wanted: Sequence[bool],
) -> list[Tensor]:
    """The gradients of the inputs that want one."""

    def forward_from(chosen: Tensors) -> list[Tensor]:
        pairs = zip(spread(chosen, wanted), inputs, strict=True)
        return forward(spec, steps, [given if new is None else new for new, given in pairs])

    outputs, pull_back = torch.func.vjp(forward_from, [*compress(inputs, wanted)])
    return list(pull_back(zeros_for_none(doutputs, outputs))[0])


def zeros_for_none(gradients: Sequence[Tensor | None], values: Tensors) -> list[Tensor]:
    pairs = zip(gradients, values, strict=True)
    return [torch.zeros_like(value) if gradient is None else gradient for gradient, value in pairs]


def _run_stack(spec: Spec, steps: Steps, inputs: Tensors) -> list[Tensor]:
    def time_major(tensor: Tensor) -> Tensor:
        return tensor.transpose(0, 1) if spec.batch_first else tensor

    def indices(size: int) -> Tensor:
        return torch.arange(size, device=inputs[0].device)

    x, initial, weights = spec.split(inputs)
    x = time_major(x)
    times, sequences = indices(x.shape[0])[:, None, None], indices(x.shape[1])[:, None]
    counts = torch.ones_like(times + sequences, dtype=torch.bool)  # [T, B, 1], as episodes are.
    if steps.lengths is not None:
        counts = times < steps.lengths.to(x.device)[:, None]
    if steps.mask is not None:
        counts = time_major(steps.mask)[..., None].bool()
    episodes = None if steps.reset is None else time_major(steps.reset)[..., None].bool().cumsum(0)
    dropout = Dropout(spec.dropout, spec.recurrent_dropout, steps.seed)

    x, finals = torch.where(counts, x, 0), list[list[Tensor]]()
    for level, records in enumerate(spec.levels(weights)):
        if level and spec.dropout:
            kept = dropout.input_mask(level, times, sequences, indices(x.shape[2]))
            x = x * kept * scale_of(spec.dropout)
        outputs = []
        for record in records:
            widths, factors = state_widths([record]), x.new_ones(())
            zeros = [x.new_zeros(x.shape[1], width) for width in widths]
            if spec.recurrent_dropout:
                reverse = record[PLACE] == SECOND_HALF
                kept = dropout.recurrent_mask(level, reverse, sequences, indices(widths[0]))
                factors = kept.to(x.dtype) * scale_of(spec.recurrent_dropout)
            state = [part[len(finals)] for part in initial] or zeros
            y, state = _run_layer(record, x, state, counts, episodes, factors)
            outputs.append(y)
            finals.append(state)
        x = torch.cat(outputs, -1)
    return [time_major(x), *map(torch.stack, zip(*finals, strict=True))]


def _run_layer(
    record: Record,
    x: Tensor,
    state: list[Tensor],
    counts: Tensor,
    episodes: Tensor | None,
    factors: Tensor,
) -> tuple[Tensor, list[Tensor]]:
    """`episodes` numbers each step's episode. A state from another one is replaced by zeros."""
    if not len(x):
        return x.new_zeros(0, *state[0].shape), state
    order = -1 if record[PLACE] == SECOND_HALF else 1
    w_ih, _, b_ih, *_ = *record[WEIGHTS], None
    sums, outputs = linear(x, w_ih, b_ih).unbind(), []
    episode = (episodes * counts).amax(0) if episodes is not None and order < 0 else 0
    for t in range(len(x))[::order]:
        old = state
        if episodes is not None:
            old = [torch.where(episodes[t] == episode, part, 0) for part in state]
            episode = torch.where(counts[t], episodes[t], episode)
        new = _step(record, sums[t], old, factors)
        state = [torch.where(counts[t], *parts) for parts in zip(new, state, strict=True)]
        outputs.append(new[0])
    return torch.where(counts, torch.stack(outputs[::order]), 0), state


def _step(record: Record, sums: Tensor, state: list[Tensor], factors: Tensor) -> list[Tensor]:
    kind, _, _, weights = record
    _, w_hh, _, b_hh, w_hr, *_ = *weights, None, None, None
    carry = linear(state[0] * factors, w_hh, b_hh)
    if kind == "gru":
        (x_r, x_z, x_n), (h_r, h_z, h_n) = sums.chunk(3, -1), carry.chunk(3, -1)
        candidate = torch.tanh(x_n + torch.sigmoid(x_r + h_r) * h_n)
        return [candidate + torch.sigmoid(x_z + h_z) * (state[0] - candidate)]
    if kind == "lstm":
        i, f, g, o = (sums + carry).chunk(4, -1)
        c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        return [h if w_hr is None else linear(h, w_hr), c]
    return [_ACTIVATIONS[kind](sums + carry)]
