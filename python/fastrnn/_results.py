"""What `forward` and `backward` return."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ._layers import Array


@dataclass(eq=False, slots=True)
class Output:
    """The result of `forward`."""

    y: Array
    """The top layer's h at every step, 0 where a step does not count; None with sequences=False."""
    last: Array
    """The top layer's final h, with both directions joined."""
    state: Any
    """Every layer's final state, arranged as the layers are."""
    _context: Any = field(default=None, repr=False)

    def __reduce__(self) -> tuple[type[Output], tuple[Any, ...]]:
        """A copy or a pickle has the arrays, but not what `backward` needs."""
        return Output, (self.y, self.last, self.state)


@dataclass(eq=False, slots=True)
class Gradients:
    """The result of `backward`."""

    x: Array
    """None with input_grad=False."""
    state: Any
    """Of the initial state, whether or not one was given."""
    layers: Any
    """Layers of the same classes, whose arrays are the gradients."""
