"""The modules. They inherit all but `forward` from torch.nn's."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from .._chunks import read_checkpoint
from .._dropout import read_probability
from .._layers import describe
from . import _autograd, _onnx
from ._call import spec_for
from ._drop_in import DropIn, has_kernels, record_leaf, refuse_additions
from ._forward import FROZEN, run_packed, run_tensor, run_unchecked
from ._internals import is_plain_eager

# torch.nn's own, from before `accelerate` wraps them.
_FORWARDS = {"RNN": nn.RNN.forward, "GRU": nn.GRU.forward, "LSTM": nn.LSTM.forward}


class Fused(DropIn, nn.RNNBase):  # type: ignore[misc]
    """What the three modules add to torch.nn's, whose arguments they take.

    Args:
        recurrent_dropout: In training, the probability of dropping each unit of h as it enters
            `weight_hh`, with one mask for each sequence.
        checkpoint: Keeps states only every so many steps, and recomputes the rest in backward.
    """

    def __init__(
        self,
        *args: Any,
        recurrent_dropout: float = 0.0,
        checkpoint: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.recurrent_dropout, self.checkpoint = recurrent_dropout, checkpoint

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "recurrent_dropout":
            value = read_probability(value, name)
        elif name == "checkpoint":
            value = read_checkpoint(value)
        super().__setattr__(name, value)

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: Any = None,
        lengths: Any = None,  # Not keyword-only: the tracing ONNX exporter passes all by position.
        mask: Any = None,
        reset: Any = None,
    ) -> tuple[Any, Any]:
        """As torch.nn's. A step that does not count leaves the state alone and outputs zeros.

        Args:
            lengths: For padded input, B whole numbers from 0 to T, in any order, on any device.
            mask: Instead of `lengths`: true where a step counts, shaped as the input's first
                two axes.
            reset: Shaped as `mask`: true where a new episode starts from a zero state.
        """
        is_eager = is_plain_eager()
        is_usual = is_eager and type(input) is Tensor and mask is None and reset is None
        if is_usual and (outcome := run_unchecked(self, input, hx, lengths)):
            return outcome
        packed = isinstance(input, PackedSequence)
        x = input.data if packed else input
        if not isinstance(x, Tensor):
            if isinstance(x, torch.fx.Proxy):
                call = record_leaf(
                    self, x.tracer, input, hx, lengths=lengths, mask=mask, reset=reset
                )
                return call[0], call[1]
            raise TypeError(f"input is {describe(x)}; expected a tensor or a PackedSequence")
        if packed and (lengths is not None or mask is not None or reset is not None):
            raise ValueError("input is a PackedSequence; lengths, mask and reset need padded input")

        run = vars(self).get(FROZEN, _autograd.run_eagerly) if is_eager else _autograd.run
        elsewhere = None if has_kernels(x) else f"{x.dtype} on {x.device}"
        tracing = torch.jit.is_tracing()
        if (tracing or torch.compiler.is_exporting()) and _onnx.is_exporting():
            run = _onnx.run
            if lacking := _onnx.what_it_lacks(spec_for(self, False, 0), packed, mask, reset):
                elsewhere = f"ONNX's recurrent nodes have no {lacking}, so the export"
        elif tracing:
            elsewhere = "TorchScript"
        if elsewhere:
            dropout = (self.training and self.recurrent_dropout) or None
            refuse_additions(
                elsewhere, lengths=lengths, mask=mask, reset=reset, recurrent_dropout=dropout
            )
            outcome = _FORWARDS[self.mode.partition("_")[0]](self, input, hx)
        elif packed:
            outcome = run_packed(self, run, input, hx)
        else:
            outcome = run_tensor(self, run, x, hx, lengths, mask, reset)
        return outcome

    def flatten_parameters(self) -> None:
        """Does nothing: the kernels read each weight where it is."""


class RNN(Fused, nn.RNN):  # type: ignore[misc]
    """torch.nn.RNN, with `recurrent_dropout=` and `checkpoint=`."""

    _original = nn.RNN


class GRU(Fused, nn.GRU):  # type: ignore[misc]
    """torch.nn.GRU, with `recurrent_dropout=` and `checkpoint=`."""

    _original = nn.GRU


class LSTM(Fused, nn.LSTM):  # type: ignore[misc]
    """torch.nn.LSTM, with `recurrent_dropout=` and `checkpoint=`."""

    _original = nn.LSTM


RNN.__module__ = GRU.__module__ = LSTM.__module__ = __package__  # The name that pickles record.
