"""A call's forward and backward passes on the kernels. Nothing here knows of autograd."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from .._call import Backend, States
from .._chunks import ChunkedBackend
from .._devices import arrays, backend_like, in_precision
from .._dropout import Dropout
from .._layers import CELLS
from ._call import Spec, Steps, Tape, Tensors, is_single_step
from ._internals import in_autocast, profiler

_HALVES = {torch.float16, torch.bfloat16}
_NOTHING = np.empty(0, np.float32)


def forward(
    spec: Spec, steps: Steps, inputs: Tensors, save: bool, prepared: Any = None
) -> tuple[Tensors, Tape | None]:
    """`prepared` takes the place of the weights."""
    x, first_weight = inputs[0], 1 + spec.given_states
    lengths, mask, reset, batch_sizes, seed = steps
    dtype = x.dtype
    backend: Any = backend_like(Tensor, dtype, arrays.device_of(x))
    if in_autocast() and _autocasts_to_bfloat16(x):
        backend = in_precision(backend, "bfloat16")
    if save and spec.checkpoint:
        backend = _Checkpointed(ChunkedBackend(backend, spec.checkpoint), spec)
    if profiler._is_profiler_enabled:
        backend = _Profiled(backend)
    dropout = None
    if seed is not None:
        dropout = Dropout(spec.dropout, spec.recurrent_dropout, seed.item() if x.is_cpu else seed)
    if batch_sizes is not None:
        batch_sizes = batch_sizes.numpy()
    weights = prepared or spec.records(inputs[first_weight:], dtype)
    arguments = x, weights, inputs[1:first_weight], lengths, mask, reset, batch_sizes, dropout
    try:
        if batch_sizes is None and x.ndim < 3:
            _, _, outputs, saved = backend.forward_step(arguments, save)
        else:
            y, _, outputs, saved = backend.forward_stacked(arguments, spec.batch_first, save)
            outputs.insert(0, y)
    except TypeError:
        # torch.nn raises this class of error.
        for own in {weight.dtype for weight in inputs[first_weight:]} - {dtype}:
            raise RuntimeError(f"a weight has type {own}; expected {dtype}") from None
        raise
    except ValueError as error:
        _name_weight(error, spec, is_single_step(steps, x))
        raise
    if dtype in _HALVES:  # Their states are wider.
        outputs = [output.to(dtype) for output in outputs]
    return outputs, partial(_backward, spec, backend, saved) if save else None


def _name_weight(error: ValueError, spec: Spec, is_cell: bool) -> None:
    """The kernels call a weight as `fastrnn.forward` does, and give its layer's number apart."""
    argument, layer = getattr(error, "fault", ("", -1))
    if argument in CELLS[spec.kind].weights:
        level, is_reverse = divmod(layer, 1 + spec.bidirectional)
        name = ("weight" if argument[0] == "w" else "bias") + argument[1:]
        suffix = "" if is_cell else f"_l{level}" + "_reverse" * is_reverse
        error.args = (f"{name}{suffix}: {error}",)


def _autocasts_to_bfloat16(x: Tensor) -> bool:
    is_narrow = (
        torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") is torch.bfloat16
    )
    return bool(is_narrow and x.is_cpu and x.dtype is torch.float32)


def _backward(
    spec: Spec,
    backend: Backend,
    saved: Any,
    inputs: Tensors,
    doutputs: Sequence[Tensor | None],
    wanted: Sequence[bool],
    deferred: Any,
) -> list[Tensor | None]:
    x, first_weight = inputs[0], 1 + spec.given_states
    dtype, has_y = x.dtype, len(doutputs) > CELLS[spec.kind].states
    dx, dstate, dweights = backend.backward(
        saved,
        spec.records(inputs[first_weight:], dtype),
        doutputs[0] if has_y else None,
        doutputs[has_y:],
        (wanted[0], True in wanted[1:first_weight], deferred or wanted[first_weight:]),
    )
    gradients = [dx, *(dstate or [None] * spec.given_states), *spec.flatten(dweights)]
    if dtype in _HALVES or inputs[-1].dtype is not dtype:
        pairs = zip(gradients, inputs, strict=False)
        return [None if gradient is None else gradient.to(of.dtype) for gradient, of in pairs]
    return gradients


class _Profiled:
    """Shows a backend's passes in PyTorch's profiler."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        label = "fastrnn.backward" if name == "backward" else "fastrnn.forward"
        return torch.profiler.record_function(label)(getattr(self._backend, name))


class _Checkpointed:
    """Runs in pieces take each layer's state by itself, where modules stack them."""

    def __init__(self, chunked: ChunkedBackend, spec: Spec) -> None:
        self._chunked, self._parts = chunked, CELLS[spec.kind].states

    def forward_stacked(self, arguments: Any, batch_first: bool, save: bool) -> tuple[Any, ...]:
        x, records, state, *steps = arguments
        flat: Any = x, records, self._unstack(state), *steps
        y, _, finals, saved = self._chunked.forward(flat, batch_first, True, save)
        return y, None, self._stack(finals), saved

    def backward(self, saved: Any, records: Any, dy: Any, dstate: Any, wanted: Any) -> Any:
        dx, dinitial, dweights = self._chunked.backward(
            saved, records, dy, self._unstack(dstate), wanted
        )
        return dx, self._stack(dinitial) if wanted[1] else [], dweights

    def _unstack(self, parts: Sequence[Tensor | None]) -> States:
        layers = max((len(part) for part in parts if part is not None), default=0)
        return [None if part is None else part[i] for i in range(layers) for part in parts] or None

    def _stack(self, flat: list[Tensor]) -> list[Tensor]:
        return [torch.stack(flat[part :: self._parts]) for part in range(self._parts) if flat]


def empty_tensor() -> Tensor:
    """`from_numpy` avoids the dispatcher, and `empty` does not."""
    return torch.from_numpy(_NOTHING)


def handle_for(tape: Tape | None, like: Tensor | None = None) -> Tensor:
    """A new, empty tensor whose storage owns the tape.

    The tape is opaque, and its size depends on the lengths, so no graph could describe it. Saved
    in its place, the handle frees it whenever PyTorch frees saved tensors. A copy of the handle
    owns nothing, and the forward pass then has to be repeated.
    """
    handle = empty_tensor() if like is None else like.new_empty(0)
    handle.untyped_storage().fastrnn_tape = tape
    return handle


def tape_in(handle: Tensor) -> Tape | None:
    return getattr(handle.untyped_storage(), "fastrnn_tape", None)


def tape_again(spec: Spec, steps: Steps, inputs: Tensors) -> Tape:
    return cast(Tape, forward(spec, steps, inputs, True)[1])
