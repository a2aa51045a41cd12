"""`forward` and `backward` in plain NumPy: slow, readable, and the oracle of the tests.

It shares the checks on arguments with the kernels, and none of their scheduling or arithmetic.
"""

from __future__ import annotations

from typing import Any

from .._call import kernels_for, run_backward, run_forward
from .._chunks import read_checkpoint
from .._devices.arrays import HOST
from .._layers import Array, Layers
from .._results import Gradients, Output
from .._stack import Stack
from .network import NumPyBackend

__all__ = ["backward", "forward"]


def forward(
    x: Array,
    layers: Layers,
    state: Any = None,
    *,
    lengths: Array | None = None,
    mask: Array | None = None,
    reset: Array | None = None,
    batch_first: bool = False,
    sequences: bool = True,
    save: bool = True,
    dropout: float = 0.0,
    recurrent_dropout: float = 0.0,
    seed: int | None = None,
    checkpoint: int | None = None,
) -> Output:
    """As `fastrnn.forward`. It keeps every step whatever `checkpoint` is."""
    read_checkpoint(checkpoint)
    stack = Stack(layers)
    backend = NumPyBackend(kernels_for(stack))
    if backend.arrays.device != HOST:
        raise ValueError(f"layers are on {backend.arrays.device}; the reference runs on the CPU")
    drops = dropout, recurrent_dropout, seed
    return run_forward(
        backend, stack, x, state, lengths, mask, reset, batch_first, sequences, save, drops
    )


def backward(
    out: Output,
    dy: Array | None = None,
    *,
    dlast: Array | None = None,
    dstate: Any = None,
    input_grad: bool = True,
) -> Gradients:
    """As `fastrnn.backward`."""
    return run_backward(out, dy, dlast, dstate, input_grad, is_reference=True)
