"""What the modules and the cells have in common."""

from __future__ import annotations

import copy
from typing import Any

from torch import Tensor, nn

from . import _autograd
from ._call import Run, Spec
from ._classes import restore_module


class DropIn(nn.Module):  # type: ignore[misc]
    _run_eagerly: Run = staticmethod(_autograd.run_eagerly)  # `freeze` gives a module its own.

    def _spec_and_weights(self) -> tuple[Spec, list[Tensor]]:
        """For a call with no state. The weights are read afresh, since they may be computed."""
        raise NotImplementedError

    def __prepare_scriptable__(self) -> nn.Module:
        """torch.jit.script gets torch.nn's module, with the same parameters."""
        return restore_module(copy.copy(self))


def has_kernels(x: Tensor) -> bool:
    return bool((x.is_cpu or x.is_cuda or x.is_meta) and not x.dtype.is_complex)


def refuse_additions(where: str, **given: Any) -> None:
    """For where torch.nn's own kernels have to run."""
    for name, value in given.items():
        if value is not None:
            raise NotImplementedError(f"{where} runs on torch.nn's kernels, which have no {name}")


def record_leaf(module: DropIn, tracer: Any, *arguments: Any, **options: Any) -> Any:
    """torch.fx records one call of the module, as it does for torch.nn's."""
    given = {name: value for name, value in options.items() if value is not None}
    return tracer.create_proxy("call_module", tracer.path_of_module(module), arguments, given)
