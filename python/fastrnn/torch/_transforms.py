"""More that this package needs from PyTorch and finds no public name for."""

from __future__ import annotations

from typing import Any

import torch

_functorch = torch._C._functorch


def active_transforms() -> list[str]:
    """Each is "Grad", "Jvp", "Vmap" or "Functionalize"."""
    return [level.key().name for level in _functorch.get_interpreter_stack() or ()]


def is_traced() -> bool:
    """Whether a graph is being recorded, or a dispatch mode sees each operation."""
    return bool(torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack())


def call_backward_directly(function: Any) -> None:
    """Spares an autograd.Function's node the wrapper that looks up `backward` at each call."""
    function._backward_cls.apply = function.backward
