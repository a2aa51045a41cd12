"""Puts a model's recurrent modules on the kernels, and takes them off again.

The modules stay the same objects of the same classes, so parameters, hooks, sharing and every
reference survive.
"""

from __future__ import annotations

import inspect
import warnings
from typing import Any

import torch
from torch import nn

from .._layers import describe
from ._cells import GRUCell, LSTMCell, RNNCell
from ._drop_in import ADDED, DropIn, become_linked
from ._forward import ACCELERATED, FROZEN
from ._link import drop_in_linked_to, has_usual_forward, link, unlink
from ._modules import GRU, LSTM, RNN

_DROP_INS: tuple[Any, ...] = RNN, GRU, LSTM, RNNCell, GRUCell, LSTMCell
_NAMES = [kind.__name__ for kind in _DROP_INS]
# torch.nn's `forward` calls these, and ours does not.
_PASSED_OVER = (
    *("permute_hidden", "check_forward_args", "check_input", "check_hidden_size"),
    *("get_expected_hidden_size", "get_expected_cell_size"),
)


def accelerate[Model](model: Model) -> Model:
    """Puts every recurrent module and cell in `model` on fastrnn's kernels, and returns `model`.

    A subclass keeps its own methods, and reaches the kernels through its base's `forward`. A module
    whose results could change is left as it is, with a warning.
    """
    recurrent = [(path, module) for path, module in modules_of(model) if _is_recurrent(module)]
    if not recurrent:
        warnings.warn(
            f"fastrnn found nothing to accelerate: model has no {', '.join(_NAMES)}", stacklevel=2
        )
    for path, module in recurrent:
        if isinstance(module, DropIn):
            continue
        drop_in = _drop_in_for(type(module))
        if obstacle := _obstacle_in(module, drop_in):
            warnings.warn(f"{path or 'model'} stays as it is: {obstacle}", stacklevel=2)
            continue
        link(module, drop_in)
        if isinstance(module, nn.RNNBase):
            vars(module).update({"recurrent_dropout": 0.0, "checkpoint": None, ACCELERATED: True})
    return model


def restore[Model](model: Model) -> Model:
    """Undoes `accelerate`, and gives drop-ins torch.nn's own classes. Returns `model`."""
    modules: list[Any] = [module for _, module in modules_of(model) if isinstance(module, DropIn)]
    for module in modules:
        DropIn._refuse_what_torch_lacks(module)
        if not drop_in_linked_to(module):
            become_linked(module)
    for module in modules:
        unlink(module)
        vars(module).pop(FROZEN, None)
        if isinstance(module, nn.RNNBase):
            for name in *ADDED, ACCELERATED:
                vars(module).pop(name, None)
            module.flatten_parameters()
    return model


def modules_of(model: Any) -> list[tuple[str, Any]]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is {describe(model)}; expected a torch.nn.Module")
    return list(model.named_modules())


def _is_recurrent(module: Any) -> bool:
    if isinstance(module, torch.jit.ScriptModule):
        return getattr(module, "original_name", None) in _NAMES
    return isinstance(module, (nn.RNNBase, nn.RNNCellBase))


def _drop_in_for(kind: type) -> Any:
    return next((ours for ours in _DROP_INS if issubclass(kind, ours._original)), None)


def _obstacle_in(module: Any, drop_in: Any) -> str | None:
    if isinstance(module, torch.jit.ScriptModule):
        return "it is TorchScript, which cannot call fastrnn"
    if drop_in is None:
        return f"fastrnn knows only torch.nn's {', '.join(_NAMES)}"
    original, fields = drop_in._original, vars(module)
    own = ["forward"] if "forward" in fields else []
    if isinstance(module, nn.RNNBase):
        own += [name for name in ADDED if hasattr(module, name)]
        own += [
            name for name in _PASSED_OVER if name in fields or _overriders(module, original, name)
        ]
    if own:
        return f"fastrnn would misread its own {own[0]}"
    if not has_usual_forward(original):
        return f"another library has replaced torch.nn.{original.__name__}.forward"
    forwards = _overriders(module, original, "forward")
    if forwards and not _calls_a_forward(forwards[-1]):
        return f"{forwards[-1].__name__} never calls its base's forward, which leads to the kernels"
    return None


def _overriders(module: nn.Module, original: type, method: str) -> list[type]:
    """The user's classes that define a method, from the most derived one to the least."""
    kinds = type(module).__mro__
    return [kind for kind in kinds[: kinds.index(original)] if method in vars(kind)]


def _calls_a_forward(kind: type) -> bool:
    methods = map(inspect.unwrap, filter(inspect.isfunction, vars(kind).values()))
    return any("forward" in _names_in(method.__code__) for method in methods)


def _names_in(code: Any) -> set[str]:
    return set(code.co_names).union(*map(_names_in, filter(inspect.iscode, code.co_consts)))


def _blank(kind: type) -> object:
    """Stored modules of users' classes name this function."""
    return link(object.__new__(kind), _drop_in_for(kind))
