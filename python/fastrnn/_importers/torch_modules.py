"""PyTorch's recurrent modules. Their layout is ours, so the work is in finding the true weights."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from .._devices.arrays import NumPyArray
from .._devices.host_arrays import to_numpy
from .._layers import CELLS, Bidirectional, Cell, Kind, Layer, cell_of, describe
from .common import finish, refusal, refuse_overrides

_CLASSES = ("RNN", "GRU", "LSTM", "RNNCell", "GRUCell", "LSTMCell")
_LIBRARIES = ("fastrnn.torch", "torch.nn")  # Where one class derives from the other, ours is first.
_ARRAYS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
_STEP = ("__call__", "forward", "permute_hidden", "_update_flat_weights")

_Read: TypeAlias = dict[Any, NumPyArray]  # By tensor, so that tied weights stay tied.


def from_torch(module: Any) -> list[Layer]:
    """The layers of a PyTorch module, as it computes in eval mode.

    Args:
        module: An `RNN`, `GRU` or `LSTM` of `torch.nn` or `fastrnn.torch`; an `RNNCell`, `GRUCell`
            or `LSTMCell`; or a list or `ModuleList` of these, in which each feeds the next.

    Returns:
        Layers that hold NumPy copies, in the module's type. bfloat16 becomes float32.
    """
    torch = sys.modules.get("torch")
    if isinstance(module, (list, tuple, torch.nn.ModuleList) if torch else (list, tuple)):
        modules = {f"module[{index}]": item for index, item in enumerate(module)}
    else:
        modules = {"module": module}
    read: _Read = {}
    layers = [layer for where, item in modules.items() for layer in _read_module(item, where, read)]
    if len({item.batch_first for item in modules.values() if hasattr(item, "batch_first")}) > 1:
        raise refusal("module", "items that differ in batch_first", "the same value in all")
    return finish(layers)


def _read_module(module: Any, where: str, read: _Read) -> list[Layer]:
    base = _base_of(module, where)
    refuse_overrides(module, base, _STEP, where)
    for hook in module._forward_hooks.values():
        raise refusal(where, f"the forward hook {hook!r}", "none")
    with sys.modules["torch"].no_grad(), _in_eval_mode(module):
        computed = dict(
            _run_weight_hook(h, module, where) for h in module._forward_pre_hooks.values()
        )
        kind = _kind_of(module, base)

        def cell(suffix: str) -> Cell:
            names = [name + suffix for name in _ARRAYS]
            tensors = {name: computed.get(name, getattr(module, name, None)) for name in names}
            arrays = [
                _read_tensor(tensor, f"{where}.{name}", read) for name, tensor in tensors.items()
            ]
            return cell_of(tuple(arrays[: len(CELLS[kind].weights)]), kind, reverse=False)

        if base.__name__.endswith("Cell"):
            return [cell("")]
        suffixes = [f"_l{level}" for level in range(module.num_layers)]
        if module.bidirectional:
            return [Bidirectional(cell(suffix), cell(f"{suffix}_reverse")) for suffix in suffixes]
        return [cell(suffix) for suffix in suffixes]


def _base_of(module: Any, where: str) -> type:
    for library in _LIBRARIES:
        for name in _CLASSES:
            base = getattr(sys.modules.get(library), name, None)
            if isinstance(base, type) and isinstance(module, base):
                return base
    message = f"{where} is {describe(module)}; expected one of PyTorch's {', '.join(_CLASSES)}"
    inside = module.named_modules() if hasattr(module, "named_modules") else []
    if names := [name for name, part in inside if name and type(part).__name__ in _CLASSES]:
        message += f". It contains {', '.join(names)}"
    raise TypeError(message)


def _kind_of(module: Any, base: type) -> Kind:
    if base.__name__.startswith("GRU"):
        return "gru"
    if base.__name__.startswith("LSTM"):
        return "lstm"
    # torch.nn.RNN goes by its mode, and never looks at `nonlinearity` again.
    activation: Kind = getattr(module, "mode", module.nonlinearity).removeprefix("RNN_").lower()
    return activation


@contextmanager
def _in_eval_mode(module: Any) -> Iterator[None]:
    """In training, a parametrization may drop weights or, as spectral_norm does, change them."""
    modes = {part: part.training for part in module.modules()}
    try:
        module.eval()
        yield
    finally:
        for part, training in modes.items():
            part.training = training


def _run_weight_hook(hook: Any, module: Any, where: str) -> tuple[str, Any]:
    """These hooks set a weight before each call, so until then its attribute may be stale."""
    from torch.nn.utils.prune import BasePruningMethod
    from torch.nn.utils.spectral_norm import SpectralNorm
    from torch.nn.utils.weight_norm import WeightNorm

    if isinstance(hook, WeightNorm):
        return hook.name, hook.compute_weight(module)
    if isinstance(hook, SpectralNorm):
        return hook.name, hook.compute_weight(module, do_power_iteration=False)
    if isinstance(hook, BasePruningMethod):
        return hook._tensor_name, hook.apply_mask(module)
    raise refusal(
        where,
        f"the forward pre-hook {hook!r}",
        "only those of weight_norm, spectral_norm and prune",
    )


def _read_tensor(tensor: Any, name: str, read: _Read) -> NumPyArray | None:
    if tensor is None:
        return None
    if tensor.is_meta:
        raise ValueError(f"{name} is on the meta device; expected a tensor with values")
    if tensor not in read:
        read[tensor] = to_numpy(tensor.detach().cpu(), name)
    return read[tensor]
