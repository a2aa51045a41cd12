"""Flattens a stack of layers into one record for each direction of each level."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from ._arrays import Arrays
from ._layers import Activation, Array, Bidirectional, Elman, Layers, SameLayers, describe

ALONE, FIRST_HALF, SECOND_HALF = range(3)
"""A layer's place in its level. The second half of a `Bidirectional` always runs in reverse."""

Record: TypeAlias = tuple[Array, Array, Array | None, Array | None, Activation, bool, int]
"""w_ih, w_hh, b_ih, b_hh, activation, reverse and place. Tuples keep a small call fast."""


class Stack:
    """The layers of one call. It knows how they nest, and so how their states do."""

    __slots__ = ("arrays", "container", "given", "gpu", "paired", "records")

    arrays: Arrays  # Set by `_weights`, which also converts `records` if need be.

    def __init__(self, layers: Layers) -> None:
        self.container: type[list[Any] | tuple[Any, ...]] | None = None
        if isinstance(layers, list):
            self.container = list
        elif isinstance(layers, tuple):
            self.container = tuple
        self.paired = False
        self.gpu: Any = None  # The backend, if the layers are on a GPU.
        records: list[Record] = []
        self.records = self.given = records
        levels: Any = layers if self.container else (layers,)
        for level in levels:
            if isinstance(level, Elman):
                records.append(_record(level, ALONE))
            elif isinstance(level, Bidirectional):
                level.check()
                records += _record(level.forward, FIRST_HALF), _record(level.backward, SECOND_HALF)
                self.paired = True
            else:
                name = (
                    f"layers[{sum(r[-1] != SECOND_HALF for r in records)}]"
                    if self.container
                    else "layers"
                )
                raise TypeError(
                    f"{name} is {describe(level)}; expected an Elman or a Bidirectional"
                )
        if not records:
            raise ValueError("layers is empty; expected at least one layer")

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
        if self.container is list:
            return flat
        return tuple(flat) if self.container else flat[0]

    def has_four_distinct_arrays_each(self) -> bool:
        ids = {id(None)}
        for w_ih, w_hh, b_ih, b_hh, _, _, _ in self.given:
            ids |= {id(w_ih), id(w_hh), id(b_ih), id(b_hh)}
        return len(ids) > 4 * len(self.given)

    def look_up(self, by_id: dict[int, Array]) -> list[tuple[Any, ...]]:
        """For each record, what is listed under the ids of its four arrays."""
        return [tuple(by_id.get(id(array)) for array in record[:4]) for record in self.given]

    def rebuild(self, arrays: list[tuple[Any, ...]]) -> Any:
        """The given layers with other arrays."""
        layers = []
        for index, (_, _, _, _, activation, reverse, _) in enumerate(self.given):
            w_ih, w_hh, b_ih, b_hh = arrays[index]
            layers.append(Elman(w_ih, w_hh, b_ih, b_hh, activation=activation, reverse=reverse))
        return self.nest(layers, Bidirectional)

    def flatten(self, state: Any, name: str) -> list[tuple[Any, str]]:
        """The inverse of `nest`, with each item's name. None stands for all that is below it."""
        places = [record[-1] for record in self.records if record[-1] != SECOND_HALF]
        levels = [(state, name)]
        if self.container:
            levels = _split(state, name, len(places), "layer", ALONE not in places)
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
        return (
            f"layers{level}"
            + {ALONE: "", FIRST_HALF: ".forward", SECOND_HALF: ".backward"}[places[-1]]
        )


def parameters(layers: Layers) -> list[Array]:
    """The layers' arrays in a fixed order. An array that layers share is listed once."""
    arrays = (array for record in Stack(layers).records for array in record[:4])
    return list({id(array): array for array in arrays if array is not None}.values())


def map_arrays(f: Callable[[Array], Array], layers: SameLayers) -> SameLayers:
    """The same layers with `f` applied to each array. Shared arrays stay shared."""
    stack, by_id = Stack(layers), {id(array): f(array) for array in parameters(layers)}
    mapped: SameLayers = stack.rebuild(stack.look_up(by_id))
    return mapped


def _record(layer: Elman, place: int) -> Record:
    return layer.w_ih, layer.w_hh, layer.b_ih, layer.b_hh, layer.activation, layer.reverse, place


def _split(state: Any, name: str, count: int, each: str, pairs: bool) -> list[tuple[Any, str]]:
    if state is None:
        return [(None, name)] * count
    if isinstance(state, (list, tuple)) and len(state) == count:
        return [(item, f"{name}[{index}]") for index, item in enumerate(state)]
    message = (
        f"{name} is {describe(state)}; expected a list or tuple of {count}, one for each {each}"
    )
    if getattr(state, "ndim", 0) >= 2 and len(state) == (1 + pairs) * count:
        conversion = f"list(zip({name}[0::2], {name}[1::2]))" if pairs else f"list({name})"
        message += f". PyTorch's stacked state converts with {conversion}"
    raise ValueError(message)
