"""The layout of a batch: checks what is shaped by time and sequences, and brings it to one form."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from ._arrays import DType, NumPyArray, readable, to_numpy
from ._stack import Stack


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

    def time_major(self, array: NumPyArray) -> NumPyArray:
        if self.batch_first:
            return array.swapaxes(0, 1)
        return array if self.batched else array[:, None]

    def read_sequences(self, value: Any, width: int, dtype: DType, name: str) -> NumPyArray:
        array = to_numpy(value, name)
        if array.shape != (*self.axes, width):
            raise self._misshapen(array, (width,), name)
        return self.time_major(readable(array, dtype))

    def read_flags(self, value: Any, name: str) -> NumPyArray:
        """A mask, as bytes of shape [B, T]."""
        array = to_numpy(value, name)
        if array.shape != self.axes:
            raise self._misshapen(array, (), name)
        flags = array.astype(bool, copy=False)
        if flags is not array and (wrong := array != flags).any():
            raise ValueError(f"{name} holds {array[wrong][0]}; expected only true, false, 0 and 1")
        return np.ascontiguousarray(self.time_major(flags).T).view(np.uint8)

    def read_lengths(self, value: Any) -> NumPyArray:
        lengths = to_numpy(value, "lengths")
        if lengths.dtype.kind == "b":
            raise TypeError("lengths has type bool; expected whole numbers (is it meant as mask=?)")
        if not self.batched and lengths.ndim == 0:
            lengths = lengths[None]
        if lengths.shape != (self.sequences,):
            raise ValueError(
                f"lengths has shape {list(lengths.shape)}; expected [{self.sequences}], one for "
                f"each sequence{self._swap_hint(lengths.shape == (self.steps,))}"
            )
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

    def read_states(self, state: Any, stack: Stack, name: str) -> list[NumPyArray | None]:
        """One [B, H] array, or None for zeros, for each of the stack's records."""
        return [
            None if item is None else self.read_state(item, len(record[0]), stack.dtype, item_name)
            for record, (item, item_name) in zip(
                stack.records, stack.flatten(state, name), strict=True
            )
        ]

    def read_state(self, value: Any, units: int, dtype: DType, name: str) -> NumPyArray:
        state = to_numpy(value, name)
        expected = (self.sequences, units) if self.batched else (units,)
        if state.shape == expected:
            return readable(state if self.batched else state[None], dtype)
        if not self.batched and state.ndim == 2:
            hint = ". A 2-D x is one sequence [T, I]; for one step of a batch pass x[None]"
        elif state.shape == (1, *expected):
            hint = f". PyTorch's [1, B, H] state converts with {name}[0]"
        else:
            hint = self._swap_hint(state.shape == (self.steps, units))
        raise ValueError(f"{name} has shape {list(state.shape)}; expected {list(expected)}{hint}")

    def _misshapen(self, array: NumPyArray, features: tuple[int, ...], name: str) -> ValueError:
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
