"""The two public calls."""

from __future__ import annotations

from typing import Any

from ._call import Backend, kernels_for, read_flags, run_backward, run_forward
from ._chunks import ChunkedBackend, may_need_pieces, read_checkpoint
from ._devices import check_precision, in_precision
from ._layers import Array, Layers
from ._prepared import Prepared, prepare
from ._results import Gradients, Output
from ._stack import Stack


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
    precision: str | None = None,
) -> Output:
    """Runs a layer, or a list of layers, over a batch of sequences.

    Args:
        x: [T, B, I], or [B, T, I] with `batch_first`. [T, I] is one sequence, and then results,
            states and masks have no B axis either.
        layers: Their arrays decide the library and type of the results. They may be prepared.
        state: The initial state, arranged as `layers` is: [B, H] for an `Elman` or `GRU`,
            (h, c) for an `LSTM`, a pair for a `Bidirectional`, a list for a list. None, at any
            level, means zeros.
        lengths: B whole numbers from 0 to T, in any order.
        mask: Instead of `lengths`: true where a step counts, shaped as the first two axes of `x`.
        reset: Shaped as `mask`: true where a new episode starts from a zero state.
        batch_first: Whether B comes before T in `x`, `mask`, `reset`, `y` and their gradients.
        sequences: False skips `y`, and returns only `last` and `state`.
        save: False is for inference: nothing is kept for `backward`.
        dropout: The probability of dropping each value between two layers, afresh at each step.
        recurrent_dropout: The same for h as it enters `w_hh`, with one mask for each sequence.
        seed: Fixes the masks, on any device. None draws new ones.
        checkpoint: Keeps states only every so many steps, and has `backward` recompute the rest.
        precision: Of the products alone: "bfloat16", or "int8", which keeps nothing for `backward`.
            None is the accuracy of the layers' type, or the one that they were prepared in.
    """
    if type(save) is not bool:
        (save,) = read_flags(save=save)
    prepared = None
    if precision is not None and (check_precision(precision) == "int8" or type(layers) is Prepared):
        layers = prepare(layers, precision)
    if type(layers) is not Prepared:
        stack = Stack(layers)
        kernels = kernels_for(stack)
        if precision is not None:
            kernels = in_precision(kernels, precision)
    elif layers._precision == "int8":
        prepared, stack, kernels = layers, layers._outline, layers._kernels
        save, checkpoint = False, read_checkpoint(checkpoint) and None
    elif checkpoint is None:
        prepared, stack, kernels = layers, layers._outline, layers._kernels
    else:
        stack, kernels = layers._plain, layers._kernels
    backend: Backend = kernels
    if checkpoint is not None or (
        not save and may_need_pieces(kernels, stack.records, x, mask, reset)
    ):
        backend = ChunkedBackend(
            kernels, read_checkpoint(checkpoint), prepared and prepared._weights
        )
        prepared = None
    drops = dropout, recurrent_dropout, seed
    return run_forward(
        backend,
        stack,
        x,
        state,
        lengths,
        mask,
        reset,
        batch_first,
        sequences,
        save,
        drops,
        prepared,
    )


def backward(
    out: Output,
    dy: Array | None = None,
    *,
    dlast: Array | None = None,
    dstate: Any = None,
    input_grad: bool = True,
) -> Gradients:
    """The gradients of the forward pass as it ran, whatever has changed since.

    Args:
        out: The result of `forward`. It can be differentiated any number of times.
        dy: The gradient of `out.y`. What it holds at steps that do not count is ignored.
        dlast: The gradient of `out.last`.
        dstate: The gradient of `out.state`, with None for any part that has none.
        input_grad: False skips the gradient of `x`.
    """
    return run_backward(out, dy, dlast, dstate, input_grad, False)
