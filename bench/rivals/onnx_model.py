"""A problem as an ONNX model of standard RNN, GRU or LSTM nodes."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from ..._arrays import NumPyArray
from ..workloads import Problem

_GATE_ORDERS = {"elman": [0], "gru": [1, 0, 2], "lstm": [0, 3, 1, 2]}


def build_model(problem: Problem, with_lengths: bool) -> tuple[bytes, dict[str, NumPyArray]]:
    """The serialised model and its inputs."""
    w = problem.workload
    nodes: list[Any] = []
    constants: list[Any] = []

    def constant(array: Any) -> str:
        constants.append(numpy_helper.from_array(np.asarray(array), f"constant{len(constants)}"))
        return str(constants[-1].name)

    def node(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"value{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def swap_if_batch_first(value: str) -> str:  # The runtimes do not take layout=1.
        return node("Transpose", value, perm=[1, 0, 2]) if w.batch_first else value

    def declare(name: str, array: NumPyArray) -> Any:
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, kind, array.shape)

    def reorder(array: NumPyArray) -> NumPyArray:
        return array.reshape(w.gates, -1)[_GATE_ORDERS[w.cell]].reshape(array.shape)

    options: dict[str, dict[str, Any]] = {
        "elman": {"activations": [w.activation.capitalize()] * w.directions},
        "gru": {"linear_before_reset": 1},
        "lstm": {},
    }
    feed = {"x": problem.x} | (
        {"lengths": problem.lengths.astype(np.int32)} if with_lengths else {}
    )
    value = swap_if_batch_first("x")
    for level in problem.cells:
        value = node(
            w.node,
            value,
            constant([reorder(cell.w_ih) for cell in level]),
            constant([reorder(cell.w_hh) for cell in level]),
            constant([np.concatenate([reorder(cell.b_ih), reorder(cell.b_hh)]) for cell in level]),
            *(["lengths"] if with_lengths else []),
            hidden_size=w.units,
            direction="bidirectional" if w.bidirectional else "forward",
            **options[w.cell],
        )
        if w.bidirectional:
            value = node("Transpose", value, perm=[0, 2, 1, 3])
        value = node("Reshape", value, constant([w.steps, w.batch, w.directions * w.units]))
    output = declare(swap_if_batch_first(value), problem.dy)
    inputs = [declare(name, array) for name, array in feed.items()]
    graph = helper.make_graph(nodes, w.name, inputs, [output], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    return model.SerializeToString(), feed
