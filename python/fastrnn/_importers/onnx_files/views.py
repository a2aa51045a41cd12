"""Follows each recurrence's output through the operators that only rearrange it.

Sizes alone prove nothing: reshaping [T, 2, B, H] to [T, B, 2·H] fits, and mixes the sequences.
So each axis is tracked as the factors that it is made of. The order of the steps is left to
`reversals`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from .files import attributes_of, operator_of
from .graph import Graph
from .recurrence import Recurrence
from .selections import selected


@dataclass
class View:
    source: Recurrence
    sizes: dict[str, int]  # Of T, B, D and H.
    axes: list[str]  # The factors of each, slowest first. Those of size 1 are left out.
    direction: int | None = None  # If it holds only one of the source's two.

    @property
    def shape(self) -> list[int]:
        return [self.size_of(axis) for axis in self.axes]

    def size_of(self, factors: str) -> int:
        return math.prod(self.sizes[factor] for factor in factors)

    def laid_out(self, layout: str) -> View:
        axes = ["".join(f for f in word if self.sizes[f] != 1) for word in layout.split()]
        return replace(self, axes=axes)

    def reshaped(self, shape: list[int]) -> View | None:
        """None if a factor would be cut in two."""
        rest, axes = "".join(self.axes), []
        for size in shape:
            counts = [n for n in range(len(rest) + 1) if self.size_of(rest[:n]) == size]
            if not counts:
                return None
            axes.append(rest[: counts[0]])
            rest = rest[counts[0] :]
        return None if rest else replace(self, axes=axes)


def trace_views(graph: Graph, recurrences: list[Recurrence]) -> dict[str, View]:
    """Every value that is provably a recurrence's output, or one direction's, rearranged.

    Tells `graph` their shapes.
    """
    by_output = {recurrence.y: recurrence for recurrence in recurrences if recurrence.y}
    views: dict[str, View] = {}
    for node in graph.nodes:
        for name in filter(None, node.output):
            view = None
            if name in by_output:
                view = _output_of(graph, by_output[name])
            elif node.input and node.input[0] in views:
                operator, given = operator_of(node), views[node.input[0]]
                if operator == "Concat":
                    view = _joined(node, [views.get(item) for item in node.input])
                elif operator in ("Slice", "Split", "Gather"):
                    view = _part(graph, node, name, given)
                elif name == node.output[0]:
                    view = _rearranged(graph, node, given)
            if view:
                views[name], graph.shapes[name] = view, view.shape
    return views


def _output_of(graph: Graph, source: Recurrence) -> View:
    shape = graph.shape(source.x) or []
    if len(shape) != 3:
        shape = graph.shapes[source.x] = [graph.free_size((source.x, axis)) for axis in range(3)]
    sizes = dict(zip(source.x_layout.split()[:2], shape, strict=False))
    sizes |= {"D": source.directions, "H": source.units}
    return View(source, sizes, []).laid_out(source.y_layout)


def _part(graph: Graph, node: Any, output: str, view: View) -> View | None:
    """None unless the node takes everything, or everything of one direction."""
    if (ranges := selected(graph, node, output)) is None:
        return None
    for axis, taken in ranges.items():
        factors, whole = view.axes[axis], range(view.shape[axis])
        halves = whole[: len(whole) // 2], whole[len(whole) // 2 :]
        if factors.startswith("D") and taken in halves:
            axes = [item.removeprefix("D") for item in view.axes]
            view = View(view.source, view.sizes | {"D": 1}, axes, halves.index(taken))
        elif taken != whole and (factors, taken) != ("T", whole[::-1]):
            return None
    if node.op_type == "Gather" and graph.shape(node.input[1]) == []:  # A scalar drops the axis.
        return view.reshaped([size for axis, size in enumerate(view.shape) if axis not in ranges])
    return view


def _joined(node: Any, parts: list[View | None]) -> View | None:
    """None unless the node puts the two directions back together, in their order."""
    first = parts[0]
    if not first or first.direction != 0 or parts[1:] != [replace(first, direction=1)]:
        return None
    axes, axis = list(first.axes), attributes_of(node)["axis"]
    axes[axis] = f"D{axes[axis]}"
    return View(first.source, first.sizes | {"D": 2}, axes)


def _rearranged(graph: Graph, node: Any, view: View) -> View | None:
    operator, shape = operator_of(node), view.shape
    if operator == "Identity":
        return view
    if operator == "ReverseSequence":
        return view if view.axes[attributes_of(node).get("time_axis", 0)] in ("T", "") else None
    if operator == "Dropout":
        return view if graph.argument(node, 2, "training_mode", False) is False else None
    if operator == "Transpose":
        order = attributes_of(node).get("perm", range(len(shape))[::-1])
        return replace(view, axes=[view.axes[axis] for axis in order])
    if operator == "Flatten":
        cut = attributes_of(node).get("axis", 1)
        return view.reshaped([math.prod(shape[:cut]), math.prod(shape[cut:])])
    if operator == "Reshape" and (target := graph.argument(node, 1, "shape")):
        if not attributes_of(node).get("allowzero"):
            target = [size or shape[axis] for axis, size in enumerate(target)]
        rest = math.prod(shape) // (math.prod(size for size in target if size != -1) or 1)
        return view.reshaped([rest if size == -1 else size for size in target])
    if operator == "Squeeze":
        ones = [axis for axis, size in enumerate(shape) if size == 1]
        if (axes := graph.argument(node, 1, "axes", ones)) is not None:
            gone = {axis % len(shape) for axis in axes}
            return view.reshaped([size for axis, size in enumerate(shape) if axis not in gone])
    if operator == "Unsqueeze" and (axes := graph.argument(node, 1, "axes")):
        for axis in sorted(axis % (len(shape) + len(axes)) for axis in axes):
            shape.insert(axis, 1)
        return view.reshaped(shape)
    return None
