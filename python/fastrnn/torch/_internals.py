"""All that this package needs from PyTorch and finds no public name for."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.variables.builder import VariableBuilder
from torch.autograd import forward_ad

in_transform = torch._C._are_functorch_transforms_active
in_autocast = torch._C._is_any_autocast_enabled
_is_compiling, _dispatch_modes = torch.compiler.is_compiling, torch._C._len_torch_dispatch_stack
backward_pass_id = torch._C._current_graph_task_id
keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph
_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks
_is_tracing = torch._C._is_tracing
_is_legacy_batched = torch._C._functorch.is_legacy_batchedtensor


def in_forward_mode() -> bool:
    level: int = forward_ad._current_level
    return level >= 0


def expects_tangents() -> bool:
    """In forward mode, and not inside an autograd.Function, which answers for them itself."""
    return in_forward_mode() and torch._C._is_fwd_grad_enabled()


def is_observed() -> bool:
    """Whether something has to see each operation, and would miss a direct call of the kernels."""
    return bool(_is_compiling() or _dispatch_modes() or in_transform() or in_forward_mode())


def is_plain_eager() -> bool:
    return not (
        _is_compiling()
        or _dispatch_modes()
        or in_transform()
        or forward_ad._current_level >= 0
        or in_autocast()
        or _is_tracing()
    )


def bare_apply(function: Any) -> Any:
    """An autograd.Function's `apply`, less the wrapper that serves torch.func."""
    return super(torch.autograd.Function, function).apply


def has_saved_tensor_hooks() -> bool:
    return _saved_tensor_hooks(True) is not None


def will_run(node: Any) -> bool:
    """Whether the backward pass that is running needs the gradient that goes into a node."""
    try:
        return bool(_is_compiling() or torch._C._will_engine_execute_node(node))
    except RuntimeError:  # It is a leaf that `autograd.grad` asks for.
        return True


def when_pass_ends(clean_up: Callable[[], object]) -> None:
    """The running backward pass skips its callbacks after an exception, but always frees them."""
    if not _is_compiling():
        weakref.finalize(callback := lambda: None, clean_up)
        torch.autograd.Variable._execution_engine.queue_callback(callback)


def is_batched(gradient: Tensor | None) -> bool:
    """As with `is_grads_batched=True`, which is older than torch.func and follows no vmap rule."""
    return gradient is not None and _is_legacy_batched(gradient)


def is_absent(gradient: Tensor | None) -> bool:
    """The zeros that `sgn` hands back have no memory."""
    return gradient is None or gradient._is_zerotensor()


def are_readable(gradients: Sequence[Tensor | None]) -> bool:
    """Whether the kernels can take them as they are."""
    for gradient in gradients:
        if gradient is not None and (
            type(gradient) is not Tensor
            or _is_legacy_batched(gradient)
            or gradient._is_zerotensor()
        ):
            return False
    return True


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
