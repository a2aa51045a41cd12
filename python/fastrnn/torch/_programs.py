"""An exported program calls the operator where its module would choose a route.

So the choice is made again here, for torch.func and for ONNX export.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _autograd, _onnx, _operators
from ._call import Tensors
from ._imports import when_imported
from ._internals import in_forward_mode


def _transform(inputs: Tensors, save: bool, *fields: Any) -> list[Tensor]:
    outputs = _autograd.run_transformed(inputs, save, in_forward_mode(), *fields)
    return [*outputs, inputs[0].new_empty(0)]


def _trace(tracer: Any, operator: Any, types: Any, arguments: Sequence[Any], options: Any) -> Any:
    if not _onnx.is_exporting():
        return tracer.__torch_dispatch__(operator, types, arguments, options)
    inputs, _, *fields = arguments
    spec, steps = _operators.read_call(fields)
    if lacking := _onnx.what_it_lacks(spec, steps.batch_sizes is not None, steps.mask, steps.reset):
        raise NotImplementedError(f"ONNX's recurrent nodes have no {lacking}")
    with tracer:
        return [*_onnx.run(spec, steps, inputs), inputs[0].new_empty(0)]


def _intercept_tracing() -> None:
    from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode

    _operators.forward.register_torch_dispatch(ProxyTorchDispatchMode, _trace)


_library = torch.library.Library("fastrnn", "FRAGMENT")
_library.impl("forward", _transform, "FuncTorchDynamicLayerFrontMode")
when_imported("torch.fx.experimental.proxy_tensor", _intercept_tracing)
