"""A problem as an ONNX model of standard RNN, GRU or LSTM nodes."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from ..._devices.arrays import NumPyArray
from ..workloads import Problem, Workload

_GATE_ORDERS = {"elman": [0], "gru": [1, 0, 2], "lstm": [0, 3, 1, 2]}


def build_model(problem: Problem, with_lengths: bool) -> tuple[bytes, dict[str, NumPyArray]]:
    """The serialised model and its inputs."""
    w, graph = problem.workload, _Graph()

    def swap_if_batch_first(value: str) -> str:  # The runtimes do not take layout=1.
        return graph.node("Transpose", value, perm=[1, 0, 2]) if w.batch_first else value

    lengths = {"lengths": problem.lengths.astype(np.int32)} if with_lengths else {}
    value = swap_if_batch_first("x")
    for level in problem.cells:
        value = graph.node(w.node, value, *graph.weights(w, level), *lengths, **_attributes(w))
        if w.bidirectional:
            value = graph.node("Transpose", value, perm=[0, 2, 1, 3])
        shape = graph.constant([w.steps, w.batch, w.directions * w.units])
        value = graph.node("Reshape", value, shape)
    feed = {"x": problem.x} | lengths
    return graph.serialise(feed, {swap_if_batch_first(value): problem.dy}), feed


def build_step(problem: Problem) -> tuple[bytes, dict[str, NumPyArray]]:
    """A model of one step, and zeros for its inputs: x, then the state. It returns the state."""
    w, graph, (cell,) = problem.workload, _Graph(), problem.cells[0]
    widths = {"x": w.inputs, "h": w.units} | ({"c": w.units} if w.cell == "lstm" else {})
    rows = (w.batch,) if w.cell == "elman" else (1, w.batch)
    feed = {name: np.zeros((*rows, width), np.float32) for name, width in widths.items()}
    state = list(feed)[1:]
    if w.cell == "elman":  # For one step, two products beat the RNN node.
        sums = graph.constant(cell.b_ih + cell.b_hh)
        for name, weight in (("x", cell.w_ih), ("h", cell.w_hh)):
            sums = graph.node("Gemm", name, graph.constant(weight), sums, transB=1)
        outputs = [graph.node(w.activation.capitalize(), sums)]
    else:
        outputs = [f"next_{name}" for name in state]
        inputs = ["x", *graph.weights(w, [cell]), "", *state]
        graph.nodes.append(helper.make_node(w.node, inputs, ["", *outputs], **_attributes(w)))
    return graph.serialise(feed, dict.fromkeys(outputs, feed["h"])), feed


def _attributes(w: Workload) -> dict[str, Any]:
    of_cell: dict[str, dict[str, Any]] = {
        "elman": {"activations": [w.activation.capitalize()] * w.directions},
        "gru": {"linear_before_reset": 1},
        "lstm": {},
    }
    direction = "bidirectional" if w.bidirectional else "forward"
    return {"hidden_size": w.units, "direction": direction} | of_cell[w.cell]


class _Graph:
    """Its methods return the names of the values that they add."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, array: Any) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def weights(self, w: Workload, level: list[Any]) -> list[str]:
        def reorder(array: NumPyArray) -> NumPyArray:
            return array.reshape(w.gates, -1)[_GATE_ORDERS[w.cell]].reshape(array.shape)

        return [
            self.constant([reorder(cell.w_ih) for cell in level]),
            self.constant([reorder(cell.w_hh) for cell in level]),
            self.constant([np.append(reorder(cell.b_ih), reorder(cell.b_hh)) for cell in level]),
        ]

    def serialise(self, inputs: dict[str, NumPyArray], outputs: dict[str, NumPyArray]) -> bytes:
        """The arrays give the shapes and types."""

        def declare(arrays: dict[str, NumPyArray]) -> list[Any]:
            return [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape
                )
                for name, a in arrays.items()
            ]

        graph = helper.make_graph(
            self.nodes, "rival", declare(inputs), declare(outputs), self.constants
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
        return bytes(model.SerializeToString())
