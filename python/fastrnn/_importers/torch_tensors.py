"""Makes layers of tensors that go by PyTorch's names, such as `weight_hh_l1_reverse`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .._devices.arrays import NumPyArray
from .._devices.host_arrays import to_numpy
from .._layers import CELLS, Bidirectional, Cell, Kind, Layer, cell_of

type Read = dict[int, tuple[Any, NumPyArray]]  # By id, so that tied weights stay tied.

ARRAYS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
_NONLINEARITIES: dict[str | None, Kind] = {"tanh": "tanh", "relu": "relu"}
_GATED_KINDS: dict[float, Kind] = {3: "gru", 4: "lstm"}


def suffixes_of(levels: int, bidirectional: bool) -> list[list[str]]:
    """For each level, that of each direction. A single-step cell has no levels and no suffix."""
    directions = ["", "_reverse"][: 1 + bidirectional]
    return [[f"_l{level}{end}" for end in directions] for level in range(levels)] or [[""]]


def read_layers(
    tensors: Mapping[str, Any], suffixes: list[list[str]], kind: Kind, where: str, read: Read
) -> list[Layer]:
    def cell(suffix: str) -> Cell:
        names = [name + suffix for name in ARRAYS]
        arrays = [_read_tensor(tensors.get(name), f"{where}.{name}", read) for name in names]
        return cell_of(tuple(arrays[: len(CELLS[kind].weights)]), kind, reverse=False)

    levels = [list(map(cell, level)) for level in suffixes]
    return [Bidirectional(*cells) if len(cells) == 2 else cells[0] for cells in levels]


def part_of(state: Mapping[Any, Any], prefix: str | None, where: str) -> dict[str, Any]:
    """The entries of one recurrent module in a model's state_dict, without their prefix."""
    matches = (re.fullmatch(r"(?:(.*)\.)?weight_[ih]h(?:_l0)?", str(key)) for key in state)
    found = list(dict.fromkeys(match[1] or "" for match in matches if match))
    if not found:
        raise ValueError(
            f"{where} has no weight_ih or weight_ih_l0, and its first keys are {list(state)[:5]}; "
            "expected the state_dict of a model with an RNN, GRU or LSTM, or one of their cells"
        )
    picked = [name for name in found if prefix is None or name == prefix.removesuffix(".")]
    if len(picked) != 1:
        raise ValueError(f"prefix is {prefix!r}; expected one of {found}")
    start = picked[0] and f"{picked[0]}."
    keys = [key for key in state if str(key).startswith(start)]
    return {str(key).removeprefix(start): state[key] for key in keys}


def read_state(
    state: Mapping[str, Any], nonlinearity: str | None, where: str, read: Read
) -> list[Layer]:
    """One module's. Its names give the layers and directions, and its shapes the kind of cell."""
    levels = {match[1] for name in state if (match := re.search(r"_l(\d+)", name))}
    suffixes = suffixes_of(len(levels), any(name.endswith("_reverse") for name in state))
    first = suffixes[0][0]
    biased, projected = (any(name.startswith(s) for name in state) for s in ("bias_", "weight_hr"))
    arrays = ARRAYS[: 4 if biased else 2] + (ARRAYS[4:] if projected else ())
    expected = [name + suffix for level in suffixes for suffix in level for name in arrays]
    if extra := [name for name in state if name not in expected]:
        raise ValueError(
            f"{where} has {', '.join(extra)}; expected only {', '.join(expected)}. Weights under "
            "weight_norm, pruning or a parametrization need their module: load them, and pass it"
        )
    if missing := [name for name in expected if state.get(name) is None]:
        raise ValueError(f"{where} has no {', '.join(missing)}; expected {', '.join(expected)}")
    name = f"weight_hh{first}"
    shape = list(getattr(_read_tensor(state[name], f"{where}.{name}", read), "shape", []))
    gates = 4 if projected else shape[0] / shape[1] if len(shape) == 2 and shape[1] else 0
    if gates != 1 and gates not in _GATED_KINDS:
        raise ValueError(f"{where}.{name} has shape {shape}; expected [H, H], [3H, H] or [4H, H]")
    if (kind := _GATED_KINDS.get(gates) or _NONLINEARITIES.get(nonlinearity)) is None:
        raise ValueError(
            f"nonlinearity is {nonlinearity!r}; expected 'tanh' or 'relu', since {where} holds an "
            "RNN's weights and does not record it"
        )
    return read_layers(state, suffixes, kind, where, read)


def _read_tensor(tensor: Any, name: str, read: Read) -> NumPyArray | None:
    if tensor is None:
        return None
    if getattr(tensor, "is_meta", False):
        raise ValueError(f"{name} is on the meta device; expected a tensor with values")
    if id(tensor) not in read:  # The tensor is kept, so that no other gets its id.
        on_host = tensor.detach().cpu() if hasattr(tensor, "detach") else tensor
        read[id(tensor)] = tensor, to_numpy(on_host, name)
    return read[id(tensor)][1]
