"""All that this package needs from PyTorch and finds no public name for."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch._dynamo.variables.builder import VariableBuilder
from torch.autograd import forward_ad

in_transform = torch._C._are_functorch_transforms_active
in_autocast = torch._C._is_any_autocast_enabled
_is_compiling, _dispatch_modes = torch.compiler.is_compiling, torch._C._len_torch_dispatch_stack
_is_batched_gradient = torch._C._functorch.is_legacy_batchedtensor


def in_forward_mode() -> bool:
    level: int = forward_ad._current_level
    return level >= 0


def is_observed() -> bool:
    """Whether something has to see each operation, and would miss a direct call of the kernels."""
    return bool(_is_compiling() or _dispatch_modes() or in_transform() or in_forward_mode())


def has_memory(gradient: Tensor) -> bool:
    """Not so with `is_grads_batched=True`, or for the zeros that `sgn` hands back."""
    return not (_is_batched_gradient(gradient) or gradient._is_zerotensor())


def let_compile_trace(kind: type) -> None:
    """Lifts torch.compile's refusal of nn.RNN, GRU and LSTM, for this subclass alone.

    The switch for it is global. Left on, it would have PyTorch's own modules unrolled over time.
    """
    wrap_module = VariableBuilder.wrap_module

    def wrap(builder: Any, value: Any) -> Any:
        if not isinstance(value, kind):
            return wrap_module(builder, value)
        with torch._dynamo.config.patch(allow_rnn=True):
            return wrap_module(builder, value)

    VariableBuilder.wrap_module = wrap
