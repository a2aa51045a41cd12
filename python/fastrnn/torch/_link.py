"""Puts a module on the kernels and leaves its class as it is.

Much code picks modules by their exact class, so all that a linked module gets is a mark. The first
time that one is needed, a few methods of torch.nn's class are wrapped: they pass a marked module to
a drop-in class, and any other to torch.nn's own code. Methods on the instance would spare us that,
but they would go on computing with the original's weights in any copy of its `__dict__`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, update_wrapper
from types import FunctionType
from typing import Any

from torch import nn

_MARK = "_fastrnn_mark"


@dataclass(frozen=True)
class _Mark:
    drop_in: Any

    def __reduce__(self) -> tuple[Any, ...]:
        """Loading a module in another process wraps the methods there too."""
        return _mark_for, (self.drop_in,)


def link(module: Any, drop_in: Any) -> Any:
    vars(module)[_MARK] = _mark_for(drop_in)
    return module


def unlink(module: nn.Module) -> None:
    del vars(module)[_MARK]


def drop_in_linked_to(value: Any) -> Any:
    mark = vars(value).get(_MARK) if isinstance(value, nn.Module) else None
    return None if mark is None else mark.drop_in


def has_usual_forward(original: Any) -> bool:
    """Whether no other library has replaced it."""
    code = getattr(original.forward, "__code__", None)
    return code is not None and code.co_filename in (__file__, nn.modules.rnn.__file__)


@cache
def _mark_for(drop_in: Any) -> _Mark:
    drop_in.__new__(drop_in)  # It tells the compiler of the class.
    original = drop_in._original
    original.forward = _wrap_forward(drop_in.forward, original.forward, _MARK)
    describe = original.extra_repr

    def extra_repr(module: nn.Module) -> str:
        is_marked = _MARK in vars(module)
        return str(
            drop_in._with_remarks(module, describe(module)) if is_marked else describe(module)
        )

    def prepare_scriptable(module: nn.Module) -> nn.Module:
        if _MARK in vars(module):
            drop_in._refuse_what_torch_lacks(module)
        return module

    original.extra_repr, original.__prepare_scriptable__ = extra_repr, prepare_scriptable
    if flatten := getattr(original, "flatten_parameters", None):  # It is for cuDNN alone.
        original.flatten_parameters = update_wrapper(
            lambda module: None if _MARK in vars(module) else flatten(module), flatten
        )
    return _Mark(drop_in)


def _wrap_forward(ours: Callable[..., Any], theirs: Any, mark: str) -> Any:
    def forward(self: nn.Module, input: Any, hx: Any = None, *added: Any, **options: Any) -> Any:
        if mark in self.__dict__:
            return ours(self, input, hx, *added, **options)
        # The tracing ONNX exporter passes every default in the signature.
        return theirs(self, input, hx, *[each for each in added if each is not None], **options)

    # TorchScript compiles the source of the function that is wrapped, in the wrapper's globals.
    scope = inspect.unwrap(theirs).__globals__
    wrapper: Any = FunctionType(forward.__code__, scope, None, (None,), forward.__closure__)
    update_wrapper(wrapper, theirs)
    wrapper.__signature__ = inspect.signature(ours)
    return wrapper
