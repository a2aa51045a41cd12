"""torch.nn's RNN, GRU and LSTM, and its cell classes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from ..contender import Contender
from ..decoders import decoder_contenders
from ..modules import Form, build_module, module_contenders, tensor_maker
from ..workloads import Problem


def contenders(problem: Problem, threads: int, skips_padding: bool) -> list[Contender]:
    if problem.workload.api == "steps":
        return list(decoder_contenders("PyTorch", torch.nn, problem))
    w = problem.workload
    if w.precision == "int8" and w.cell == "elman":
        return []
    move = tensor_maker("bfloat16" if w.precision == "bfloat16" else w.dtype)
    name = "PyTorch packed" if skips_padding else "PyTorch"
    form: Form = "repacked" if skips_padding else "padded"
    return module_contenders(name, torch.nn, problem, form, move)


def steppers(problem: Problem, threads: int) -> Iterator[Contender]:
    w, move = problem.workload, tensor_maker(problem.workload.dtype)
    cell = build_module(problem, getattr(torch.nn, f"{w.node}Cell"), move)
    inputs, state = list(move(problem.x)), None

    def run() -> Any:
        nonlocal state
        with torch.inference_mode():
            for x in inputs:
                state = cell(x, state)
        return state

    yield Contender(
        "PyTorch", "infer", run, lambda state: state[:1] if w.cell == "lstm" else [state]
    )
