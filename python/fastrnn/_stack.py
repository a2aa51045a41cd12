"""Flattens a stack of layers into one record for each direction of each level."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from ._arrays import DType
from ._layers import Array, Elman, Layers, describe, levels_of

ALONE, FIRST_HALF, SECOND_HALF = range(3)
"""A layer's place in its level. The second half of a `Bidirectional` always runs in reverse."""

Record: TypeAlias = tuple[Array, Array, Array | None, Array | None, str, bool, int]
"""w_ih, w_hh, b_ih, b_hh, activation, reverse and place. Tuples keep a small call fast."""


class Stack:
    """The layers of one call. It knows how they nest, and so how their states do."""

    __slots__ = ("container", "dtype", "given", "paired", "records", "tensors")

    dtype: DType  # Set by `_weights`, which also converts `records` if need be.

    def __init__(self, layers: Layers) -> None:
        levels = levels_of(layers)
        self.container = None if levels is not layers else list if isinstance(layers, list) else tuple
        self.paired = self.tensors = False
        self.records: list[Record] = []
        self.given = self.records
        for level in levels:
            if isinstance(level, Elman):
                self.records.append(_record(level, ALONE))
            else:
                level.check()
                self.records += _record(level.forward, FIRST_HALF), _record(level.backward, SECOND_HALF)
                self.paired = True

    def top(self) -> list[Record]:
        return self.records[-2:] if self.records[-1][-1] == SECOND_HALF else self.records[-1:]

    def nest(self, flat: list[Any], pair: Callable[[Any, Any], Any] | None = None) -> Any:
        """Arranges one item for each record as the layers are arranged."""
        if self.paired:
            items, flat = flat, []
            for (*_, place), item in zip(self.records, items, strict=True):
                if place == SECOND_HALF:
                    item = pair(flat.pop(), item) if pair else (flat.pop(), item)
                flat.append(item)
        return self.container(flat) if self.container else flat[0]

    def flatten(self, state: Any, name: str) -> list[tuple[Any, str]]:
        """The inverse of `nest`, with each item's name. None stands for all that is below it."""
        places = [record[-1] for record in self.records if record[-1] != SECOND_HALF]
        levels = [(state, name)]
        if self.container:
            levels = _split(state, name, len(places), "layer", self.paired)
        if not self.paired:
            return levels
        return [
            item
            for place, level in zip(places, levels, strict=True)
            for item in ([level] if place == ALONE else _split(*level, 2, "direction", False))
        ]

    def name(self, index: int) -> str:
        """How the caller would refer to a record's layer."""
        places = [record[-1] for record in self.given[: index + 1]]
        level = f"[{index - places.count(SECOND_HALF)}]" if self.container else ""
        return f"layers{level}" + {ALONE: "", FIRST_HALF: ".forward", SECOND_HALF: ".backward"}[places[-1]]


def _record(layer: Elman, place: int) -> Record:
    return layer.w_ih, layer.w_hh, layer.b_ih, layer.b_hh, layer.activation, layer.reverse, place


def _split(state: Any, name: str, count: int, each: str, pairs: bool) -> list[tuple[Any, str]]:
    if state is None:
        return [(None, name)] * count
    if isinstance(state, (list, tuple)) and len(state) == count:
        return [(item, f"{name}[{index}]") for index, item in enumerate(state)]
    message = f"{name} is {describe(state)}; expected a list or tuple of {count}, one for each {each}"
    if getattr(state, "ndim", 0) == 3:
        conversion = f"list(zip({name}[0::2], {name}[1::2]))" if pairs else f"list({name})"
        message += f". PyTorch's stacked state converts with {conversion}"
    raise ValueError(message)
