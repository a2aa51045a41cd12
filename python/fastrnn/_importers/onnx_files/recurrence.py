"""One recurrent layer of a model, however the file spells it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..._layers import Layer
from .graph import Graph


@dataclass(eq=False)
class Recurrence:
    """Values go by their names in the graph, and an absent one by "".

    A layout has a word for each axis, in the letters T, B, H and D (directions): "T B DH".
    """

    name: str
    operator: str
    x: str
    x_layout: str  # As it would be if x were another recurrence's output.
    y: str
    y_layout: str
    directions: int
    units: int
    lengths: str
    states: list[tuple[str, str]]  # The role of each initial state, and its value.
    results: list[str]  # Every value that it makes.
    read: Callable[[], Layer]  # Put off, so that a chain that was not picked raises nothing.

    def counted_steps(self, graph: Graph) -> str:
        """The value that its lengths come from, or "" if every step counts."""
        steps = (graph.shape(self.x) or [0, 0])[self.x_layout.split().index("T")]
        return graph.counted_steps(self.lengths, steps)

    def __str__(self) -> str:
        return f"the {self.operator} node {self.name!r}"
