"""Changes a module's class in place, and takes it back to torch.nn's."""

from __future__ import annotations

from collections.abc import Callable

from torch import nn
from torch.nn.utils.parametrize import is_parametrized

ADDED = ("recurrent_dropout", "checkpoint")
SET_ASIDE = "_fastrnn_checkpoint"  # From `restore` until the next `accelerate`.


def change_class(module: nn.Module, change: Callable[[type], type]) -> None:
    kind = type(module)
    if is_parametrized(module):  # Its class is a wrapper, which PyTorch expects to stay on top.
        module.__class__ = type(kind.__name__, (change(kind.__bases__[0]),), dict(vars(kind)))
    else:
        module.__class__ = change(kind)


def check_restorable(module: nn.Module) -> None:
    if isinstance(module, nn.RNNBase) and module.recurrent_dropout:
        raise NotImplementedError(
            f"recurrent_dropout is {module.recurrent_dropout}, which torch.nn's modules lack; "
            "set it to 0 before restoring or scripting the module"
        )


def restore_module(module: nn.Module) -> nn.Module:
    check_restorable(module)
    change_class(module, _original)
    vars(module).pop("_run_eagerly", None)
    if isinstance(module, nn.RNNBase):
        _, checkpoint = (vars(module).pop(name, None) for name in ADDED)
        if checkpoint:
            setattr(module, SET_ASIDE, checkpoint)
        module._init_flat_weights()
    return module


def _original(kind: type) -> type:
    original: type | None = vars(kind).get("_original")
    if original is None:
        raise TypeError(
            f"{kind.__name__} derives from fastrnn's module, so it has no torch.nn class to "
            "return to; derive it from torch.nn's and call accelerate"
        )
    return original
