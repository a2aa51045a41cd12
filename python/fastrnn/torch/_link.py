"""Puts a module on the kernels and leaves its class as it is.

Much code picks modules by their exact class, so a linked module gets its new methods as attributes
of the instance. They belong to a `Link`, which passes each call on to a drop-in class.
"""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

# TorchScript looks up the names in torch.nn's `forward` among the globals of `_link_class`.
import torch  # noqa: F401
from torch import _VF, Tensor, nn  # noqa: F401
from torch.nn.utils.rnn import PackedSequence  # noqa: F401

_DROP_IN = "_fastrnn_drop_in"
_METHODS = (
    *("forward", "extra_repr", "flatten_parameters"),
    *("__reduce_ex__", "_replicate_for_data_parallel", "__prepare_scriptable__"),
)


class Link:
    """It refers to the module weakly, or only the garbage collector could free the weights."""

    def __init__(self, module: nn.Module, drop_in: Any) -> None:
        self.drop_in, self._kind, self._fields = drop_in, type(module), vars(module)
        self._module = weakref.ref(module, lambda _: _without_methods(self._fields))

    def module(self) -> Any:
        module = self._module()
        if module is None:  # Someone has kept `module.forward` and nothing else.
            module = object.__new__(self._kind)
            module.__dict__ = self._fields
        return module

    def __reduce__(self) -> tuple[Any, ...]:
        return _new_link, (self.module(), self.drop_in)

    def extra_repr(self) -> str:
        module = self.module()
        return str(self.drop_in._with_remarks(module, type(module).extra_repr(module)))

    def flatten_parameters(self) -> None:
        """Does nothing: the kernels read each weight where it is."""

    def reduce_module(self, protocol: int) -> tuple[Any, ...]:
        """Each copy gets a link of its own, even a shallow one."""
        module = self.module()
        make, arguments, *rest = module.__class__.__reduce_ex__(module, protocol)
        state = rest.pop(0) if rest else None
        state = _without_methods({**state}) if isinstance(state, dict) else state
        return _linked, (self.drop_in, make, arguments), state, *rest

    def _replicate_for_data_parallel(self) -> Any:
        module = self.module()
        replica = type(module)._replicate_for_data_parallel(module)
        _without_methods(vars(replica))
        return link(replica, self.drop_in)

    def __prepare_scriptable__(self) -> Any:
        self.drop_in._refuse_what_torch_lacks(module := self.module())
        return module


@cache
def _link_class(drop_in: Any) -> type[Link]:
    forward_of = _choice_of_forward(drop_in)

    @wraps(drop_in._original.forward)  # So TorchScript compiles torch.nn's source.
    def forward(link: Link, *args: Any, **kwargs: Any) -> Any:
        return forward_of(module := link.module())(module, *args, **kwargs)

    forward.__signature__ = inspect.signature(drop_in.forward)  # type: ignore[attr-defined]
    return type("Link", (Link,), {"forward": forward})


def _choice_of_forward(drop_in: Any) -> Callable[[nn.Module], Any]:
    ours, theirs = drop_in.forward, drop_in._original.forward
    return lambda module: ours if _DROP_IN in module.__dict__ else theirs


def _new_link(module: nn.Module, drop_in: Any) -> Link:
    drop_in.__new__(drop_in)  # It tells the compiler of the class.
    return _link_class(drop_in)(module, drop_in)


def _linked(drop_in: Any, make: Callable[..., nn.Module], arguments: tuple[Any, ...]) -> nn.Module:
    return link(make(*arguments), drop_in)


def link(module: Any, drop_in: Any) -> Any:
    own, fields, original = _new_link(module, drop_in), vars(module), drop_in._original
    fields[_DROP_IN], fields["__reduce_ex__"] = drop_in, own.reduce_module
    for name in _METHODS:
        if name not in fields and (name == "extra_repr" or not overriders(module, original, name)):
            fields[name] = getattr(own, name)
    if overriders(module, original, "forward"):
        _insert_switch(type(module), drop_in)
    return module


def unlink(module: nn.Module) -> None:
    del _without_methods(vars(module))[_DROP_IN]


def _without_methods(fields: dict[str, Any]) -> dict[str, Any]:
    for name in _METHODS:
        if isinstance(getattr(fields.get(name), "__self__", None), Link):
            del fields[name]
    return fields


def drop_in_linked_to(value: Any) -> Any:
    return vars(value).get(_DROP_IN) if isinstance(value, nn.Module) else None


def overriders(module: nn.Module, original: type, method: str) -> list[type]:
    """The user's classes that define a method, from the most derived one to the least."""
    kinds = type(module).__mro__
    above = kinds[: kinds.index(original)]
    return [kind for kind in above if method in vars(kind) and kind.__module__ != __name__]


def _insert_switch(kind: type, drop_in: Any) -> None:
    """`super().forward` passes over the instance. So the user's class gets one more base, which
    leads to the kernels for linked modules and to torch.nn's `forward` for all others.
    """
    original, switch = drop_in._original, _switch_class(drop_in)
    for each in kind.__mro__:
        if each is not switch and original in each.__bases__:
            each.__bases__ = tuple(switch if base is original else base for base in each.__bases__)


@cache
def _switch_class(drop_in: Any) -> type:
    forward_of = _choice_of_forward(drop_in)

    def forward(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return forward_of(module)(module, *args, **kwargs)

    return type(drop_in.__name__, (drop_in._original,), {"forward": forward})
