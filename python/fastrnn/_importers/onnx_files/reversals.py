"""Finds out whether a recurrence gets the steps of the model's input in reverse.

Its time axis is followed back along every path, through the layers below it too. Axes count from
the last, so that they keep their numbers under broadcasting.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ..common import refusal
from .files import attributes_of, label_of, operator_of
from .graph import MOVES, Graph, carried_inputs
from .recurrence import Recurrence
from .selections import reversed_axes, selected, sliced_axes

_ELEMENTWISE = {"Identity", "Cast", "CastLike", "Dropout", "If", "Expand", "Where", "Equal", "Not"}
_ELEMENTWISE |= {"Add", "Sub", "Mul", "Div", "Pow", "Neg", "Abs", "Sqrt", "Exp", "Log", "Erf"}
_ELEMENTWISE |= {"Max", "Min", "Sum", "Clip", "Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Gelu"}
_ELEMENTWISE |= {"Tanh", "Sigmoid", "Softplus"}
_ALONG_AN_AXIS = {"Concat": 0, "Split": 0, "Gather": 0, "LayerNormalization": -1}  # Its default.
_RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}


@dataclass(frozen=True)
class _Reversal:
    extent: str  # "" for all steps, or the value that says which.
    commutes: bool  # Whether all between it and the recurrence treats every step alike.
    label: str = field(compare=False)


@dataclass(frozen=True)
class _Path:
    value: str
    axis: int | None  # Of time, if that is still known.
    stepwise: bool = True
    reversals: tuple[_Reversal, ...] = ()  # Those that no other has undone.


def has_reversed_input(graph: Graph, recurrence: Recurrence, others: list[Recurrence]) -> bool:
    """Raises if the steps are reversed in a way that `reverse=True` does not stand for."""
    outcomes = _reversals_before(graph, recurrence, others)
    found = [reversal for outcome in outcomes for reversal in outcome]
    if not found:
        return False
    if recurrence.directions == 2:
        problem = "two directions"
    elif len(found) > 1 or len(outcomes) > 1 or not found[0].commutes:
        problem = "operators in between that may not treat every step alike"
    elif found[0].extent != recurrence.counted_steps(graph):
        problem = "other steps than the reversal may cover"
    else:
        return True
    raise refusal(
        str(recurrence),
        f"an input reversed by {found[0].label}, and {problem}",
        "steps in their order. To compute that input yourself, import the part of the model that "
        f"onnx.utils.extract_model cuts off at {recurrence.x!r}",
    )


def _reversals_before(
    graph: Graph, recurrence: Recurrence, others: list[Recurrence]
) -> list[tuple[_Reversal, ...]]:
    """What the paths from the model's inputs meet, without repeats."""
    makers = {value: item for item in others for value in (*item.results, item.y)}
    pending = [_Path(recurrence.x, _time_axis(recurrence.x_layout))]
    seen, outcomes = set(), []
    while pending:
        if (path := pending.pop()) in seen:
            continue
        seen.add(path)
        earlier = []
        if (below := makers.get(path.value)) is None:
            earlier = list(_step_back(graph, path))
        elif path.value == below.y and path.axis in (None, _time_axis(below.y_layout)):
            earlier = [replace(path, value=below.x, axis=_time_axis(below.x_layout))]
        pending += earlier
        if not earlier and (path.reversals or path.value in graph.inputs):
            outcomes.append(path.reversals)
    return list(dict.fromkeys(outcomes))


def _time_axis(layout: str) -> int:
    return layout.split().index("T") - len(layout.split())


def _step_back(graph: Graph, path: _Path) -> Iterator[_Path]:
    if (node := graph.producers.get(path.value)) is None:
        return
    shape = graph.shape(node.input[0]) if node.input else None
    for axis in reversed_axes(graph, node):
        known = shape and axis is not None and path.axis is not None
        if not known or _is_among(path.axis, [axis], shape):
            reversal = _Reversal(
                _extent(graph, node, axis), path.stepwise and bool(known), label_of(node)
            )
            undoes = path.reversals and path.reversals[-1].extent == reversal.extent
            reversals = path.reversals[:-1] if undoes else (*path.reversals, reversal)
            yield replace(path, value=node.input[0], reversals=reversals)
            return
    for value, axis, stepwise in _sources(graph, node, path.value, path.axis):
        if value and value not in graph.fixed:
            yield _Path(value, axis, path.stepwise and stepwise, path.reversals)


