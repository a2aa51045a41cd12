"""What torch.compile has to be told. It takes a second to load, so it is told only once it has."""

from __future__ import annotations

from functools import cache, partial

import torch

from . import _autograd, _onnx
from ._imports import when_imported
from ._internals import let_compile_trace


@cache
def teach_compiler(drop_in: type) -> None:
    when_imported("torch._dynamo", partial(_teach, drop_in))


def _teach(drop_in: type) -> None:
    torch.compiler.allow_in_graph(_autograd.run_transformed)
    torch.compiler.assume_constant_result(_onnx.is_exporting)
    let_compile_trace(drop_in)
