"""Tells PyTorch's FLOP counter of the operators. As for torch.nn's, it counts the products."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import torch

from ._call import Tensors
from ._imports import when_imported
from ._operators import read_call


def _product(x: Any, weight: Any) -> int:
    return 2 * prod(x.shape[:-1]) * prod(weight.shape) if weight.dim() == 2 else 0


def _forward(inputs: Tensors, save: bool, *fields: Any, **_: Any) -> int:
    x, _state, weights = read_call(fields)[0].split(inputs)
    return sum(_product(x, weight) for weight in weights)


def _backward(
    inputs: Tensors, handle: Any, doutputs: Any, wanted: Sequence[bool], *fields: Any, **_: Any
) -> int:
    """Each matrix passes a gradient back, and takes as much again for its own."""
    spec = read_call(fields)[0]
    x, _state, weights = spec.split(inputs)
    pairs = zip(weights, wanted[-len(weights) :], strict=True)
    total = sum(_product(x, weight) * (1 + is_wanted) for weight, is_wanted in pairs)
    return total if wanted[0] else total - (1 + spec.bidirectional) * _product(x, weights[0])


def _register() -> None:
    from torch.utils.flop_counter import register_flop_formula

    register_flop_formula(torch.ops.fastrnn.forward, get_raw=True)(_forward)
    register_flop_formula(torch.ops.fastrnn.backward, get_raw=True)(_backward)


when_imported("torch.utils.flop_counter", _register)
