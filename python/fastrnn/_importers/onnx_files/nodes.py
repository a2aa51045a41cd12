"""ONNX's RNN, GRU and LSTM operators."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._devices.arrays import NumPyArray
from ..._layers import Bidirectional, Cell, Kind, Layer, cell_of
from ..common import ELMAN_GATES, check_shape, refusal, reorder_gates
from .files import attributes_of, name_of, operator_of
from .graph import Graph
from .recurrence import Recurrence

GATES = {"RNN": ELMAN_GATES, "GRU": "zrn", "LSTM": "iofg"}
ELMAN_KINDS: dict[str, Kind] = {"tanh": "tanh", "relu": "relu", "sigmoid": "sigmoid"}

_INPUTS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")
_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_DIRECTIONS = {"forward": 1, "reverse": 1, "bidirectional": 2}
_UNDERSTOOD = {"hidden_size", "direction", "layout", "linear_before_reset", "output_sequence"}
_UNDERSTOOD |= {"activations", "activation_alpha", "activation_beta"}


def recurrent_nodes(graph: Graph) -> list[Recurrence]:
    used = [node for node in graph.nodes if operator_of(node) in GATES and any(node.output)]
    return [_Node(graph, node).recurrence for node in used]


class _Node:
    def __init__(self, graph: Graph, node: Any) -> None:
        self.graph, self.operator, self.options = graph, node.op_type, attributes_of(node)
        self.inputs = dict.fromkeys(_INPUTS, "") | dict(zip(_INPUTS, node.input, strict=False))
        self.direction = self.options.get("direction", b"forward").decode()
        results = [name for name in node.output if name]
        batch_first = self.options.get("layout", 0)
        self.recurrence = Recurrence(
            name=name_of(node),
            operator=self.operator,
            x=self.inputs["X"],
            x_layout="B T DH" if batch_first else "T B DH",
            y=node.output[0],
            y_layout="B T D H" if batch_first else "T D B H",
            directions=_DIRECTIONS.get(self.direction, 1),
            units=self.options.get("hidden_size") or (graph.shape(self.inputs["R"]) or [1])[-1],
            lengths=self.inputs["sequence_lens"],
            states=[(r, self.inputs[r]) for r in ("initial_h", "initial_c") if self.inputs[r]],
            results=results,
            read=self.read,
        )

    def read(self) -> Layer:
        self.check_options()
        order, count = GATES[self.operator], self.recurrence.directions
        rows = len(order) * self.recurrence.units
        w = self.constant("W", count, rows, None)
        r = self.constant("R", count, rows, self.recurrence.units)
        b = self.constant("B", count, 2 * rows) if self.inputs["B"] else None
        if self.inputs["P"] and self.constant("P", count, None).any():
            raise self.refusal("peepholes (the input P)", "none, or zeros")
        cells: list[Cell] = []
        for index, kind in enumerate(self.kinds()):
            arrays = [w[index], r[index], *([] if b is None else np.split(b[index], 2))]
            reordered = tuple(reorder_gates(array, order) for array in arrays)
            cells.append(cell_of(reordered, kind, reverse=self.direction == "reverse"))
        return Bidirectional(*cells) if count == 2 else cells[0]

    def check_options(self) -> None:
        if self.direction not in _DIRECTIONS:
            raise self.refusal(f"direction={self.direction!r}", f"one of {tuple(_DIRECTIONS)}")
        for name, value in self.options.items():
            if name not in _UNDERSTOOD and (name, value) != ("input_forget", 0):
                raise self.refusal(f"{name}={value}", f"no {name}")

    def kinds(self) -> list[Kind]:
        """One for each direction."""
        count = self.recurrence.directions
        usual = _ACTIVATIONS[self.operator] * count
        given = [name.decode() for name in self.options.get("activations", [])]
        names = [name.lower() for name in given] or usual
        known: dict[str, Kind] = {**ELMAN_KINDS, "affine": "identity"}
        if self.operator != "RNN":
            if names != usual:
                raise self.refusal(f"activations={given}", str([name.title() for name in usual]))
        # The operator's default lists two activations even for one direction.
        elif len(names) not in (count, 2) or not known.keys() >= set(names):
            raise self.refusal(
                f"activations={given}", "Tanh, Relu, Sigmoid or Affine for each direction"
            )
        # Affine is the identity at these values. Runtimes disagree about its defaults.
        for option, neutral in ("activation_alpha", 1.0), ("activation_beta", 0.0):
            values, wanted = self.options.get(option, []), [neutral] * names.count("affine")
            if values != wanted:
                raise self.refusal(f"{option}={values}", str(wanted))
        if self.operator == "GRU":
            reset_after = self.options.get("linear_before_reset")
            return ["gru" if reset_after else "gru_reset_before"] * count
        return ["lstm" if self.operator == "LSTM" else known[name] for name in names[:count]]

    def constant(self, role: str, *shape: int | None) -> NumPyArray:
        array = self.graph.value(self.inputs[role])
        if array is None:
            raise self.refusal(
                f"non-constant weights ({role} is {self.inputs[role]!r})", "weights in the file"
            )
        check_shape(array, f"{role} of {self.recurrence}", shape)
        return array

    def refusal(self, what: str, expected: str) -> ValueError:
        return refusal(str(self.recurrence), what, expected)
