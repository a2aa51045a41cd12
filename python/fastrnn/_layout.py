"""The layout of a batch: checks what is shaped by time and sequences, and brings it to one form."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from ._arrays import Arrays, type_of
from ._layers import Array
from ._stack import Stack, state_widths


class Layout:
    """Converts between the caller's axes and [T, B, ...]."""

    __slots__ = ("axes", "batch_first", "batched", "sequences", "steps")

    def __init__(self, shape: tuple[int, ...], inputs: int, batch_first: bool) -> None:
        if len(shape) not in (2, 3) or shape[-1] != inputs:
            axes = "B, T" if batch_first else "T, B"
            message = f"x has shape {list(shape)}; expected [{axes}, {inputs}] or [T, {inputs}]"
            if inputs == 1 and len(shape) in (1, 2):
                message += "; x[..., None] adds the axis of features"
            raise ValueError(message)
        self.axes = shape[:-1]
        self.batched = len(shape) == 3
        self.batch_first = False
        if not self.batched:
            self.steps, self.sequences = shape[0], 1
        elif batch_first:
            self.sequences, self.steps, _ = shape
            self.batch_first = True
        else:
            self.steps, self.sequences, _ = shape

    def time_major(self, array: Array) -> Array:
        if self.batch_first:
            return array.swapaxes(0, 1)
        return array if self.batched else array[:, None]

    def read_sequences(self, value: Any, width: int, arrays: Arrays, name: str) -> Array:
        array = arrays.read(value, name)
        if array.shape != (*self.axes, width):
            raise self._misshapen(array, (width,), name)
        return self.time_major(arrays.as_values(array))

    def read_flags(self, value: Any, arrays: Arrays, name: str, convert: bool = True) -> Array:
        """A mask of shape [B, T]: as bytes or, without `convert`, as a view."""
        flags = arrays.read_flags(value, name)
        if flags.shape != self.axes:
            raise self._misshapen(flags, (), name)
        flags = self.time_major(flags).T
        return arrays.as_flags(flags) if convert else flags

    def read_lengths(self, value: Any, arrays: Arrays) -> Array:
        lengths = arrays.read_lengths(value)
        on_host = type(lengths) is np.ndarray
        if lengths.dtype.kind == "b" if on_host else type_of(lengths) == "bool":
            raise TypeError("lengths has type bool; expected whole numbers (is it meant as mask=?)")
        if not self.batched and lengths.ndim == 0:
            lengths = lengths[None]
        if lengths.shape != (self.sequences,):
            raise ValueError(
                f"lengths has shape {list(lengths.shape)}; expected [{self.sequences}], one for "
                f"each sequence{self._swap_hint(lengths.shape == (self.steps,))}"
            )
        if not on_host:
            return lengths  # Checking them would make the host wait.
        given = lengths.tolist()  # For a small batch, Python's numbers are faster than NumPy's.
        whole = lengths.dtype.kind != "f" or all(map(float.is_integer, map(float, given)))
        if given and not (whole and min(given) >= 0 and max(given) <= self.steps):
            index = next(
                i for i, n in enumerate(given) if not (0 <= n <= self.steps and n == int(n))
            )
            raise ValueError(
                f"lengths[{index}] is {given[index]}; "
                f"expected a whole number from 0 to T = {self.steps}"
            )
        return lengths.astype(np.int64)

    def read_states(self, state: Any, stack: Stack, name: str) -> list[Array | None]:
        """A flattened state of [B, H] arrays, with None for zeros."""
        return [
            None if item is None else self.read_state(item, width, stack.arrays, item_name)
            for width, (item, item_name) in zip(
                state_widths(stack.records), stack.flatten_state(state, name), strict=True
            )
        ]

    def read_state(self, value: Any, units: int, arrays: Arrays, name: str) -> Array:
        state = arrays.read(value, name)
        expected = (self.sequences, units) if self.batched else (units,)
        if state.shape == expected:
            return arrays.as_state(state if self.batched else state[None])
        hint = self._swap_hint(state.shape == (self.steps, units))
        if state.shape == (1, *expected):
            hint = f". PyTorch's stacked state converts with {name}[0]"
        if not self.batched and state.ndim == 2:
            hint += ". A 2-D x is one sequence [T, I]; for one step of a batch pass x[None]"
        raise ValueError(f"{name} has shape {list(state.shape)}; expected {list(expected)}{hint}")

    def _misshapen(self, array: Array, features: tuple[int, ...], name: str) -> ValueError:
        hint = self._swap_hint(array.shape == self.axes[::-1] + features)
        return ValueError(
            f"{name} has shape {list(array.shape)}; expected {list(self.axes + features)}{hint}"
        )

    def _swap_hint(self, fits: bool) -> str:
        if not (fits and self.batched):
            return ""
        return (
            f". With batch_first={self.batch_first}, x has T = {self.steps} "
            f"and B = {self.sequences}; swapping those axes would fit"
        )


# Layouts never change, and making one is a tenth of a small call.
layout_of = lru_cache(maxsize=64)(Layout)
