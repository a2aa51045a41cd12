"""Opens a model as one list of nodes, with the shapes inferred and the weights left unread.

Functions are inlined. The nodes of an If's branches come before the If, which becomes one node for
each output, with the inputs (condition, value if true, value if false).
"""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import helper
from onnx.external_data_helper import uses_external_data

from ..._devices.arrays import NumPyArray
from ..._layers import describe

STANDARD_DOMAINS = ("", "ai.onnx")
_MOST_SIZES = 64  # A larger tensor is no shape or list of axes, so inference does not need it.


def attributes_of(node: Any) -> dict[str, Any]:
    return {item.name: helper.get_attribute_value(item) for item in node.attribute}


def operator_of(node: Any) -> str:
    """Another domain's operator may share a standard one's name, but not its meaning."""
    prefix = "" if node.domain in STANDARD_DOMAINS else f"{node.domain}."
    return f"{prefix}{node.op_type}"


def name_of(node: Any) -> str:
    return str(node.name or next(filter(None, node.output), ""))


def label_of(node: Any) -> str:
    return f"the {operator_of(node)} node {name_of(node)!r}"


def inner_nodes(node: Any) -> list[Any]:
    """Those of its subgraphs, at any depth."""
    return [inner for graph in _subgraphs(node) for inner in graph.node]


class ModelFile:
    """The model that was given is left alone."""

    def __init__(self, path_or_model: Any) -> None:
        model, self._folder = _parse(path_or_model)
        self.opsets = list(model.opset_import)
        self.nodes: list[Any] = []
        self.tensors = {tensor.name: tensor for tensor in model.graph.initializer}
        self.inputs = [item for item in model.graph.input if item.name not in self.tensors]
        self.branches: dict[str, str] = {}  # The one that makes each value, or "" outside any If.
        self._declared: dict[str, Any] = {}
        graph = _inlined(model) if model.functions else model.graph
        graphs = [graph, *(inner for node in graph.node for inner in _subgraphs(node))]
        self._value_names = Counter(name for item in graphs for name in _defined_in(item))
        self._node_names = Counter(node.name for item in graphs for node in item.node if node.name)
        self._add_graph(graph, "", {})
        self.types = self._infer_types()
        for node in self.nodes:  # What a subgraph takes from outside is an input like any other.
            used = (name for inner in inner_nodes(node) for name in inner.input)
            node.input.extend(
                [name for name in used if name in self.branches or name in self.types]
            )

    def read(self, tensor: Any) -> NumPyArray:
        if uses_external_data(tensor) and self._folder is None:
            raise ValueError(
                f"the model's {tensor.name!r} is in an external file that was not loaded; "
                "expected the model's path, or a model loaded with its external data"
            )
        try:
            array: NumPyArray = onnx.numpy_helper.to_array(tensor, self._folder or "")
        except onnx.checker.ValidationError as error:
            raise ValueError(f"the model's {tensor.name!r} cannot be read: {error}") from None
        return array

    def _add_graph(self, graph: Any, branch: str, outer: dict[str, str]) -> list[str]:
        """Returns its outputs. Branches may reuse names, which then get the branch as a prefix."""
        reused = [name for name in _defined_in(graph) if self._value_names[name] > 1]
        renamed = outer | {name: branch + name for name in reused}

        def rename(names: Any) -> list[str]:
            return [renamed.get(name, name) for name in names]

        self.tensors |= {renamed.get(item.name, item.name): item for item in graph.initializer}
        for item in (*graph.value_info, *graph.output):
            if item.type.WhichOneof("value"):
                self._declared[renamed.get(item.name, item.name)] = item.type
        for node in graph.node:
            operator, outputs = operator_of(node), rename(node.output)
            self.branches |= dict.fromkeys(filter(None, outputs), branch)
            if operator == "If":
                then, otherwise = (
                    self._add_graph(attributes_of(node)[arm], f"{outputs[0]}/{arm}/", renamed)
                    for arm in ("then_branch", "else_branch")
                )
                for values in zip(outputs, then, otherwise, strict=True):
                    self.nodes.append(_choice(rename(node.input)[0], *values))
            elif operator == "Constant" and node.attribute[0].name == "value":
                self.tensors[outputs[0]] = node.attribute[0].t  # A copy would hold the weights.
                self.nodes.append(helper.make_node("Constant", [], outputs))
            else:
                self.nodes.append(copy := onnx.NodeProto())
                copy.CopyFrom(node)
                copy.name = (branch if self._node_names[node.name] > 1 else "") + node.name
                for item in copy, *inner_nodes(copy):
                    item.input[:], item.output[:] = rename(item.input), rename(item.output)
                for attribute in copy.attribute:
                    if uses_external_data(attribute.t):
                        attribute.t.CopyFrom(onnx.numpy_helper.from_array(self.read(attribute.t)))
        return rename(item.name for item in graph.output)

    def _infer_types(self) -> dict[str, Any]:
        """On a model that takes the weights as inputs, since inference copies it several times."""
        nodes = [node for node in self.nodes if self.tensors.keys().isdisjoint(node.output)]
        graph = helper.make_graph(nodes, "flat", self.inputs, [])
        for name, tensor in self.tensors.items():
            graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
            if math.prod(tensor.dims) <= _MOST_SIZES:
                with suppress(ValueError):  # If the chain needs it, the error comes again.
                    graph.initializer.append(onnx.numpy_helper.from_array(self.read(tensor), name))
        for name, kind in self._declared.items():
            if name in self.branches and name not in self.tensors:
                graph.value_info.append(helper.make_value_info(name, kind))
        model = helper.make_model(graph, opset_imports=self.opsets)
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        return {item.name: item.type.tensor_type for item in (*graph.value_info, *graph.input)}


def _parse(path_or_model: Any) -> tuple[Any, str | None]:
    """The model, and the folder of its external data."""
    if isinstance(path_or_model, onnx.ModelProto):
        return path_or_model, None
    if not isinstance(path_or_model, (str, os.PathLike)):
        given = describe(path_or_model)
        raise TypeError(f"path_or_model is {given}; expected a path or onnx.ModelProto")
    try:
        model = onnx.load(path_or_model, load_external_data=False)
    except DecodeError:
        raise ValueError(f"{path_or_model} is not an ONNX model, or is damaged") from None
    return model, os.path.dirname(os.path.abspath(path_or_model))


def _inlined(model: Any) -> Any:
    """Its graph without the initializers, which the inliner would copy."""
    graph = model.graph
    bare = helper.make_graph(graph.node, "", graph.input, graph.output, value_info=graph.value_info)
    model = helper.make_model(bare, opset_imports=model.opset_import, functions=model.functions)
    return onnx.inliner.inline_local_functions(model).graph


def _subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
            yield from (graph for inner in attribute.g.node for graph in _subgraphs(inner))


def _defined_in(graph: Any) -> set[str]:
    results = {name for node in graph.node for name in node.output if name}
    return results | {item.name for item in (*graph.input, *graph.initializer)}


def _choice(condition: str, output: str, then: str, otherwise: str) -> Any:
    def arm(value: str) -> Any:
        result = helper.make_empty_tensor_value_info(f"{output}/chosen")
        passes = helper.make_node("Identity", [value], [result.name])
        return helper.make_graph([passes], "arm", [], [result])

    node = helper.make_node("If", [condition], [output], then_branch=arm(then))
    node.attribute.append(helper.make_attribute("else_branch", arm(otherwise)))  # In this order.
    return node
