"""One library's way of running a problem, and the check that it computes what fastrnn does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .. import backward, forward, map_arrays, parameters, prepare
from .._devices.arrays import NumPyArray, library_of
from .timing import Call, nothing
from .workloads import Problem

Mode = Literal["infer", "train"]


@dataclass(frozen=True)
class Contender:
    """`run` returns [y] to infer. To train it returns the gradients of x and of the parameters."""

    name: str
    mode: Mode
    run: Call
    arrays: Callable[[Any], Sequence[Any]] = list  # Unpacks what `run` returns, outside the timing.
    skips_padding: bool = True
    has_holes: bool = False  # Whether its steps lie where `Problem.mask` has them.
    prepare: Call = nothing  # Slow setting up, to be done before the first call.

    def fetch(self, problem: Problem, result: Any) -> list[NumPyArray]:
        """What `run` returned, in the form in which libraries are compared."""
        arrays = [
            array.detach().cpu().float() if library_of(array) == "PyTorch" else array
            for array in self.arrays(result)
        ]
        sequences, *rest = (np.asarray(array, np.float32) for array in arrays)
        return [problem.close_holes(sequences) if self.has_holes else sequences, *rest]


def fastrnn_contenders(
    problem: Problem, move: Callable[[Any], Any] | None = None, **training: Any
) -> list[Contender]:
    """`forward` and `backward`, on NumPy arrays unless `move` makes others of them."""
    move = move or problem.as_array
    x, dy = move(problem.open_holes(problem.x)), move(problem.open_holes(problem.dy))
    layers, first = map_arrays(move, problem.layers), problem.workload.batch_first
    lengths = move(problem.lengths) if problem.ragged and not problem.has_holes else None
    mask = move(problem.mask) if problem.has_holes else None
    precision = problem.workload.precision
    model = prepare(layers, precision) if problem.workload.prepared or precision else layers
    training |= {"precision": precision} if precision else {}

    def infer() -> Any:
        return forward(x, model, lengths=lengths, mask=mask, batch_first=first, save=False)

    def train() -> Any:
        out = forward(x, layers, lengths=lengths, mask=mask, batch_first=first, **training)
        return backward(out, dy)

    def gradients(grads: Any) -> list[Any]:
        return [grads.x, *parameters(grads.layers)]

    return [
        Contender("fastrnn", "infer", infer, lambda out: [out.y], has_holes=problem.has_holes),
        Contender("fastrnn", "train", train, gradients, has_holes=problem.has_holes),
    ]


def check_agreement(
    problem: Problem, ours: Sequence[NumPyArray], rival: Contender, result: Any
) -> float:
    """Raises if a rival's results are not fastrnn's. Returns the first's relative difference."""
    pairs = list(zip(ours, rival.fetch(problem, result), strict=True))
    if problem.ragged and not rival.skips_padding:
        compared = problem.counts
        if problem.workload.bidirectional:
            # A reversed layer that reads the padding is right only on sequences that have none.
            compared, pairs = compared & compared[-1], pairs[:1]
        compared = problem.swap_if_batch_first(compared)
        pairs[0] = pairs[0][0][compared], pairs[0][1][compared]
    # Rounding can flip a relu, which changes a gradient by far more than it changes y.
    kinked = rival.mode == "train" and problem.workload.activation == "relu"
    tolerance = 3e-2 if kinked else 1e-4
    if problem.workload.is_half:
        tolerance = 0.2 if kinked else 3e-2
    if problem.workload.precision:
        tolerance = 0.3 if kinked else 0.1
    for index, (mine, theirs) in enumerate(pairs):
        if index and "bfloat16" in (problem.workload.dtype, problem.workload.precision):
            # PyTorch rounds a weight's gradient to 8 bits at every step that adds to it.
            tolerance = max(tolerance, 2**-8 * problem.workload.steps**0.5)
        if not np.linalg.norm(mine - theirs) <= tolerance * np.linalg.norm(mine):
            raise RuntimeError(
                f"{rival.name} and fastrnn disagree on result {index} of {rival.mode} "
                f"for {problem.workload.describe()}"
            )
    mine, theirs = pairs[0]
    return float(np.linalg.norm(mine - theirs) / (np.linalg.norm(mine) or 1))
