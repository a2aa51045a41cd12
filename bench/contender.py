"""One library's way of running a problem, and the check that it computes what fastrnn does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .. import backward, forward, map_arrays, parameters
from .workloads import Problem

Mode = Literal["infer", "train"]


@dataclass(frozen=True)
class Contender:
    """`run` returns [y] to infer. To train it returns the gradients of x and of the parameters."""

    name: str
    mode: Mode
    run: Callable[[], Any]
    arrays: Callable[[Any], Sequence[Any]] = list  # Unpacks what `run` returns, outside the timing.
    skips_padding: bool = True


def fastrnn_contenders(
    problem: Problem, move: Callable[[Any], Any] = np.asarray
) -> list[Contender]:
    x, dy, layers = move(problem.x), move(problem.dy), map_arrays(move, problem.layers)
    lengths = move(problem.lengths) if problem.ragged else None
    batch_first = problem.workload.batch_first
    return [
        Contender(
            "fastrnn",
            "infer",
            lambda: forward(x, layers, lengths=lengths, batch_first=batch_first, save=False),
            lambda out: [out.y],
        ),
        Contender(
            "fastrnn",
            "train",
            lambda: backward(forward(x, layers, lengths=lengths, batch_first=batch_first), dy),
            lambda grads: [grads.x, *parameters(grads.layers)],
        ),
    ]


def check_agreement(problem: Problem, ours: Sequence[Any], rival: Contender, result: Any) -> None:
    """Raises if a rival's results are not fastrnn's."""
    pairs = list(zip(ours, map(np.asarray, rival.arrays(result)), strict=True))
    compared = problem.counts
    if problem.workload.bidirectional and problem.ragged and not rival.skips_padding:
        # A reversed layer that reads the padding is right only on sequences that have none.
        compared, pairs = compared & compared[-1], pairs[:1]
    compared = problem.swap_if_batch_first(compared)
    pairs[0] = pairs[0][0][compared], pairs[0][1][compared]
    # Rounding can flip a relu, which changes a gradient by far more than it changes y.
    kinked = rival.mode == "train" and problem.workload.activation == "relu"
    tolerance = 3e-2 if kinked else 1e-4
    if problem.workload.is_half:
        tolerance = 0.2 if kinked else 3e-2
    for index, (mine, theirs) in enumerate(pairs):
        if not np.linalg.norm(mine - theirs) <= tolerance * np.linalg.norm(mine):
            raise RuntimeError(
                f"{rival.name} and fastrnn disagree on result {index} of {rival.mode} "
                f"for {problem.workload.describe()}"
            )
