"""Builds ONNX graphs by hand, and checks what is imported from them against ONNX Runtime."""

import numpy as np
import pytest

from fastrnn import from_onnx
from imported import B, H, I, T, assert_computes, normal

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
helper = onnx.helper
X = normal(T, B, I)


class Model:
    """Each method returns the name of a value. An array in place of a name is a constant."""

    def __init__(self, shape=("T", "B", I), dtype=np.float32):
        self.nodes, self.constants, self.inputs, self.feed, self.dtype = [], [], [], {}, dtype
        self.input("x", X.astype(dtype), shape)

    def input(self, name, array, shape=None):
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape or array.shape))
        self.feed[name] = array
        return name

    def constant(self, value):
        name = f"constant{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def node(self, operator, *inputs, name=None, outputs=("",), **attributes):
        name = name or f"node{len(self.nodes)}"
        inputs = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        outputs = [f"{name}:{suffix}" for suffix in outputs]
        self.nodes.append(helper.make_node(operator, inputs, outputs, name, **attributes))
        return outputs[0]

    def recurrent(self, operator="GRU", x="x", inputs=I, **options):
        count = 1 + (options.get("direction") == "bidirectional")
        rows = {"RNN": 1, "GRU": 3, "LSTM": 4}[operator] * H
        shapes = {"W": (rows, inputs), "R": (rows, H), "B": (2 * rows,)}
        seed = len(self.nodes)
        given = {k: normal(count, *s, seed=seed, dtype=self.dtype) for k, s in shapes.items()}
        given |= dict.fromkeys(["lengths", "h", "c", "P"][: 4 if operator == "LSTM" else 2], "")
        arrays = [options.pop(role, default) for role, default in given.items()]
        outputs = "yhc"[: 2 + (operator == "LSTM")]
        return self.node(operator, x, *arrays, outputs=outputs, hidden_size=H, **options)

    def joined(self, y):
        """From [T, D, B, H] to [T, B, D·H]."""
        return self.node("Reshape", self.node("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1])

    def flipped(self, value, axis=0):
        return self.node("Slice", value, [-1], [-(2**63)], [axis], [-1])

    def branch(self, build):
        """A subgraph of the nodes that `build` adds, whose output is the value that it returns."""
        start, result = len(self.nodes), helper.make_empty_tensor_value_info(build())
        nodes, self.nodes = self.nodes[start:], self.nodes[:start]
        return helper.make_graph(nodes, "branch", [], [result])

    def proto(self, *outputs):
        declared = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, declared, self.constants)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)

    def run(self, *outputs):
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 3
        content = self.proto(*outputs).SerializeToString()
        session = onnxruntime.InferenceSession(content, settings, ["CPUExecutionProvider"])
        return session.run(None, self.feed)

    def check(self, y, name=None, **options):
        y = self.joined(y)
        assert_computes(from_onnx(self.proto(y), name), self.feed["x"], *self.run(y), **options)

    def refused(self, message, name=None):
        with pytest.raises(ValueError, match=message):
            from_onnx(self.proto(), name)
