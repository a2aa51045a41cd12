"""Copies of models for inference, whose recurrent modules hold prepared weights."""

from __future__ import annotations

import copy
from operator import attrgetter
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from .._devices import backend_of
from .._devices.arrays import outside_inference_mode
from .._prepared import check_precision
from . import _autograd
from ._accelerate import Model, accelerate, modules_of
from ._call import Spec, Steps, Tensors
from ._drop_in import DropIn, has_kernels

_version = attrgetter("_version")


def freeze(model: Model, precision: str | None = None) -> Model:
    """A copy of `model` for inference, in eval mode and with no parameter that requires a gradient.

    Its recurrent modules run on fastrnn's kernels, on weights that are packed once.

    Args:
        precision: As for `fastrnn.prepare`.
    """
    check_precision(precision)
    modules_of(model)
    with outside_inference_mode(), torch.no_grad():
        frozen: Any = accelerate(copy.deepcopy(model))
        for _, module in modules_of(frozen.eval()):
            if isinstance(module, DropIn):
                _compute_parametrizations(module)
                module._run_eagerly = own = Frozen()
                own.prepare_from(module)
        frozen.requires_grad_(False).zero_grad()
    return cast(Model, frozen)


def _compute_parametrizations(module: nn.Module) -> None:
    """`remove_parametrizations` would change a class that the original model still has."""
    if is_parametrized(module):
        computed = {name: getattr(module, name).clone() for name in module.parametrizations}
        module.__class__ = type(module).__bases__[0]
        del module.parametrizations
        for name, tensor in computed.items():
            setattr(module, name, nn.Parameter(tensor))


class Frozen:
    """A module's prepared weights. They are made again if its parameters are loaded or moved."""

    def __init__(self) -> None:
        self._latest: tuple[Any, Any, Any] = None, None, None

    def __reduce__(self) -> tuple[Any, ...]:
        return Frozen, ()

    def prepare_from(self, module: DropIn) -> None:
        spec, weights = module._describe()
        if has_kernels(weights[0]) and not weights[0].is_meta:
            self.prepared(spec, weights)

    def __call__(self, spec: Spec, steps: Steps, inputs: Tensors) -> Tensors:
        return _autograd.run_eagerly(spec, steps, inputs, self)

    def prepared(self, spec: Spec, weights: Tensors) -> Any:
        marks = [spec.kind, *map(Tensor.data_ptr, weights), *map(_version, weights)]
        latest = self._latest
        if latest[0] != marks:
            prepared = backend_of(weights[0]).prepare(spec.records([*map(Tensor.detach, weights)]))
            # While these are held, no other weights can have their addresses.
            latest = self._latest = marks, prepared, [*map(Tensor.detach, weights)]
        return latest[1]
