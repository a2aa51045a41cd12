"""The composed version of a cell's usual call, which takes less time than laying out its rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn.functional import linear

from .._layers import CELLS
from . import _equations
from ._call import Spec, Tensors
from ._equations import add, is_gated


def forward(spec: Spec, inputs: Tensors) -> list[Tensor]:
    return _equations.step(spec.kind, *_products(spec, inputs))


def backward(
    spec: Spec, inputs: Tensors, doutputs: Sequence[Any], wanted: Sequence[bool]
) -> list[Tensor | None]:
    x, given, (w_ih, w_hh, *_) = spec.split(inputs)
    carry, sums, old = _products(spec, inputs)
    dnew = [of.new_zeros(of.shape) if d is None else d for d, of in zip(doutputs, old, strict=True)]
    y = None if is_gated(spec.kind) else _equations.step(spec.kind, carry, sums, old)[0]
    slopes = _equations.slopes(spec.kind, carry, sums, old, y)
    dcarry, dsums, direct = _equations.step_back(spec.kind, dnew, slopes)
    dsums = dcarry if dsums is None else dsums
    gradients = [dsums.mm(w_ih) if wanted[0] else None]
    if given:
        gradients += [add(direct[0], dcarry.mm(w_hh)) if wanted[1] else None, *direct[1:]]
    if True in wanted[len(gradients) :]:
        gradients += [dsums.t().mm(x), dcarry.t().mm(old[0])]
        if spec.bias:
            gradients += [db := dsums.sum(0), db if dsums is dcarry else dcarry.sum(0)]
    return [gradients[index] if flag else None for index, flag in enumerate(wanted)]


def _products(spec: Spec, inputs: Tensors) -> tuple[Tensor, Tensor, Tensors]:
    """The carry, the input's sums and the old state."""
    x, old, weights = spec.split(inputs)
    old = old or [x.new_zeros(x.shape[0], weights[1].shape[1])] * CELLS[spec.kind].states
    sums, carry = linear(x, *weights[::2]), linear(old[0], *weights[1::2])
    return carry if spec.kind == "gru" else carry + sums, sums, old
