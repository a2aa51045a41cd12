"""Copies of models for inference, whose recurrent modules hold prepared weights."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrizations
from torch.nn.utils.parametrize import is_parametrized

from .._devices import backend_of, check_precision, in_precision
from .._devices.arrays import outside_inference_mode
from . import _autograd, _cells
from ._accelerate import accelerate, modules_of
from ._call import Spec, Steps, Tensors, flat_weights, spec_for, values_of
from ._drop_in import DropIn, has_kernels
from ._forward import FROZEN

_version, _requires_grad = attrgetter("_version"), attrgetter("requires_grad")


def freeze[Model](model: Model, precision: str | None = None) -> Model:
    """A copy of `model` for inference, in eval mode and with no parameter that requires a gradient.

    Its recurrent modules run on fastrnn's kernels, on weights that are packed once.

    Args:
        precision: As for `fastrnn.prepare`.
    """
    check_precision(precision)
    with outside_inference_mode(), torch.no_grad():
        frozen: Any = accelerate(_copy_of(model))
        frozen.eval()
        for _, module in modules_of(frozen):
            if isinstance(module, DropIn):
                _compute_parametrizations(module)
                setattr(module, FROZEN, own := Frozen(precision))
                own.prepare_from(module.requires_grad_(False))
        frozen.requires_grad_(False).zero_grad()
    return cast(Model, frozen)


def _copy_of(model: Any) -> Any:
    """`deepcopy` refuses the computed weights and states that training leaves in a module."""
    memo = {
        id(tensor): tensor.detach().clone()
        for _, module in modules_of(model)
        for tensor in _tensors_in(vars(module))
        if not tensor.is_leaf
    }
    return copy.deepcopy(model, memo)


def _tensors_in(tree: Any, depth: int = 4) -> Iterator[Tensor]:
    if isinstance(tree, Tensor):
        yield tree
    elif depth and isinstance(tree, (dict, list, tuple)):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from _tensors_in(item, depth - 1)


def _compute_parametrizations(module: nn.Module) -> None:
    """`remove_parametrizations` would change a class that the original model still has."""
    if is_parametrized(module):
        computed = {name: getattr(module, name).clone() for name in module.parametrizations}
        module.__class__ = type(module).__bases__[0]
        del module.parametrizations
        for key, hook in [*module._load_state_dict_pre_hooks.items()]:
            if getattr(hook.hook, "__module__", "") == parametrizations.__name__:
                del module._load_state_dict_pre_hooks[key]
        for name, tensor in computed.items():
            setattr(module, name, nn.Parameter(tensor))


class Frozen:
    """A module's prepared weights. They are made again if its parameters are loaded or moved."""

    def __init__(self, precision: str | None) -> None:
        self._precision = precision
        self._latest: tuple[Any, Any, Any] = None, None, None

    def __reduce__(self) -> tuple[Any, ...]:
        return Frozen, (self._precision,)

    def prepare_from(self, module: nn.Module) -> None:
        if isinstance(module, nn.RNNBase):
            spec, weights = spec_for(module, False, 0), flat_weights(module)
        else:
            spec, weights = _cells.spec_and_weights(module, 0)
        if has_kernels(weights[0]) and not weights[0].is_meta:
            self.prepared(spec, weights)

    def __call__(self, spec: Spec, steps: Steps, inputs: Tensors) -> Tensors:
        if True in map(_requires_grad, inputs[1 + spec.given_states :]):
            self._latest = None, None, None  # A fused optimiser would change them unseen.
            return _autograd.run_eagerly(spec, steps, inputs)
        return _autograd.run_eagerly(spec, steps, inputs, self)

    def prepared(self, spec: Spec, weights: Tensors) -> Any:
        """Weights that a hook computes, or whose changes leave no trace, serve one call."""
        try:
            marks = [spec.kind, *map(Tensor.data_ptr, weights), *map(_version, weights)]
        except RuntimeError:  # They were made in inference mode.
            return self._precision and self._prepare(spec, weights)
        latest = self._latest
        if latest[0] != marks:
            if not all(isinstance(weight, nn.Parameter) for weight in weights):
                return self._precision and self._prepare(spec, weights)
            values = values_of(weights)  # While these are held, no others can have their addresses.
            latest = self._latest = marks, self._prepare(spec, values), values
        return latest[1]

    def _prepare(self, spec: Spec, weights: Tensors) -> Any:
        backend = in_precision(backend_of(weights[0]), self._precision)
        return backend.prepare(spec.records(values_of(weights)))
