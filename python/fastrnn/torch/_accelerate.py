"""Changes the class of a model's recurrent modules in place.

The modules stay the same objects, so parameters, hooks, sharing and every reference survive.
"""

from __future__ import annotations

import warnings
from functools import cache
from typing import Any, TypeVar

from torch import nn

from .._layers import describe
from ._cells import GRUCell, LSTMCell, RNNCell
from ._classes import ADDED, SET_ASIDE, change_class, check_restorable, restore_module
from ._drop_in import DropIn
from ._modules import GRU, LSTM, RNN

Model = TypeVar("Model")

_DROP_INS: dict[Any, type] = {
    kind._original: kind for kind in (RNN, GRU, LSTM, RNNCell, GRUCell, LSTMCell)
}
_ORIGINALS: Any = tuple(_DROP_INS)


def accelerate(model: Model) -> Model:
    """Puts every recurrent module and cell in `model` on fastrnn's kernels, and returns `model`.

    A subclass keeps its own methods, and reaches the kernels through `super().forward`.
    """
    for path, module in modules_of(model):
        if isinstance(module, DropIn) or not isinstance(module, _ORIGINALS):
            continue
        if isinstance(module, nn.RNNCellBase):
            change_class(module, _accelerated)
            continue
        taken = [name for name in ADDED if hasattr(module, name)]
        if type(module).permute_hidden not in (nn.RNNBase.permute_hidden, nn.LSTM.permute_hidden):
            taken.append("permute_hidden")
        if taken:
            warnings.warn(
                f"{path or 'model'} stays as it is: fastrnn would misread its own {taken[0]}",
                stacklevel=2,
            )
        else:
            change_class(module, _accelerated)
            module.recurrent_dropout, module.checkpoint = 0.0, vars(module).pop(SET_ASIDE, None)
    return model


def restore(model: Model) -> Model:
    """Undoes `accelerate`, for tools that accept only torch.nn's own classes. Returns `model`."""
    modules = [module for _, module in modules_of(model) if isinstance(module, DropIn)]
    for module in modules:
        check_restorable(module)
    for module in modules:
        restore_module(module)
    return model


def modules_of(model: Any) -> list[tuple[str, Any]]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is {describe(model)}; expected a torch.nn.Module")
    return list(model.named_modules())


@cache
def _accelerated(kind: type) -> type:
    if kind in _DROP_INS:
        return _DROP_INS[kind]

    def reduce(module: Any, protocol: int) -> tuple[Any, ...]:
        """pickle could not find the new class by its name."""
        return _blank, (kind,), module.__getstate__()

    drop_in = next(ours for theirs, ours in _DROP_INS.items() if issubclass(kind, theirs))
    return type(kind.__name__, (kind, drop_in), {"__reduce_ex__": reduce, "_original": kind})


def _blank(kind: type) -> object:
    return object.__new__(_accelerated(kind))
