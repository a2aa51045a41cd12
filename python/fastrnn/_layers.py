"""Layers: plain data that holds the caller's arrays."""

from __future__ import annotations

import operator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Final, Literal, NamedTuple, Self, get_args

import numpy as np
import numpy.typing as npt

from . import _native

type Array = Any
"""A NumPy, PyTorch or CuPy array."""

type Activation = Literal["tanh", "relu", "sigmoid", "identity"]
ACTIVATIONS: tuple[Activation, ...] = get_args(Activation.__value__)

type Kind = Literal[Activation, "gru", "gru_reset_before", "lstm"]
"""Which equations a layer follows. An Elman cell goes by its activation."""


class CellShape(NamedTuple):
    """From the kernels' own description of a cell, in csrc/cells/."""

    gates: int
    states: int  # h, and any c.
    weights: list[str]  # The names of a layer's arrays.


CELLS = {kind: CellShape(*fields) for kind, fields in _native.CELLS.items()}

type Weights = tuple[Any, ...]
"""A layer's arrays in the order of `CellShape.weights`. Optional ones are None, or left off."""

type Record = tuple[Kind, bool, int, Weights]
"""A layer's kind, reverse flag, place and arrays. Plain tuples keep a small call fast."""
KIND: Final = 0
REVERSE: Final = 1
PLACE: Final = 2
WEIGHTS: Final = 3


def check_activation(activation: object) -> None:
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation is {activation!r}; expected one of {ACTIVATIONS}")


def integer(value: Any, name: str) -> int:
    if (
        isinstance(value, bool)
        or not hasattr(value, "__index__")
        or getattr(value, "shape", ()) != ()
    ):
        raise TypeError(f"{name} is {value!r}; expected an integer")
    return operator.index(value)


def positive_integer(value: Any, name: str) -> int:
    if (number := integer(value, name)) < 1:
        raise ValueError(f"{name} is {value}; expected at least 1")
    return number


class Cell:
    """What the three kinds of cell share. Their arrays are laid out as in PyTorch, and are not
    copied, so an update in place shows in the next call.
    """

    __slots__ = ()

    gates: ClassVar[int]
    reverse: bool

    def record(self, place: int) -> Record:
        raise NotImplementedError

    @classmethod
    def random(
        cls,
        input_size: int,
        hidden_size: int,
        *,
        dtype: npt.DTypeLike = np.float32,
        seed: int | np.random.Generator | None = None,
        bias: bool = True,
        proj_size: int = 0,
        **options: Any,
    ) -> Self:
        """A layer drawn as PyTorch draws it: uniformly within ±1/√hidden_size.

        `proj_size` gives an LSTM a projection to that many outputs.
        """
        inputs = positive_integer(input_size, "input_size")
        units = positive_integer(hidden_size, "hidden_size")
        if dtype is None or np.dtype(dtype).kind != "f":
            raise TypeError(f"dtype is {dtype!r}; expected a floating-point type")
        if proj_size and not issubclass(cls, LSTM):
            raise ValueError(f"proj_size is {proj_size}; only an LSTM has a projection")
        outputs = positive_integer(proj_size, "proj_size") if proj_size else units
        rows = cls.gates * units
        shapes: dict[str, tuple[int, ...]] = {"w_ih": (rows, inputs), "w_hh": (rows, outputs)}
        if bias:
            shapes |= {"b_ih": (rows,), "b_hh": (rows,)}
        if proj_size:
            shapes["w_hr"] = (outputs, units)
        generator, bound = np.random.default_rng(seed), units**-0.5
        arrays = {
            name: generator.uniform(-bound, bound, shape).astype(dtype)
            for name, shape in shapes.items()
        }
        return cls(**arrays, **options)


