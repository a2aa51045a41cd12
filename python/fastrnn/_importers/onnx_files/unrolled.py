"""Elman layers as PyTorch's dynamo exporter writes them: with no RNN node, but step by step.

    sums = x @ W + b_ih, flipped in time for the reverse direction
    h[t] = activation((h[t - 1] @ U + b_hh) + sums[t]), for every t
    y    = Concat(h), flipped back

Only what matches this in every node is taken for a layer.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._devices.arrays import NumPyArray
from ..._layers import Bidirectional, Cell, Layer, cell_of
from ..common import refusal
from .files import attributes_of, name_of, operator_of
from .graph import Graph
from .nodes import ELMAN_KINDS
from .recurrence import Recurrence
from .selections import selected


class _Affine(NamedTuple):
    operand: str
    matrix: NumPyArray
    bias: NumPyArray | None

    def same_weights(self, other: _Affine) -> bool:
        pairs: Any = zip(self[1:], other[1:], strict=True)
        return all(a is b or np.array_equal(a, b) for a, b in pairs)


class _Step(NamedTuple):
    activation: Any  # The node.
    recurrent_sums: str


@dataclass
class _Direction:
    name: str
    x: str
    cell: Cell
    units: int
    outputs: list[str]  # h at each step, in input order.
    state: str | None  # "" for zeros, and None for a constant that was folded into the first step.


def unrolled_layers(graph: Graph) -> list[Recurrence]:
    steps: dict[str, dict[int, _Step]] = defaultdict(dict)
    concats: dict[tuple[Any, ...], str] = {}
    for node in graph.nodes:
        if operator_of(node) == "Concat":
            concats[(attributes_of(node)["axis"] % 3, *node.input)] = node.output[0]
        elif operator_of(node).lower() in ELMAN_KINDS:
            for recurrent_sums, input_sums in _addends(graph, node.input[0]):
                if row := _row_of(graph, input_sums):
                    steps[row[0]][row[1]] = _Step(node, recurrent_sums)
    levels: list[list[_Direction]] = []
    for sums, by_time in steps.items():
        if direction := _direction_of(graph, sums, by_time):
            if levels and _are_halves(levels[-1], direction):
                levels[-1].append(direction)
            else:
                levels.append([direction])
    return [_recurrence_of(level, concats) for level in levels]


def _addends(graph: Graph, name: str) -> list[tuple[str, str]]:
    """The two terms of a sum, in both orders."""
    node = graph.producer(name, "Add")
    return [] if node is None else [tuple(node.input), tuple(node.input)[::-1]]


def _slice_of(graph: Graph, name: str) -> tuple[str, range] | None:
    """The value and its rows, if this is a slice along the first of three axes."""
    node = graph.producer(name, "Slice")
    if node is None or len(graph.shape(node.input[0]) or []) != 3:
        return None
    ranges = selected(graph, node, name) or {}
    return (node.input[0], ranges[0]) if list(ranges) == [0] else None


def _row_of(graph: Graph, name: str) -> tuple[str, int] | None:
    """`sums` and t, if this is sums[t]."""
    squeeze = graph.producer(name, "Squeeze")
    if squeeze is None or graph.argument(squeeze, 1, "axes") != [0]:
        return None
    part = _slice_of(graph, squeeze.input[0])
    return (part[0], part[1][0]) if part and len(part[1]) == 1 else None


def _affine_of(graph: Graph, name: str) -> _Affine | None:
    for product, constant in _addends(graph, name) or [(name, "")]:
        node, bias = graph.producer(product, "MatMul"), graph.value(constant)
        matrix = None if node is None else graph.value(node.input[1])
        if matrix is None or matrix.ndim != 2:
            continue
        if not constant or (bias is not None and bias.shape == matrix.shape[1:]):
            return _Affine(node.input[0], matrix, bias)
    return None


def _direction_of(graph: Graph, sums: str, by_time: dict[int, _Step]) -> _Direction | None:
    count = len(by_time)
    if count < 2 or (graph.shape(sums) or [0])[0] != count:
        return None
    steps = [by_time[t] for t in range(count)]
    outputs = [step.activation.output[0] for step in steps]
    flip = _slice_of(graph, sums)
    reverse = flip is not None and flip[1] == range((graph.shape(flip[0]) or [0])[0])[::-1]
    ih = _affine_of(graph, flip[0] if flip and reverse else sums)
    first, hh, *later = [_affine_of(graph, step.recurrent_sums) for step in steps]
    if ih is None or hh is None or len({step.activation.op_type for step in steps}) > 1:
        return None
    for previous, affine in zip(outputs, [hh, *later], strict=False):
        if affine is None or affine.operand != previous or not affine.same_weights(hh):
            return None
    state: str | None
    if first is not None and first.same_weights(hh):
        state = first.operand
    elif (folded := graph.value(steps[0].recurrent_sums)) is not None:
        state = "" if (folded == (0 if hh.bias is None else hh.bias)).all() else None
    else:
        return None
    kind = ELMAN_KINDS[steps[0].activation.op_type.lower()]
    cell = cell_of((ih.matrix.T, hh.matrix.T, ih.bias, hh.bias), kind, reverse)
    name = name_of(steps[0].activation)
    in_input_order = outputs[::-1] if reverse else outputs
    return _Direction(name, ih.operand, cell, hh.matrix.shape[1], in_input_order, state)


def _are_halves(level: list[_Direction], second: _Direction) -> bool:
    first = level[0]
    opposite = len(level) == 1 and second.cell.reverse and not first.cell.reverse
    return opposite and first.x == second.x and first.units == second.units


def _recurrence_of(level: list[_Direction], concats: dict[tuple[Any, ...], str]) -> Recurrence:
    def read() -> Layer:
        if any(direction.state is None for direction in level):
            raise refusal(str(recurrence), "a non-zero constant initial state", "zeros or an input")
        cells = [direction.cell for direction in level]
        return Bidirectional(*cells) if len(cells) == 2 else cells[0]

    ys = [concats.get((0, *direction.outputs), "") for direction in level]
    recurrence = Recurrence(
        name=level[0].name,
        operator="unrolled RNN",
        x=level[0].x,
        x_layout="T B DH",
        y=ys[0] if len(level) == 1 else concats.get((2, *ys), ""),
        y_layout="T B DH",
        directions=len(level),
        units=level[0].units,
        lengths="",
        states=[("initial_h", direction.state) for direction in level if direction.state],
        results=[output for direction in level for output in direction.outputs],
        read=read,
    )
    return recurrence
