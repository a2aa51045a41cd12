"""Dropout's arguments, and its masks for code that is not a kernel."""

from __future__ import annotations

from numbers import Real
from typing import Any, NamedTuple

from ._devices.arrays import Arrays
from ._layers import PLACE, Array, integer
from ._stack import SECOND_HALF, Stack


class Dropout(NamedTuple):
    """A call that is a piece of a larger one says where it starts, and gets that one's masks."""

    between_levels: float  # On the input of every level but the larger call's first.
    recurrent: float
    seed: Any  # A signed 64-bit number or, on a GPU, an int64 array of shape [1].
    first_step: int = 0
    first_level: int = 0

    def input_mask(self, level: int, steps: Array, sequences: Array, features: Array) -> Array:
        """True where a level's input is kept. The indices are int64 arrays that broadcast."""
        stream = 3 * (self.first_level + level)
        steps = steps + self.first_step
        return _keeps(self.between_levels, self.seed, stream, steps, sequences, features)

    def recurrent_mask(self, level: int, reverse: bool, sequences: Array, features: Array) -> Array:
        stream = 3 * (self.first_level + level) + 1 + reverse
        return _keeps(self.recurrent, self.seed, stream, 0, sequences, features)


def scale_of(probability: float) -> float:
    """What the values that are kept are multiplied by."""
    return 1 / (1 - probability) if probability < 1 else 0.0


def read_probability(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, (float, Real)):
        raise TypeError(f"{name} is {value!r}; expected a probability")
    if not 0 <= float(value) < 1:
        raise ValueError(f"{name} is {value}; expected at least 0 and below 1")
    return float(value)


def read_dropout(
    stack: Stack, arrays: Arrays, dropout: Any, recurrent_dropout: Any, seed: Any
) -> Dropout | None:
    dropout = read_probability(dropout, "dropout")
    recurrent_dropout = read_probability(recurrent_dropout, "recurrent_dropout")
    if dropout and sum(record[PLACE] != SECOND_HALF for record in stack.records) == 1:
        raise ValueError(
            f"dropout is {dropout}, but it acts between layers and there is only one; "
            "expected 0 (recurrent_dropout acts within a layer)"
        )
    if seed is not None and not 0 <= (seed := integer(seed, "seed")) < 2**64:
        raise ValueError(f"seed is {seed}; expected a whole number from 0 to 2**64 - 1")
    if not (dropout or recurrent_dropout):
        return None
    seed = arrays.fresh_seed() if seed is None else _signed(seed)
    return Dropout(dropout, recurrent_dropout, seed)


# The generator of csrc/core/dropout.h, in the signed arithmetic that NumPy and PyTorch both have.


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _absorb(key: Array, counter: Any) -> Array:
    key = (key ^ counter) + _signed(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        key = (key ^ (key >> shift) & (2 ** (64 - shift) - 1)) * _signed(factor)
    return key


def _keeps(
    probability: float, seed: Any, stream: int, steps: Any, sequences: Array, features: Array
) -> Array:
    key = _absorb(0 * sequences + seed, 0)
    for counter in (stream, sequences, steps):
        key = _absorb(key, counter)
    word = 2**32 - 1
    bits = (features + key) & word
    bits = ((bits ^ bits >> 16) * 0x7FEB352D ^ key >> 32) & word
    bits = (bits ^ bits >> 15) * 0x846CA68B & word
    return bits >> 8 >= int(probability * 2**24)
