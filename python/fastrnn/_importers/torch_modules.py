"""PyTorch's recurrent modules. Their layout is ours, so the work is in finding the true weights."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .._layers import Kind, Layer, describe
from .common import finish, refusal, refuse_overrides
from .torch_scripts import read_script
from .torch_tensors import ARRAYS, Read, part_of, read_layers, read_state, suffixes_of

_CLASSES = ("RNN", "GRU", "LSTM", "RNNCell", "GRUCell", "LSTMCell")
_LIBRARIES = ("fastrnn.torch", "torch.nn")  # Where one class derives from the other, ours is first.
_STEP = ("__call__", "forward", "permute_hidden", "_update_flat_weights")


def from_torch(
    module: Any, *, nonlinearity: str | None = None, prefix: str | None = None
) -> list[Layer]:
    """The layers of a PyTorch module, as it computes in eval mode.

    Args:
        module: An `RNN`, `GRU` or `LSTM` of `torch.nn` or `fastrnn.torch`; an `RNNCell`, `GRUCell`
            or `LSTMCell`; the TorchScript of one, or a `state_dict` that has one's weights; or a
            list or `ModuleList` of these, in which each feeds the next.
        nonlinearity: "tanh" or "relu". Needed for the `state_dict` of an `RNN` or `RNNCell`,
            which does not record it.
        prefix: A module's name in a `state_dict`, such as "encoder.rnn". Needed if it has several.

    Returns:
        Layers that hold NumPy copies, in the module's type. bfloat16 becomes float32.
    """
    items, layers, layouts = _items_of(module), [], set()
    if prefix is not None and not any(isinstance(item, Mapping) for item in items.values()):
        raise ValueError(f"prefix is {prefix!r}; expected None, since module is no state_dict")
    read: Read = {}
    for where, item in items.items():
        if isinstance(item, Mapping):
            layers += read_state(part_of(item, prefix, where), nonlinearity, where, read)
        elif _is_instance(item, "torch.jit", "ScriptModule"):
            _refuse_hooks([*item._forward_pre_hooks.values(), *item._forward_hooks.values()], where)
            script = read_script(item, where, _contents_of(item))
            layers += read_state(script.tensors, script.nonlinearity or nonlinearity, where, read)
            layouts.add(script.batch_first)
        else:
            layers += _read_module(item, where, read)
            layouts.add(getattr(item, "batch_first", None))
    if len(layouts - {None}) > 1:
        raise refusal("module", "items that differ in batch_first", "the same value in all")
    cells = [getattr(layer, "forward", layer) for layer in layers]
    if nonlinearity not in (None, *(getattr(cell, "activation", None) for cell in cells)):
        raise ValueError(f"nonlinearity is {nonlinearity!r}; expected None: no layer here has it")
    return finish(layers)


def _is_instance(value: Any, library: str, name: str) -> bool:
    """If the library was never imported, this is none of its objects."""
    kind = getattr(sys.modules.get(library), name, None)
    return isinstance(kind, type) and isinstance(value, kind)


def _class_name(module: Any) -> str:
    return str(
        getattr(module, "original_name", type(module).__name__)
    )  # TorchScript has the first.


def _items_of(module: Any) -> dict[str, Any]:
    """By their names in messages."""
    if _is_instance(module, "torch.jit", "ScriptModule") and _class_name(module) == "ModuleList":
        module = list(module._modules.values())
    if isinstance(module, (list, tuple)) or _is_instance(module, "torch.nn", "ModuleList"):
        return {f"module[{index}]": item for index, item in enumerate(module)}
    return {"module": module}


def _contents_of(module: Any) -> str:
    inside = module.named_modules() if hasattr(module, "named_modules") else []
    names = [name for name, part in inside if name and _class_name(part) in _CLASSES]
    return f". It contains {', '.join(names)}" if names else ""


def _refuse_hooks(hooks: list[Any], where: str) -> None:
    for hook in hooks:
        raise refusal(where, f"the forward hook {hook!r}", "none")


def _read_module(module: Any, where: str, read: Read) -> list[Layer]:
    base = _base_of(module, where)
    refuse_overrides(module, base, _STEP, where)
    _refuse_hooks(list(module._forward_hooks.values()), where)
    suffixes = [[""]]
    if not base.__name__.endswith("Cell"):
        suffixes = suffixes_of(module.num_layers, module.bidirectional)
    names = [name + suffix for level in suffixes for suffix in level for name in ARRAYS]
    with sys.modules["torch"].no_grad(), _in_eval_mode(module):
        tensors = {name: getattr(module, name, None) for name in names}
        tensors.update(
            _run_weight_hook(h, module, where) for h in module._forward_pre_hooks.values()
        )
    return read_layers(tensors, suffixes, _kind_of(module, base), where, read)


def _base_of(module: Any, where: str) -> type:
    for library in _LIBRARIES:
        for name in _CLASSES:
            base = getattr(sys.modules.get(library), name, None)
            if isinstance(base, type) and issubclass(type(module), base):
                return base
    raise TypeError(
        f"{where} is {describe(module)}; expected a state_dict, or one of PyTorch's "
        f"{', '.join(_CLASSES)}{_contents_of(module)}"
    )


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