@dataclass(eq=False, slots=True)
class Elman(Cell):
    """h = activation(w_ih @ x + b_ih + w_hh @ h + b_hh).

    `w_ih` is [H, I], `w_hh` is [H, H] and the optional biases are [H].
    """

    gates: ClassVar[int] = CELLS["tanh"].gates

    w_ih: Array
    w_hh: Array
    b_ih: Array | None = None
    b_hh: Array | None = None
    _: KW_ONLY
    activation: Activation = "tanh"
    reverse: bool = False

    def __post_init__(self) -> None:
        check_activation(self.activation)

    def record(self, place: int) -> Record:
        if self.activation not in ACTIVATIONS:  # It has been changed since.
            check_activation(self.activation)
        return self.activation, self.reverse, place, (self.w_ih, self.w_hh, self.b_ih, self.b_hh)


@dataclass(eq=False, slots=True)
class GRU(Cell):
    """A gated recurrent unit, with gates in the order reset, update, candidate.

    `w_ih` is [3H, I], `w_hh` is [3H, H] and the optional biases are [3H]. The reset gate scales
    the candidate's recurrent product, as in PyTorch, or with `reset_after=False` its operand.
    """

    gates: ClassVar[int] = CELLS["gru"].gates

    w_ih: Array
    w_hh: Array
    b_ih: Array | None = None
    b_hh: Array | None = None
    _: KW_ONLY
    reset_after: bool = True
    reverse: bool = False

    def record(self, place: int) -> Record:
        kind: Kind = "gru" if self.reset_after else "gru_reset_before"
        return kind, self.reverse, place, (self.w_ih, self.w_hh, self.b_ih, self.b_hh)


@dataclass(eq=False, slots=True)
class LSTM(Cell):
    """Long short-term memory, with gates in the order input, forget, candidate, output.

    `w_ih` is [4H, I], `w_hh` is [4H, H] and the optional biases are [4H]. Its state is (h, c).
    With a projection `w_hr` of [P, H], h has P features and `w_hh` is [4H, P].
    """

    gates: ClassVar[int] = CELLS["lstm"].gates

    w_ih: Array
    w_hh: Array
    b_ih: Array | None = None
    b_hh: Array | None = None
    w_hr: Array | None = None
    _: KW_ONLY
    reverse: bool = False

    def record(self, place: int) -> Record:
        return "lstm", self.reverse, place, (self.w_ih, self.w_hh, self.b_ih, self.b_hh, self.w_hr)


def cell_of(arrays: Weights, kind: Kind, reverse: bool) -> Cell:
    """The inverse of `Cell.record`."""
    if kind == "lstm":
        return LSTM(*arrays, reverse=reverse)
    if kind == "gru" or kind == "gru_reset_before":
        return GRU(*arrays, reset_after=kind == "gru", reverse=reverse)
    return Elman(*arrays, activation=kind, reverse=reverse)


def state_widths(records: list[Record]) -> list[int]:
    """The features of each array of a flattened state: each layer's h, and after it any c."""
    widths = []
    for kind, _, _, (_, w_hh, *_) in records:
        gates, states, _ = CELLS[kind]
        widths += [w_hh.shape[1], w_hh.shape[0] // gates][:states]
    return widths


@dataclass(eq=False, slots=True)
class Bidirectional:
    """Runs `backward` in reverse, whatever its flag, and joins both outputs on the last axis."""

    forward: Cell
    backward: Cell

    def __post_init__(self) -> None:
        self.check()

    def check(self) -> None:
        """Raises unless both directions are layers and the first runs forward."""
        for name, layer in (("forward", self.forward), ("backward", self.backward)):
            if not isinstance(layer, Cell):
                raise TypeError(
                    f"Bidirectional's {name} is {describe(layer)}; expected an Elman, GRU or LSTM"
                )
        if self.forward.reverse:
            raise ValueError("Bidirectional's forward layer has reverse=True; expected False")


class Immutable:
    """Stands for layers, but keeps its weights to itself; see `prepare`."""

    @property
    def layers(self) -> Layers:
        raise NotImplementedError


type Layer = Cell | Bidirectional
type Layers = Layer | Immutable | list[Any] | tuple[Any, ...]


def describe(value: object) -> str:
    """What a value is, for an error message."""
    kind = type(value).__name__
    if hasattr(value, "shape"):
        return f"an array of shape {list(value.shape)}"
    if isinstance(value, list | tuple):
        return f"a {kind} of {len(value)}"
    return "None" if value is None else f"of type {kind}"