def _extent(graph: Graph, node: Any, axis: int | None) -> str:
    shape, ranges = graph.shape(node.input[0]), selected(graph, node, node.output[0])
    if shape and axis is not None:
        if node.op_type == "ReverseSequence":
            return graph.counted_steps(node.input[1], shape[axis])
        if ranges and ranges[axis % len(shape)] == range(shape[axis])[::-1]:
            return ""
    return str(node.output[0] if node.op_type == "Slice" else node.input[1])


def _is_among(time: int | None, axes: list[Any], shape: list[int] | None) -> bool:
    """True also if that cannot be told."""
    return not shape or time is None or any((axis - time) % len(shape) == 0 for axis in axes)


def _sources(
    graph: Graph, node: Any, output: str, axis: int | None
) -> Iterator[tuple[str, int | None, bool]]:
    """Each input that the steps come from, its time axis, and whether all are treated alike."""
    operator, options, after = operator_of(node), attributes_of(node), graph.shape(output)
    inputs = carried_inputs(node) if operator in MOVES else list(filter(None, node.input))
    before = graph.shape(inputs[0]) if inputs else None
    if operator == "Gather" and inputs[0] in graph.fixed:  # An embedding.
        known = axis is not None and axis < -1 and len(before or []) == 2
        yield node.input[1], axis + 1 if axis and known else None, known
    elif axis is None or operator in ("Einsum", "Gemm", "GatherND", "Loop", "Scan"):
        yield from ((name, None, False) for name in inputs)
    elif operator == "Transpose":
        order = options.get("perm") or range(len(after or []))[::-1]
        yield inputs[0], order[axis] - len(order) if len(order) >= -axis else None, True
    elif operator == "Reshape" and before and after and _copies_size(graph, node, axis):
        yield inputs[0], axis + len(after) - len(before), True
    elif operator in _RESHAPES:
        places = [
            i for i in range(-len(before or []), 0) if _place(before, i) == _place(after, axis)
        ]
        yield inputs[0], places[0] if len(places) == 1 else None, True
    elif operator == "MatMul" and axis >= -2:
        rank_is_kept = all(len(graph.shape(name) or [0, 0]) > 1 for name in inputs)
        stepwise = rank_is_kept and inputs[axis + 1] in graph.fixed
        yield inputs[axis + 2], axis if rank_is_kept else None, stepwise
    elif operator in _ELEMENTWISE or operator == "MatMul":
        timed = [name for name in inputs if not _is_broadcast(graph.shape(name), after, axis)]
        yield from ((name, axis, graph.fixed.isdisjoint(timed)) for name in timed)
    else:
        touched = sliced_axes(graph, node) if operator == "Slice" else None
        if operator in _ALONG_AN_AXIS:
            touched = [options.get("axis", _ALONG_AN_AXIS[operator])]
        stepwise = touched is not None and not _is_among(axis, touched, after)
        stepwise &= operator != "Concat" or graph.fixed.isdisjoint(inputs)
        stepwise &= operator != "LayerNormalization" or _is_among(-1, touched or [], after)
        for name in inputs:
            same_rank = after and len(graph.shape(name) or []) == len(after)
            yield name, axis if same_rank else None, stepwise


def _copies_size(graph: Graph, reshape: Any, axis: int) -> bool:
    """Whether its target is 0, which means unchanged, up to and including this axis."""
    target = graph.argument(reshape, 1, "shape") or []
    return len(target) >= -axis and not any(target[: len(target) + axis + 1])


def _place(shape: list[int] | None, axis: int) -> tuple[int, int] | None:
    """An axis's size and stride, which a reshape that keeps the axis leaves as they are."""
    if not shape or len(shape) < -axis:
        return None
    return shape[axis], math.prod(shape[axis:][1:])


def _is_broadcast(shape: list[int] | None, result: list[int] | None, axis: int) -> bool:
    if shape is None:
        return False
    return len(shape) < -axis or (shape[axis] == 1 and (result or [])[axis:][:1] != [1])
