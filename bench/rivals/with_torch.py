"""torch.nn.RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from ... import parameters
from ..contender import Contender
from ..workloads import Problem


def contenders(problem: Problem, threads: int, skips_padding: bool) -> Iterator[Contender]:
    torch.set_num_threads(threads)
    return module_contenders(problem, skips_padding, "cpu", getattr(torch, problem.workload.dtype))


def module_contenders(
    problem: Problem, skips_padding: bool, device: str, dtype: Any
) -> Iterator[Contender]:
    w = problem.workload
    rnn = getattr(torch.nn, w.node)(
        w.inputs,
        w.units,
        w.levels,
        batch_first=w.batch_first,
        bidirectional=w.bidirectional,
        device=device,
        dtype=dtype,
        **({"nonlinearity": w.activation} if w.cell == "elman" else {}),
    )
    with torch.no_grad():
        for parameter, array in zip(rnn.parameters(), parameters(problem.layers), strict=True):
            parameter.copy_(torch.from_numpy(array))
    x, dy = (torch.tensor(array, device=device, dtype=dtype) for array in (problem.x, problem.dy))
    x.requires_grad_()
    lengths, leaves = torch.tensor(problem.lengths), [x, *rnn.parameters()]

    def run() -> Any:
        if not skips_padding:
            return rnn(x)[0]
        packed = pack_padded_sequence(x, lengths, w.batch_first, enforce_sorted=False)
        return pad_packed_sequence(rnn(packed)[0], w.batch_first, total_length=w.steps)[0]

    def infer() -> list[Any]:
        with torch.inference_mode():
            return [run()]

    def train() -> Any:
        return torch.autograd.grad(run(), leaves, dy)

    name = "PyTorch packed" if skips_padding else "PyTorch"
    yield Contender(name, "infer", infer, skips_padding=skips_padding)
    yield Contender(name, "train", train, skips_padding=skips_padding)
