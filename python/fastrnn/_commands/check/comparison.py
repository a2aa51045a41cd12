"""Compares results element by element, since a norm would hide one wrong step."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..._devices.arrays import NumPyArray

Results = Mapping[str, NumPyArray]

# As shares of an array's largest element. A wide type's errors come from its long sums, and TF32
# would exceed them many times. A half type has float32 sums, and only a few roundings of its own.
_TOLERANCES = {
    "float64": 64 * 2.0**-52,
    "float32": 64 * 2.0**-23,
    "float16": 2 * 2.0**-10,
    "bfloat16": 2 * 2.0**-7,
    "int8": 4 * 2.0**-7,  # Of products, whose terms are rounded in steps of their largest over 127.
}


class MismatchError(AssertionError):
    """A result is wrong."""


def compare(
    got: Results, want: Results, type_name: str | None = None, least_scale: float = 0
) -> float:
    """Returns the largest error as a share of its tolerance, and raises beyond 1 or at a NaN.

    The tolerance is that of `type_name`, or else of each array's own type. It applies to the
    array's largest element, or to `least_scale` if that is more.
    """
    if got.keys() != want.keys():
        raise MismatchError(f"the results are {list(got)}; expected {list(want)}")
    worst = 0.0
    for name, array in got.items():
        scale = float(np.abs(want[name]).max(initial=least_scale))
        bound = _TOLERANCES[type_name or array.dtype.name] * scale
        if error := _largest_error(name, array, want[name], bound):
            worst = max(worst, error / bound)
    return worst


def assert_identical(got: Results, want: Results) -> None:
    types = [{name: array.dtype.name for name, array in side.items()} for side in (got, want)]
    if types[0] != types[1]:
        raise MismatchError(f"the results are {types[0]}; expected {types[1]}")
    for name, array in got.items():
        _largest_error(name, array, want[name], 0)


def _largest_error(name: str, got: NumPyArray, want: NumPyArray, bound: float) -> float:
    if got.shape != want.shape:
        raise MismatchError(f"{name} has shape {got.shape}; expected {want.shape}")
    with np.errstate(invalid="ignore"):
        errors = np.abs(got.astype(np.float64) - want)
    wrong = ~(np.isfinite(errors) & (errors <= bound))
    if wrong.any():
        first = np.argwhere(wrong)[0].tolist()
        raise MismatchError(
            f"{name} has {wrong.sum()} of {wrong.size} elements wrong; at {first} it is "
            f"{got[tuple(first)]:.9g}, expected {want[tuple(first)]:.9g} within {bound:.2g}"
        )
    return float(errors.max(initial=0))
