"""Follows each recurrence's output through the operators that only rearrange it.

Sizes alone prove nothing: reshaping [T, 2, B, H] to [T, B, 2·H] fits, and mixes the sequences.
So each axis is tracked as the factors that it is made of.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from .graph import Graph, attributes_of, operator_of
from .recurrence import Recurrence


@dataclass
class View:
    source: Recurrence
    sizes: dict[str, int]  # Of T, B, D and H.
    axes: list[str]  # The factors of each, slowest first. Those of size 1 are left out.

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
    """Every value that is provably one recurrence's whole output. Tells `graph` their shapes."""
    by_output = {recurrence.y: recurrence for recurrence in recurrences if recurrence.y}
    views: dict[str, View] = {}
    for node in graph.nodes:
        view, name = None, node.output[0] if node.output else ""
        if name in by_output:
            view = _output_of(graph, by_output[name])
        elif node.input and node.input[0] in views:
            view = _rearranged(graph, node, views[node.input[0]])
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


def _rearranged(graph: Graph, node: Any, view: View) -> View | None:
    operator, shape = operator_of(node), view.shape
    if operator == "Identity":
        return view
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
