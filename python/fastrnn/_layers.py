"""Layers: plain data that holds the caller's arrays."""

from __future__ import annotations

import operator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias, TypeVar, get_args

import numpy as np
import numpy.typing as npt

Array: TypeAlias = Any
"""A NumPy, PyTorch or CuPy array."""

Activation: TypeAlias = Literal["tanh", "relu", "sigmoid", "identity"]
ACTIVATIONS: tuple[Activation, ...] = get_args(Activation)


def check_activation(activation: object) -> None:
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation is {activation!r}; expected one of {ACTIVATIONS}")


def positive_integer(value: Any, name: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} is {value!r}; expected an integer")
    if operator.index(value) < 1:
        raise ValueError(f"{name} is {value}; expected at least 1")
    return operator.index(value)


@dataclass(eq=False, slots=True)
class Elman:
    """h = activation(w_ih @ x + b_ih + w_hh @ h + b_hh), with weights laid out as in PyTorch.

    `w_ih` is [H, I], `w_hh` is [H, H] and the optional biases are [H]. The arrays are not copied,
    so an update in place shows in the next call.
    """

    w_ih: Array
    w_hh: Array
    b_ih: Array | None = None
    b_hh: Array | None = None
    _: KW_ONLY
    activation: Activation = "tanh"
    reverse: bool = False

    def __post_init__(self) -> None:
        check_activation(self.activation)

    @classmethod
    def random(
        cls,
        input_size: int,
        hidden_size: int,
        *,
        dtype: npt.DTypeLike = np.float32,
        seed: int | np.random.Generator | None = None,
        bias: bool = True,
        **options: Any,
    ) -> Elman:
        """A layer drawn as PyTorch draws it: uniformly within ±1/√hidden_size."""
        inputs = positive_integer(input_size, "input_size")
        units = positive_integer(hidden_size, "hidden_size")
        if dtype is None or np.dtype(dtype).kind != "f":
            raise TypeError(f"dtype is {dtype!r}; expected a floating-point type")
        shapes = [(units, inputs), (units, units), *([(units,), (units,)] if bias else [])]
        generator, bound = np.random.default_rng(seed), units**-0.5
        arrays = [generator.uniform(-bound, bound, shape).astype(dtype) for shape in shapes]
        return cls(*arrays, **options)


@dataclass(eq=False, slots=True)
class Bidirectional:
    """Runs `backward` in reverse, whatever its flag, and joins both outputs on the last axis."""

    forward: Elman
    backward: Elman

    def __post_init__(self) -> None:
        self.check()

    def check(self) -> None:
        """Raises unless both directions are layers and the first runs forward."""
        for name, layer in (("forward", self.forward), ("backward", self.backward)):
            if not isinstance(layer, Elman):
                raise TypeError(f"Bidirectional's {name} is {describe(layer)}; expected an Elman")
        if self.forward.reverse:
            raise ValueError("Bidirectional's forward layer has reverse=True; expected False")


Layer: TypeAlias = Elman | Bidirectional
Layers: TypeAlias = Layer | list[Any] | tuple[Any, ...]
SameLayers = TypeVar("SameLayers", bound=Layers)


def describe(value: object) -> str:
    """What a value is, for an error message."""
    kind = type(value).__name__
    if hasattr(value, "shape"):
        return f"an array of shape {list(value.shape)}"
    if isinstance(value, list | tuple):
        return f"a {kind} of {len(value)}"
    return "None" if value is None else f"of type {kind}"
