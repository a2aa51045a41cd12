"""How many steps go into a piece."""

from __future__ import annotations

from math import prod

from .. import _native
from .._call import Arguments
from .._devices.arrays import HOST, Arrays
from .._devices.host_arrays import HostArrays
from .._layers import WEIGHTS, Array, Record, state_widths

# Each piece hands on the states, prepares the weights, and runs Python and a GPU's launches.
# Those take steps, rows and gates to pay for.
LEAST_STEPS, LEAST_ROWS = 8, 512
LEAST_GATES_ON_HOST, LEAST_GATES_ON_GPU = 1 << 18, 1 << 22

# The most temporary values that inference may need without being cut. A piece has a quarter as
# many, which stay in the CPU's caches.
MOST_VALUES_ON_HOST, MOST_VALUES_ON_GPU = 1 << 21, 3 << 26

_VALUES_FOR_FLAGS = 4  # What a step's mask, reset and place in the CPU's schedule come to.
_FEW_BYTES = 8192  # Of an x that surely needs little memory.


def may_need_pieces(
    kernels: _native.Backend, records: list[Record], x: Array, *flags: Array
) -> bool:
    """A quick look at inference that has not been checked. It spares most calls a closer one."""
    if (size := getattr(x, "nbytes", 0)) < _FEW_BYTES:
        return False
    arrays = kernels.arrays
    if not isinstance(arrays, HostArrays):
        return bool(prod(x.shape[:-1]) * max(x.shape[-1], *_sums(records)) > MOST_VALUES_ON_GPU)
    if size < 2 * MOST_VALUES_ON_HOST:
        return False
    is_direct = type(x) is arrays.array_class and arrays.reads_in_place(x)
    return not is_direct or any(given is not None for given in flags)


def _sums(records: list[Record]) -> list[int]:
    return [max(getattr(record[WEIGHTS][1], "shape", ())[:1], default=1) for record in records]


def least_steps(arrays: Arrays, records: list[Record], sequences: int) -> int:
    """A shorter piece would cost much time and save no memory worth having."""
    gates = LEAST_GATES_ON_HOST if arrays.device == HOST else LEAST_GATES_ON_GPU
    rows = max(LEAST_ROWS, gates // sum(_sums(records)))
    return max(LEAST_STEPS, -(-rows // max(sequences, 1)))


def inference_steps(arrays: Arrays, arguments: Arguments, makes_y: bool) -> int:
    """The steps in a piece, or T if the whole call needs little memory besides x and y."""
    x, records, _, _, mask, reset, _, _ = arguments
    steps, sequences, inputs = x.shape
    if isinstance(arrays, HostArrays):
        most, values = MOST_VALUES_ON_HOST, 0 if arrays.reads_in_place(x) else inputs
        values += 0 if mask is None and reset is None else _VALUES_FOR_FLAGS
        values += state_widths(records[-1:])[0] if makes_y and arrays.rounds else 0
    else:  # The input's sums, for all steps at once.
        most, values = MOST_VALUES_ON_GPU, max(inputs, *_sums(records))
    if values * steps * sequences <= most:
        return int(steps)
    return max(most // (4 * values * int(sequences)), least_steps(arrays, records, sequences))
