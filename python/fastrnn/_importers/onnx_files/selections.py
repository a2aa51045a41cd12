"""Which elements a Slice, Split or Gather takes, and whether it takes them backwards."""

from __future__ import annotations

from typing import Any

import numpy as np

from .files import attributes_of, operator_of
from .graph import MOVES, Graph, carried_inputs

_KEEP_SLOPE = {"Add", "Mul", "Div", "Mod", "Max", "Min", "Clip", "Where", "Relu", "Abs"}


def selected(graph: Graph, node: Any, output: str) -> dict[int, range] | None:
    """The indices along each axis that the node names. None unless they are known ranges."""
    operator, shape = operator_of(node), graph.shape(node.input[0]) if node.input else None
    if not shape:
        return None
    if operator == "Slice":
        starts, ends = graph.argument(node, 1, "starts"), graph.argument(node, 2, "ends")
        axes, steps = sliced_axes(graph, node), graph.argument(node, 4, "steps", [1] * len(shape))
        if starts is None or ends is None or axes is None or steps is None:
            return None
        return {
            axis % len(shape): range(shape[axis])[start:end:step]
            for axis, start, end, step in zip(axes, starts, ends, steps, strict=False)
        }
    axis = attributes_of(node).get("axis", 0) % len(shape)
    whole, parts = range(shape[axis]), len(node.output)
    if operator == "Split":
        equal = [-(-len(whole) // parts)] * parts
        if sizes := graph.argument(node, 1, "split", equal):
            part = list(node.output).index(output)
            return {axis: whole[sum(sizes[:part]) : sum(sizes[: part + 1])]}
    if operator == "Gather" and (indices := graph.value(node.input[1])) is not None:
        listed = (indices.ravel() % len(whole)).tolist()
        if listed and indices.ndim <= 1 and not graph.is_free(indices):
            step = 1 if listed[0] <= listed[-1] else -1
            run = range(listed[0], listed[0] + step * len(listed), step)
            return {axis: run} if list(run) == listed else None
    return None


def sliced_axes(graph: Graph, node: Any) -> list[int] | None:
    starts = graph.argument(node, 1, "starts")
    axes: list[int] | None = graph.argument(node, 3, "axes", starts and list(range(len(starts))))
    return axes


def reversed_axes(graph: Graph, node: Any) -> list[int | None]:
    """Those along which the node puts elements in the opposite order. None stands for any."""
    operator = operator_of(node)
    if operator == "ReverseSequence":
        return [attributes_of(node).get("time_axis", 0)]
    if operator == "Slice":
        steps = graph.argument(node, 4, "steps") or []
        axes: list[Any] = sliced_axes(graph, node) or [None] * len(steps)
        return [axis for axis, step in zip(axes, steps, strict=False) if step < 0]
    gathers = operator in ("Gather", "GatherElements", "GatherND")
    if gathers and node.input[0] not in graph.fixed and -1 in _slopes(graph, node.input[1]):
        return [None if operator == "GatherND" else attributes_of(node).get("axis", 0)]
    return []


def _slopes(graph: Graph, indices: str) -> set[int]:
    """1 if something that counts up goes into them, and -1 for down, as in `length - arange(T)`."""
    if (value := graph.value(indices)) is not None:
        signs = [np.sign(np.diff(value * 1, axis=axis)) for axis in range(value.ndim)]
        return {int(sign.flat[0]) for sign in signs if sign.size and np.ptp(sign) == 0}
    if (node := graph.producer(indices, "Range", "Sub", "Neg", *_KEEP_SLOPE, *MOVES)) is None:
        return set()
    if node.op_type == "Range":
        return {-1 if graph.argument(node, 2, "delta") in (-1, [-1]) else 1}
    operands = carried_inputs(node) if node.op_type in MOVES else node.input
    slopes = [_slopes(graph, name) for name in operands]
    if node.op_type in ("Sub", "Neg") or (node.op_type == "Slice" and reversed_axes(graph, node)):
        slopes[-1] = {-slope for slope in slopes[-1]}
    return set().union(*slopes)
