"""All that this package needs from PyTorch and finds no public name for.

If a release lacks one of these names, its stand-in chooses a slower way that is still right.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor


def _private(name: str, stand_in: Any = None) -> Any:
    try:
        return attrgetter(name)(torch)
    except AttributeError:
        return stand_in


def _holder_of(name: str, stand_in: Any) -> Any:
    """For a variable, whose value has to be read each time."""
    holder, _, variable = name.rpartition(".")
    is_there = _private(name) is not None
    return _private(holder) if is_there else SimpleNamespace(**{variable: stand_in})


in_transform = _private("_C._are_functorch_transforms_active", lambda: False)
_interpreters = _private("_C._functorch.get_interpreter_stack", list)
in_autocast = _private(
    "_C._is_any_autocast_enabled", lambda: any(map(torch.is_autocast_enabled, ("cpu", "cuda")))
)
_is_compiling = torch.compiler.is_compiling
_dispatch_modes = _private("_C._len_torch_dispatch_stack", lambda: 1)
_is_tracing = _private("_C._is_tracing", torch.jit.is_tracing)
_forward_ad = _holder_of("autograd.forward_ad._current_level", 0)
_is_fwd_grad_enabled = _private("_C._is_fwd_grad_enabled", lambda: False)
_is_legacy_batched = _private("_C._functorch.is_legacy_batchedtensor", lambda _: False)
_is_zero_tensor = _private("Tensor._is_zerotensor", lambda _: False)
profiler = _holder_of("autograd.profiler._is_profiler_enabled", False)

keeps_graph = _private("_C._autograd._get_current_graph_task_keep_graph", lambda: True)
backward_pass_id = _private("_C._current_graph_task_id")
_will_run = _private("_C._will_engine_execute_node", lambda _: True)
_queue_callback = _private("autograd.Variable._execution_engine.queue_callback")
_saved_tensor_hooks = _private("_C._autograd._top_saved_tensors_default_hooks")
if None in (backward_pass_id, _queue_callback, _saved_tensor_hooks):
    _saved_tensor_hooks = bool  # As if hooks were active: each call then makes its own gradients.


def active_transforms() -> list[str]:
    """Each is "Grad", "Jvp", "Vmap" or "Functionalize"."""
    return [level.key().name for level in _interpreters() or ()]


def is_traced() -> bool:
    """Whether a graph is being recorded, or a dispatch mode sees each operation."""
    return bool(_is_compiling() or _dispatch_modes())


def in_forward_mode() -> bool:
    level: int = _forward_ad._current_level
    return level >= 0


def expects_tangents() -> bool:
    """In forward mode, and not inside an autograd.Function, which answers for them itself."""
    return in_forward_mode() and _is_fwd_grad_enabled()


def is_observed() -> bool:
    """Whether something has to see each operation, and would miss a direct call of the kernels."""
    return bool(_is_compiling() or _dispatch_modes() or in_transform() or in_forward_mode())


def is_plain_eager() -> bool:
    return not (
        _is_compiling()
        or _dispatch_modes()
        or in_transform()
        or _forward_ad._current_level >= 0
        or in_autocast()
        or _is_tracing()
    )


def bare_apply(function: Any) -> Any:
    """An autograd.Function's `apply`, less the wrapper that serves torch.func."""
    return super(torch.autograd.Function, function).apply


def call_backward_directly(function: Any) -> None:
    """Spares an autograd.Function's node the wrapper that looks up `backward` at each call."""
    with suppress(AttributeError):
        function._backward_cls.apply = function.backward


def in_compiled_autograd() -> bool:
    loaded = sys.modules.get("torch._dynamo.compiled_autograd")
    return loaded is not None and getattr(loaded, "in_compiled_autograd_region", False)


def has_saved_tensor_hooks() -> bool:
    return _saved_tensor_hooks(True) is not None


def will_run(node: Any) -> bool:
    """Whether the backward pass that is running needs the gradient that goes into a node."""
    try:
        return bool(_is_compiling() or _will_run(node))
    except RuntimeError:  # It is a leaf that `autograd.grad` asks for.
        return True


def when_pass_ends(clean_up: Callable[[], object]) -> None:
    """The running backward pass skips its callbacks after an exception, but always frees them."""
    if not _is_compiling():
        weakref.finalize(callback := lambda: None, clean_up)
        _queue_callback(callback)


def is_batched(gradient: Tensor | None) -> bool:
    """As with `is_grads_batched=True`, which is older than torch.func and follows no vmap rule."""
    return gradient is not None and _is_legacy_batched(gradient)


def is_absent(gradient: Tensor | None) -> bool:
    """The zeros that `sgn` hands back have no memory."""
    return gradient is None or _is_zero_tensor(gradient)


def are_readable(gradients: Sequence[Tensor | None]) -> bool:
    """Whether the kernels can take them as they are."""
    for gradient in gradients:
        if gradient is not None and (
            type(gradient) is not Tensor
            or _is_legacy_batched(gradient)
            or _is_zero_tensor(gradient)
        ):
            return False
    return True


def let_compile_trace(kind: type) -> None:
    """Lifts torch.compile's refusal of nn.RNN, GRU and LSTM, for instances of this class alone.

    The switch for it is global. Left on, it would have PyTorch's own modules unrolled over time.
    """

    def wrap(builder: Any, value: Any) -> Any:
        if not isinstance(value, kind):
            return wrap_module(builder, value)
        with config.patch(allow_rnn=True):
            return wrap_module(builder, value)

    with suppress(ImportError, AttributeError):  # Compiled code then calls the module eagerly.
        from torch._dynamo import config
        from torch._dynamo.variables.builder import VariableBuilder

        wrap_module, _ = VariableBuilder.wrap_module, config.allow_rnn
        VariableBuilder.wrap_module = wrap
