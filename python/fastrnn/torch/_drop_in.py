"""What the modules and the cells have in common.

A module runs on the kernels if it is of a drop-in class, or if it is linked to one; see `_link`.
"""

from __future__ import annotations

from abc import ABCMeta
from typing import Any

from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from ._compiler import teach_compiler
from ._link import drop_in_linked_to, link


class _DropInType(ABCMeta):  # ABCMeta, so that users' classes can derive from ABC too.
    def __instancecheck__(cls, value: Any) -> bool:
        return issubclass(drop_in_linked_to(value) or value.__class__, cls)


class DropIn(nn.Module, metaclass=_DropInType):  # type: ignore[misc]
    """A subclass names torch.nn's class as `_original`.

    Its `forward` and its static methods also serve linked modules, which lack its other attributes.
    No attribute is annotated, since TorchScript would take it for one of the module's.
    """

    def __new__(cls, *_: Any, **__: Any) -> Any:
        teach_compiler(DropIn)
        return super().__new__(cls)

    def extra_repr(self) -> str:
        return self._with_remarks(self, super().extra_repr())

    @staticmethod
    def _with_remarks(module: Any, arguments: str) -> str:
        added = [f"{name}={value}" for name in ADDED if (value := _added(module, name))]
        return ", ".join(filter(None, [arguments, *added, "kernels=fastrnn"]))

    @staticmethod
    def _refuse_what_torch_lacks(module: Any) -> None:
        if dropout := _added(module, "recurrent_dropout"):
            raise NotImplementedError(
                f"recurrent_dropout is {dropout}, which torch.nn's modules lack; "
                "set it to 0 before restoring or scripting the module"
            )

    def __prepare_scriptable__(self) -> nn.Module:
        self._refuse_what_torch_lacks(self)
        become_linked(self)
        return self

    @property
    def __jit_ignored_attributes__(self) -> list[str]:
        """A ScriptModule does not prepare the modules that it holds, but it reads this first."""
        if "_original" in vars(type(self)) and not _added(self, "recurrent_dropout"):
            become_linked(self)
        return []

    def __dir__(self) -> list[str]:
        """A tool that reads every attribute must not set that off."""
        return [name for name in super().__dir__() if name != "__jit_ignored_attributes__"]


ADDED = ("recurrent_dropout", "checkpoint")


def _added(module: Any, name: str) -> Any:
    return vars(module).get(name) if isinstance(module, nn.RNNBase) else None


def become_linked(module: Any) -> None:
    """Gives a drop-in torch.nn's own class, and leaves it on the kernels."""
    kind = type(module)
    drop_in = kind.__bases__[0] if is_parametrized(module) else kind
    original = vars(drop_in).get("_original")
    if original is None:
        raise TypeError(
            f"{drop_in.__name__} derives from fastrnn's module, so it has no torch.nn class to "
            "return to; derive it from torch.nn's and call accelerate"
        )
    # A parametrized module's class is a wrapper, which PyTorch expects to stay on top.
    is_wrapped = kind is not drop_in
    module.__class__ = type(kind.__name__, (original,), {**vars(kind)}) if is_wrapped else original
    link(module, drop_in)


def has_kernels(x: Tensor) -> bool:
    return bool((x.is_cpu or x.is_cuda or x.is_meta) and not x.dtype.is_complex)


def refuse_additions(where: str, **given: Any) -> None:
    """For where torch.nn's own kernels have to run."""
    for name, value in given.items():
        if value is not None:
            raise NotImplementedError(f"{where} runs on torch.nn's kernels, which have no {name}")


def record_leaf(module: Any, tracer: Any, *arguments: Any, **options: Any) -> Any:
    """torch.fx records one call of the module, as it does for torch.nn's."""
    owner = next(kind for kind in type(module).__mro__ if "forward" in vars(kind))
    if not owner.__module__.startswith((__package__, "torch.")):  # It would be applied twice.
        raise TypeError(f"torch.fx cannot trace into {owner.__name__}; make it a leaf module")
    given = {name: value for name, value in options.items() if value is not None}
    return tracer.create_proxy("call_module", tracer.path_of_module(module), arguments, given)
