"""Recurrent layers in forms that are not read: without them, the rest is not the model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from .files import inner_nodes, label_of, name_of, operator_of
from .graph import Graph
from .nodes import GATES
from .recurrence import Recurrence

_FROM_THE_SOURCE = (
    "Import the model that it was exported from with from_torch or from_keras, or make the layers "
    "from its initializers, as in fastrnn.LSTM(w_ih, w_hh, b_ih, b_hh)"
)
_BEFORE_QUANTIZING = "Import the model as it was before quantization"
_ACTIVATIONS = ("Tanh", "Relu", "Sigmoid")
_SUMS = ("Add", "Sum", "Split", "Slice", "Gather", "Squeeze", "Unsqueeze", "Reshape", "Identity")


class Unreadable(NamedTuple):
    names: list[str]  # By which a caller might ask for it.
    what: str
    advice: str


def find_unreadable(graph: Graph, recurrences: list[Recurrence]) -> Iterator[Unreadable]:
    found = {result for recurrence in recurrences for result in recurrence.results}
    rest = [node for node in graph.nodes if found.isdisjoint(node.output)]
    for node in rest:
        family = [node, *inner_nodes(node)]
        names, label = list(map(name_of, family)), label_of(node)
        recurrent = any(gates in item.op_type for item in family for gates in GATES)
        if recurrent and node.op_type.startswith(("DynamicQuant", "Quant", "QLinear")):
            yield Unreadable(names, f"a quantized layer, {label}", _BEFORE_QUANTIZING)
        elif recurrent or node.op_type in ("Loop", "Scan"):
            yield Unreadable(names, f"a recurrence in {label}", _FROM_THE_SOURCE)
    for node in rest:  # These come last, since tf2onnx leaves a Loop's first step beside it.
        if operator_of(node) in _ACTIVATIONS and _is_cell(graph, node, alone=not recurrences):
            what = f"a cell that was written out as single operators, such as {label_of(node)}"
            yield Unreadable([name_of(node)], what, _FROM_THE_SOURCE)


def _is_cell(graph: Graph, activation: Any, alone: bool) -> bool:
    """Attention has the form of an Elman step too, so one counts only if it is `alone`."""
    notes = {item.key: item.value for item in getattr(activation, "metadata_props", [])}
    if "nn.modules.rnn." in notes.get("namespace", ""):
        return True
    terms = _terms(graph, activation.input[0])
    products = _products(graph, terms)
    if activation.op_type == "Tanh" and len(terms) > 1:  # An LSTM's c, or a GRU's candidate.
        operands = [product.input[0] for product in products]
        if any(_is_gated(graph, name) for name in terms + operands):
            return True
    for product in products if len(terms) > 1 else []:  # The same matrix, one step after another.
        previous = graph.producer(product.input[0], activation.op_type)
        earlier = [] if previous is None else _products(graph, _terms(graph, previous.input[0]))
        if any(item.input[1] == product.input[1] for item in earlier):
            return True
    return alone and len(products) > 1


def _terms(graph: Graph, name: str) -> list[str]:
    """The values that are added up to make this one, other than constants."""
    terms, seen, pending = [], set(), [name]
    while pending:
        if (name := pending.pop()) not in seen and name not in graph.fixed:
            seen.add(name)
            if (node := graph.producer(name, *_SUMS)) is None:
                terms.append(name)
            else:
                pending += filter(None, node.input)
    return terms


def _products(graph: Graph, terms: list[str]) -> list[Any]:
    nodes = [graph.producer(term, "MatMul", "Gemm") for term in terms]
    return [node for node in nodes if node is not None and node.input[1] in graph.fixed]


def _is_gated(graph: Graph, name: str) -> bool:
    """Whether it is one value times the sigmoid of another. That of the same would be SiLU."""
    factors = [] if (node := graph.producer(name, "Mul")) is None else node.input
    gates = [graph.producer(factor, "Sigmoid", "HardSigmoid") for factor in factors]
    return any(gate is not None and gate.input[0] not in factors for gate in gates)
