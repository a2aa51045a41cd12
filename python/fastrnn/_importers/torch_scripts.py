"""TorchScript modules. A scripted one keeps its options, and a traced one only its operators."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from .common import refusal

# The class's own name would not do: a user's LSTM, or the quantized one, may compute anything.
_CLASS = re.compile(
    r"__torch__\.(?:torch\.nn\.modules\.rnn|fastrnn\.torch)(?:\.___torch_mangle_\d+)?"
    r"\.(RNN|GRU|LSTM)(Cell)?"
)
_SEQUENCE_OPERATORS = ("aten::rnn_tanh", "aten::rnn_relu", "aten::gru", "aten::lstm")


class Script(NamedTuple):
    tensors: dict[str, Any]
    nonlinearity: str | None
    batch_first: bool | None  # None for a cell, and for packed input.


def read_script(module: Any, where: str, contents: str) -> Script:
    """`contents` is a sentence on the recurrent modules inside, for a refusal."""
    tensors = module.state_dict(keep_vars=True)
    if not tensors and not hasattr(module, "training"):
        raise ValueError(
            f"{where} is frozen, so its weights have lost their names; expected the module as it "
            "was before torch.jit.freeze, or an ONNX export of it for from_onnx"
        )
    if not _CLASS.fullmatch(name := module._c.qualified_name):
        advice = contents or ". If it computes what one of them does, pass its state_dict()"
        raise TypeError(
            f"{where} is the TorchScript of {name.removeprefix('__torch__.')}; expected that of "
            f"torch.nn's RNN, GRU or LSTM, or one of their cells{advice}"
        )
    if not hasattr(module, "hidden_size"):
        return _read_trace(module, tensors, where)
    if hasattr(module, "_flat_weights_names"):  # This list is what runs.
        tensors = dict(zip(module._flat_weights_names, module._flat_weights, strict=True))
    nonlinearity = getattr(module, "mode", None) or getattr(module, "nonlinearity", "")
    batch_first = getattr(module, "batch_first", None)
    return Script(tensors, nonlinearity.removeprefix("RNN_").lower(), batch_first)


def _read_trace(module: Any, tensors: dict[str, Any], where: str) -> Script:
    """A module that the trace never called has no operators, and is as good as a state_dict."""
    nonlinearity = batch_first = None
    for method in module._c._method_names():
        graph = module._c._get_method(method).inlined_graph  # It owns the nodes.
        for node in graph.nodes():
            # The trace records the Python stack that made each node.
            operator, source = node.kind(), node.sourceRange().partition("Serialized")[0]
            is_foreign = ".py" in source and not re.search(r"modules.rnn", source)
            if operator.startswith("aten::") and is_foreign:
                raise refusal(where, f"{operator} from a hook or its own forward()", "torch.nn's")
            if operator.endswith(("tanh", "relu")):
                nonlinearity = operator[-4:]
            if operator in _SEQUENCE_OPERATORS and str(node.inputsAt(3).type()) == "bool":
                batch_first = node.inputsAt(8).toIValue()
    return Script(tensors, nonlinearity, batch_first)
