"""The cells: modules of one step. They inherit all but `forward` from torch.nn's."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .._layers import ACTIVATIONS, CELLS, Kind, describe
from . import _autograd, _onnx
from ._autocast import run_autocast
from ._call import NO_STEPS, Spec, Steps, Tensors, run_as_sequence
from ._drop_in import DropIn, has_kernels, record_leaf, refuse_additions
from ._forward import FROZEN, as_tensor
from ._internals import in_autocast, is_plain_eager

_NAMES = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
# torch.nn's own, from before `accelerate` wraps them.
_FORWARDS = {
    "tanh": nn.RNNCell.forward,
    "relu": nn.RNNCell.forward,
    "gru": nn.GRUCell.forward,
    "lstm": nn.LSTMCell.forward,
}
_SPECS = {
    (kind, bias, states): Spec(kind, bias, False, False, False, states, 0.0, 0.0, 0)
    for kind in CELLS
    for bias in (False, True)
    for states in range(3)
}


class FusedCell(DropIn, nn.RNNCellBase):  # type: ignore[misc]
    """What the three cells add to torch.nn's, whose arguments they take."""

    def forward(self, input: Tensor, hx: Any = None, mask: Any = None, reset: Any = None) -> Any:
        """As torch.nn's.

        Args:
            mask: For each sequence, whether this step counts. If not, its state stays as it is.
            reset: For each sequence, whether a new episode starts here, from a zero state.
        """
        is_eager = type(input) is Tensor and is_plain_eager()
        if not is_eager:
            if isinstance(input, torch.fx.Proxy):
                return record_leaf(self, input.tracer, input, hx, mask=mask, reset=reset)
            if not isinstance(input, Tensor):
                raise TypeError(f"input is {describe(input)}; expected a tensor")
            if torch.jit.is_tracing() or (torch.compiler.is_exporting() and _onnx.is_exporting()):
                refuse_additions("TorchScript or ONNX", mask=mask, reset=reset)
                return _FORWARDS[_kind_of(self)](self, input, hx)
        is_pair = isinstance(self, nn.LSTMCell)
        state = () if hx is None else tuple(hx) if is_pair else (hx,)
        spec, weights = spec_and_weights(self, len(state))
        if not (has_kernels(input) and _fits(input, state, weights, is_pair, is_eager)):
            # For a fault, it raises what torch.nn does.
            outcome = _FORWARDS[spec.kind](self, input, hx)
            refuse_additions(f"{input.dtype} on {input.device}", mask=mask, reset=reset)
            return outcome

        steps, inputs = NO_STEPS, (input, *state, *weights)
        if mask is not None or reset is not None:
            mask = None if mask is None else as_tensor(mask, "mask", input.device)
            reset = None if reset is None else as_tensor(reset, "reset", input.device)
            steps = Steps(mask=mask, reset=reset)
        run = vars(self).get(FROZEN, _autograd.run_eagerly) if is_eager else _run_observed
        finals = run(spec, steps, inputs)
        return tuple(finals) if is_pair else finals[0]


class RNNCell(FusedCell, nn.RNNCell):  # type: ignore[misc]
    """torch.nn.RNNCell, with `mask=` and `reset=`."""

    _original = nn.RNNCell


class GRUCell(FusedCell, nn.GRUCell):  # type: ignore[misc]
    """torch.nn.GRUCell, with `mask=` and `reset=`."""

    _original = nn.GRUCell


class LSTMCell(FusedCell, nn.LSTMCell):  # type: ignore[misc]
    """torch.nn.LSTMCell, with `mask=` and `reset=`."""

    _original = nn.LSTMCell


RNNCell.__module__ = GRUCell.__module__ = LSTMCell.__module__ = __package__  # For pickles.


def spec_and_weights(cell: Any, given_states: int) -> tuple[Spec, list[Tensor]]:
    """The weights are read afresh, since a parametrization or a hook may compute them."""
    plain = cell._parameters
    weights = [plain[name] if name in plain else getattr(cell, name) for name in _NAMES]
    w_ih, w_hh, b_ih, b_hh = weights
    if b_ih is None and b_hh is None:
        weights = [w_ih, w_hh]
    elif b_ih is None or b_hh is None:
        weights[2 + (b_hh is None)] = torch.zeros_like(b_hh if b_ih is None else b_ih)
    return _SPECS[_kind_of(cell), len(weights) == 4, min(given_states, 2)], weights


def _kind_of(cell: Any) -> Kind:
    if not isinstance(cell, nn.RNNCell):
        return "lstm" if isinstance(cell, nn.LSTMCell) else "gru"
    if cell.nonlinearity not in ACTIVATIONS[:2]:
        raise RuntimeError(f"Unknown nonlinearity: {cell.nonlinearity}")
    kind: Kind = cell.nonlinearity
    return kind


def _fits(x: Tensor, state: Tensors, weights: Tensors, is_pair: bool, is_eager: bool) -> bool:
    """Whether the call is one that torch.nn's cell takes as it is."""
    shape, dtype, device = x.shape, x.dtype, x.device
    any_type = not is_eager and in_autocast()
    w_ih, w_hh = weights[:2]
    if not (0 < len(shape) < 3 and shape[-1] == w_ih.shape[1] and w_ih.device == device):
        return False
    if not (any_type or w_ih.dtype is dtype) or (state and len(state) != 1 + is_pair):
        return False
    expected = *shape[:-1], w_hh.shape[1]
    for part in state:
        if not (isinstance(part, Tensor) and part.shape == expected and part.device == device):
            return False
        if not (any_type or part.dtype is dtype):
            return False
    return True


def _run_observed(spec: Spec, steps: Steps, inputs: Tensors) -> Tensors:
    if not in_autocast():
        return _autograd.run(spec, steps, inputs)
    return run_as_sequence(partial(run_autocast, _autograd.run, is_cell=True), spec, steps, inputs)
