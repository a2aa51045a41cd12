"""Spares a loop of steps a weight-sized gradient at every step.

The steps do not take the weights as inputs. They take a token, which is the output of one node
that does. Autograd runs that node after every step of a backward pass. So the steps can leave their
rows with it, and it multiplies them all at once and hands autograd each weight's whole gradient.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from .._devices import backend_of
from .._devices.arrays import HOST
from . import _kernels
from ._call import Spec, Tensors, values_of
from ._internals import (
    backward_pass_id,
    bare_apply,
    when_pass_ends,
    will_run,
)

# A call with more rows repays a gradient of its own. So does one of several steps on small weights.
_MOST_ROWS, _FEW_WEIGHTS = 256, 1 << 16

_version, _requires_grad = attrgetter("_version"), attrgetter("requires_grad")
_place_in_graph = attrgetter("_version", "requires_grad", "grad_fn")


@dataclass
class _Sums:
    """What the steps of one backward pass have left."""

    rows: Any = None  # With the kernels.
    # From steps that made whole gradients, as they must if those are to be differentiated in turn.
    gradients: list[Tensor | None] = field(default_factory=list)

    def add(self, gradients: Sequence[Tensor | None]) -> None:
        pairs = zip(self.gradients or [None] * len(gradients), gradients, strict=True)
        self.gradients = [new if total is None else total + new for total, new in pairs]


def check_unchanged(tensors: Tensors, versions: list[int]) -> None:
    if versions != [*map(_version, tensors)]:
        raise RuntimeError(
            "one of the variables needed for gradient computation has been modified by an "
            "inplace operation: a weight or input of a recurrent module, after its forward pass"
        )


class _SharedWeights(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, Spec], *weights: Tensor) -> Tensor:
        (ctx.backend, ctx.spec), ctx.passes = call, {}
        ctx.set_materialize_grads(False)
        return _kernels.empty_tensor()

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Any, ...]:
        sums = ctx.passes.pop(backward_pass_id(), None) or _Sums()
        if sums.rows:
            sums.add(ctx.spec.flatten(ctx.backend.finish(sums.rows)))
        return None, *(sums.gradients or [None] * (len(ctx.needs_input_grad) - 1))


_share_weights = bare_apply(_SharedWeights)


class Loop:
    """The calls on one version of some weights. It lives as long as any of their graphs does."""

    def __init__(self, backend: Any, spec: Spec, weights: Tensors) -> None:
        self.weights, self.values = tuple(weights), values_of(weights)
        self.wanted = (*map(_requires_grad, weights),)
        self.token = _share_weights((backend, spec), *weights)
        self._node, self._marks = self.token.grad_fn, _marks_of(weights)
        self._matrices = [weight for weight in weights if weight.dim() == 2]
        self._versions = [*map(_version, self._matrices)]

    def is_current(self) -> bool:
        return self._marks == _marks_of(self.weights)

    def sums(self) -> _Sums | None:
        """Those of the backward pass that is running, or None if it wants no weight's gradient."""
        check_unchanged(self._matrices, self._versions)
        passes: dict[int, _Sums] = self._node.passes
        if (number := backward_pass_id()) not in passes and will_run(self._node):
            passes[number] = _Sums()
            when_pass_ends(partial(passes.pop, number, None))
        return passes.get(number)

    def rows_of(self, sums: _Sums, x: Tensor) -> Any:
        if sums.rows is None:
            records = self._node.spec.records(self.values, x.dtype)
            sums.rows = self._node.backend.defer(records, (False, False, self.wanted))
        return sums.rows


def _marks_of(weights: Tensors) -> list[Any]:
    """A loop holds the memory of its weights, so no others can have their addresses."""
    return [*map(_place_in_graph, weights), *map(Tensor.data_ptr, weights)]


_loops: WeakValueDictionary[Any, Loop] = WeakValueDictionary()


def loop_for(spec: Spec, x: Tensor, weights: Tensors) -> Loop | None:
    """None for a call that is to make its own gradients.

    That depends on the call alone, and not on what came before, so that results repeat exactly.
    On a GPU every call does, since there a step's time goes on the host.
    """
    shape = x.shape
    is_one_step = len(shape) < 3 or shape[spec.batch_first] == 1
    if not (is_one_step or weights[1].numel() >= _FEW_WEIGHTS):
        return None
    if x.numel() > _MOST_ROWS * shape[-1] or spec.checkpoint:
        return None
    key = spec[:4], x.dtype, *map(id, weights)
    loop = _loops.get(key)
    if loop is None or not loop.is_current():
        backend = backend_of(x)
        if backend.arrays.device != HOST or not any(map(_requires_grad, weights)):
            return None
        loop = _loops[key] = Loop(backend, spec, weights)
    return loop
