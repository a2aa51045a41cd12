"""What a call needs from an array library. The layers' arrays decide which one serves it."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy.typing as npt

from .._layers import Array

type NumPyArray = npt.NDArray[Any]

FLOAT_TYPES = ("float32", "float64", "float16", "bfloat16")
HOST = "the CPU"
DLPACK_CPU, DLPACK_CUDA, _DLPACK_PINNED = 1, 2, 3
_ARRAY_CLASSES = [
    ("NumPy", "numpy", "ndarray"),
    ("PyTorch", "torch", "Tensor"),
    ("CuPy", "cupy", "ndarray"),
]


class Arrays(ABC):
    """One library, device and type. Weights, x and dy are values; states may be wider.

    Python code computes on working arrays: the library's own on a GPU, and NumPy's on the CPU.
    The extension reads the attributes, and calls `convert` on whatever it cannot read as it is.
    """

    array_class: type
    dlpack_device: tuple[int, int]
    capsule: Callable[[Array], Any] | None = None  # To DLPack, if the extension needs help.

    def __init__(self, library: str, device: str, type_name: str, value_type: str) -> None:
        self.library, self.device, self.type_name = library, device, type_name
        self.value_type = value_type  # Of working arrays.
        self.state_type = "float64" if type_name == "float64" else "float32"
        self.rounds = type_name != value_type  # Whether `export_values` narrows them.

    def convert(self, value: Any, role: str, name: str, index: int = -1) -> Array:
        """A working array for the kernels, or an error whose `fault` says which array it is."""
        try:
            if role == "weight":
                self._check_kind(value, name)
                return self.as_weight(self.read_weight(value, name))
            if role == "integers":
                return self.read_integers(value, name)
            if role == "flags":
                return self.as_flags(self.read_flags(value, name))
            return (self.as_state if role == "state" else self.as_values)(self.read(value, name))
        except (TypeError, ValueError) as error:
            vars(error)["fault"] = name, index
            raise

    def _check_kind(self, value: Any, name: str) -> None:
        own = kind_of(type(value), getattr(value, "dtype", None), name)
        if own != (self.library, self.type_name):
            raise TypeError(
                f"{name} is {' '.join(own)}; "
                f"expected {self.library} {self.type_name}, as the first w_ih is"
            )

    def read_weight(self, value: Any, name: str) -> Array:
        return self.read(value, name)

    def as_weight(self, array: Array) -> Array:
        return self.as_values(array)

    @abstractmethod
    def read(self, value: Any, name: str) -> Array:
        """An array of real numbers or booleans, on this device."""

    @abstractmethod
    def read_integers(self, value: Any, name: str) -> Array:
        """Contiguous int64. They stay on the host if they are there, so they can be checked."""

    @abstractmethod
    def read_flags(self, value: Any, name: str) -> Array:
        """An array of truth values, in any type."""

    @abstractmethod
    def as_values(self, array: Array) -> Array:
        """Of the type and layout that the kernels read."""

    @abstractmethod
    def as_state(self, array: Array) -> Array: ...

    @abstractmethod
    def as_flags(self, array: Array) -> Array: ...

    @abstractmethod
    def fresh_seed(self) -> Any:
        """A `Dropout.seed` that differs at each call, and at each replay of a CUDA graph."""

    @abstractmethod
    def empty(self, shape: Sequence[int], type_name: str) -> Array: ...

    @abstractmethod
    def zero_where(self, flags: Array, array: Array) -> Array:
        """A copy with zeros where the flags, broadcast, are true. A NaN there goes too."""

    def scope(self) -> AbstractContextManager[Any]:
        """Where the library's own operators may be used on these arrays."""
        return nullcontext()

    def export_state(self, array: Array) -> Array:
        """In the layers' library."""
        return array

    def export_values(self, array: Array) -> Array:
        """In the layers' library and type."""
        return array


@cache
def _library_of_class(kind: type) -> str | None:
    for library, module, name in _ARRAY_CLASSES:
        if module in sys.modules and issubclass(kind, getattr(sys.modules[module], name)):
            return library
    return None


def library_of(value: Any) -> str | None:
    kind: type = type(value)
    return _library_of_class(kind)


@cache
def name_of_type(dtype: Any) -> str:
    return str(getattr(dtype, "name", dtype)).removeprefix("torch.")


def type_of(array: Array) -> str:
    return name_of_type(array.dtype)


def kind_of(kind: type, dtype: Any, name: str) -> tuple[str, str]:
    """The library and type of a weight."""
    library = _library_of_class(kind)
    if library is None:
        raise TypeError(
            f"{name} is of type {kind.__name__}; expected a NumPy, PyTorch or CuPy array"
        )
    if (type_name := name_of_type(dtype)) not in FLOAT_TYPES:
        raise TypeError(f"{name} has type {type_name}; expected one of {', '.join(FLOAT_TYPES)}")
    return library, type_name


def refuse_boolean(array: Array, name: str) -> None:
    if type_of(array) == "bool":
        hint = " (is it meant as mask=?)" if name == "lengths" else ""
        raise TypeError(f"{name} has type bool; expected whole numbers{hint}")


def device_of(value: Any) -> str:
    if getattr(value, "is_cpu", None) is True:  # As PyTorch has it, and quicker than the rest.
        return HOST
    library = library_of(value)
    if library == "PyTorch":
        return str(value.device)
    if library == "CuPy":
        return f"cuda:{value.device.id}"
    if library == "NumPy" or not hasattr(value, "__dlpack_device__"):
        return HOST
    return (
        HOST if value.__dlpack_device__()[0] in (DLPACK_CPU, _DLPACK_PINNED) else "an accelerator"
    )


def outside_inference_mode() -> AbstractContextManager[Any]:
    """A tensor made in PyTorch's inference mode could not be updated outside it."""
    torch = sys.modules.get("torch")
    inside = torch is not None and torch.is_inference_mode_enabled()
    return sys.modules["torch"].inference_mode(False) if inside else nullcontext()


def layout_of(tensor: Array) -> str:
    return "nested" if tensor.is_nested else str(tensor.layout).removeprefix("torch.")


def check_usable(value: Any, name: str, device: str) -> None:
    if (
        getattr(value, "requires_grad", False)
        and library_of(value) == "PyTorch"
        and sys.modules["torch"].is_grad_enabled()
    ):
        raise ValueError(
            f"{name} is a tensor that autograd is tracking, and this call would cut it from the "
            f"graph; use the modules of fastrnn.torch, or pass {name}.detach()"
        )
    if library_of(value) == "PyTorch" and (layout := layout_of(value)) != "strided":
        raise TypeError(f"{name} is a {layout} tensor; expected a dense one")
    if device_of(value) != device:
        raise ValueError(
            f"{name} is on {device_of(value)}; expected {device}, where the layers are"
        )
