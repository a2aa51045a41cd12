"""Flattens a stack of layers into one record for each direction of each level."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ._layers import (
    CELLS,
    KIND,
    PLACE,
    WEIGHTS,
    Array,
    Bidirectional,
    Cell,
    Immutable,
    Layers,
    Record,
    Weights,
    cell_of,
    describe,
)

ALONE, FIRST_HALF, SECOND_HALF = range(3)
"""A layer's place in its level. The second half of a `Bidirectional` always runs in reverse."""

_HAVE_C = {kind for kind, shape in CELLS.items() if shape.states == 2}
_DIRECTIONS = "one for each direction"


class Stack:
    """The layers of one call. It knows how they nest, and so how their states do.

    Flattened, a state is one h for each record, and after an LSTM's h its c.
    """

    __slots__ = ("container", "paired", "records")

    def __init__(self, layers: Layers) -> None:
        self.container: type[list[Any] | tuple[Any, ...]] | None = None
        if isinstance(layers, list):
            self.container = list
        elif isinstance(layers, tuple):
            self.container = tuple
        elif isinstance(layers, Immutable):
            return Stack.__init__(self, layers.layers)
        self.paired = False
        records: list[Record] = []
        self.records = records
        levels: Any = layers if self.container else (layers,)
        for level in levels:
            if isinstance(level, Cell):
                records.append(level.record(ALONE))
            elif isinstance(level, Bidirectional):
                level.check()
                records += level.forward.record(FIRST_HALF), level.backward.record(SECOND_HALF)
                self.paired = True
            else:
                name = (
                    f"layers[{sum(r[PLACE] != SECOND_HALF for r in records)}]"
                    if self.container
                    else "layers"
                )
                raise TypeError(
                    f"{name} is {describe(level)}; expected an Elman, GRU, LSTM or Bidirectional"
                )
        if not records:
            raise ValueError("layers is empty; expected at least one layer")

    def top(self) -> list[Record]:
        return self.records[-2:] if self.records[-1][PLACE] == SECOND_HALF else self.records[-1:]

    def nest(self, flat: list[Any], pair: Callable[[Any, Any], Any] | None = None) -> Any:
        """Arranges one item for each record as the layers are arranged."""
        if self.paired:
            items, flat = flat, []
            for (_, _, place, _), item in zip(self.records, items, strict=True):
                if place == SECOND_HALF:
                    item = pair(flat.pop(), item) if pair else (flat.pop(), item)
                flat.append(item)
        if self.container is list:
            return flat
        return tuple(flat) if self.container else flat[0]

    def nest_state(self, flat: list[Any]) -> Any:
        if len(flat) > len(self.records):
            parts, flat = iter(flat), []
            for record in self.records:
                flat.append((next(parts), next(parts)) if record[KIND] in _HAVE_C else next(parts))
        return self.nest(flat)

    def shares_arrays(self) -> bool:
        ids = [id(a) for record in self.records for a in record[WEIGHTS] if a is not None]
        return len({*ids}) < len(ids)

    def look_up(self, by_id: dict[int, Array]) -> list[Weights]:
        """For each record, what is listed under the ids of its arrays."""
        return [tuple(by_id.get(id(array)) for array in record[WEIGHTS]) for record in self.records]

    def rebuild(self, weights: list[Weights]) -> Any:
        """The given layers with other arrays."""
        layers = []
        for index, (kind, reverse, _, _) in enumerate(self.records):
            layers.append(cell_of(weights[index], kind, reverse))
        return self.nest(layers, Bidirectional)

    def distinct_arrays(self) -> dict[int, Array]:
        return {id(a): a for record in self.records for a in record[WEIGHTS] if a is not None}

    def map(self, f: Callable[[Array], Array]) -> Any:
        by_id = {key: f(array) for key, array in self.distinct_arrays().items()}
        return self.rebuild(self.look_up(by_id))

    def flatten_state(self, state: Any, name: str) -> list[tuple[Any, str]]:
        """The inverse of `nest_state`, with each item's name. None stands for all below it."""
        places = [record[PLACE] for record in self.records if record[PLACE] != SECOND_HALF]
        items = [(state, name)]
        if self.container:
            if self.records[0][KIND] in _HAVE_C:
                _refuse_stacked_pair(state, name, self.paired)
            items = _split(state, name, len(places), "one for each layer", ALONE not in places)
        if self.paired:
            items = [
                item
                for place, level in zip(places, items, strict=True)
                for item in ([level] if place == ALONE else _split(*level, 2, _DIRECTIONS, False))
            ]
        return [
            part
            for record, item in zip(self.records, items, strict=True)
            for part in (_split(*item, 2, "h and c", None) if record[KIND] in _HAVE_C else [item])
        ]

    def name(self, index: int) -> str:
        """How the caller would refer to a record's layer."""
        places = [record[PLACE] for record in self.records[: index + 1]]
        level = f"[{index - places.count(SECOND_HALF)}]" if self.container else ""
        return (
            f"layers{level}"
            + {ALONE: "", FIRST_HALF: ".forward", SECOND_HALF: ".backward"}[places[-1]]
        )


def parameters(layers: Layers) -> list[Array]:
    """The layers' arrays in a fixed order. An array that layers share is listed once."""
    return list(Stack(layers).distinct_arrays().values())


def map_arrays[SameLayers: Layers](f: Callable[[Array], Array], layers: SameLayers) -> SameLayers:
    """The same layers with `f` applied to each array. Shared arrays stay shared."""
    mapped: SameLayers = Stack(layers).map(f)
    return mapped


def _refuse_stacked_pair(state: Any, name: str, bidirectional: bool) -> None:
    if isinstance(state, (list, tuple)) and [getattr(part, "ndim", 0) for part in state] == [3, 3]:
        conversion = f"list(zip(*{name}))"
        if bidirectional:
            conversion = f"s = {conversion} and then list(zip(s[0::2], s[1::2]))"
        raise ValueError(
            f"{name} is two arrays of shape {list(state[0].shape)} and {list(state[1].shape)}; "
            f"expected (h, c) for each layer. PyTorch's stacked state converts with {conversion}"
        )


def _split(
    state: Any, name: str, count: int, parts: str, pairs: bool | None
) -> list[tuple[Any, str]]:
    """`pairs` is whether PyTorch would stack two arrays for each part, or None if not even one."""
    if state is None:
        return [(None, name)] * count
    if isinstance(state, (list, tuple)) and len(state) == count:
        return [(item, f"{name}[{index}]") for index, item in enumerate(state)]
    message = f"{name} is {describe(state)}; expected a list or tuple of {count}, {parts}"
    if pairs is not None and getattr(state, "ndim", 0) >= 2 and len(state) == (1 + pairs) * count:
        conversion = f"list(zip({name}[0::2], {name}[1::2]))" if pairs else f"list({name})"
        message += f". PyTorch's stacked state converts with {conversion}"
    raise ValueError(message)
