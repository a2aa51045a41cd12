"""ONNX models. Only `from_onnx` brings in the other modules here, and with them the onnx package.

files       opens a model as one list of nodes, and reads a weight when it is asked for
graph       what is known of each value without running the model
selections  which elements a Slice, Split or Gather takes
recurrence  one recurrent layer, as found by `nodes` or `unrolled`
nodes       the RNN, GRU and LSTM operators
unrolled    the Elman layers that PyTorch's dynamo exporter writes out step by step
unreadable  recurrent layers in any other form, which are named and refused
views       follows an output through transposes and reshapes
reversals   follows an input's time axis back, to see whether it was reversed
chains      joins recurrences into stacks, and picks one
"""

from __future__ import annotations

from typing import Any

from ..._layers import Layer
from ..common import finish


def from_onnx(path_or_model: Any, name: str | None = None) -> list[Layer]:
    """The layers of a chain of recurrent nodes, each of which feeds the next.

    What the model does before the chain and after it is left to the caller, as are the
    sequence lengths and initial states that it takes at run time. A reversal of time is the
    exception: it becomes `reverse=True`, so `x` and `y` are in the order of the model's input.

    Args:
        path_or_model: The path of an .onnx file, or an `onnx.ModelProto`.
        name: The name of any node in the chain. Needed if the model has several chains, or
            computes the chain's initial state. The error says so, and lists the names.

    Returns:
        Layers that hold NumPy copies, in the model's type.
    """
    from .chains import read_chain
    from .files import ModelFile
    from .graph import Graph

    return finish(read_chain(Graph(ModelFile(path_or_model)), name))
