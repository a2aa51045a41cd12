"""Times the GPU kernels beside cuDNN, as replayed CUDA graphs and as eager calls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module

import torch

from .._commands.check.libraries import TorchLibrary
from .contender import Contender, Mode, check_agreement, fastrnn_contenders
from .gpu_timing import as_graphs_too, time_on_gpu
from .measure import Result
from .modules import Form, module_contenders, tensor_maker
from .workloads import Problem

_DEVICE = "cuda"

# The form in which fastrnn's module gets the batch, and the form in which torch.nn's then does.
_RIVAL_FORMS: dict[Form, Form] = {"padded": "padded", "packed": "packed", "lengths": "repacked"}


def measure_on_gpu(problem: Problem, modes: Sequence[Mode], rounds: int) -> Iterator[Result]:
    """The ratio is of graph times, against the padded batch, which is cuDNN's fastest path.

    For the modules it is of eager times, with a result for each form of input.
    """
    w = problem.workload
    move = tensor_maker(w.dtype, _DEVICE)
    # cuDNN has its persistent kernels for float16, and not for bfloat16.
    move_rival = tensor_maker("float16" if w.is_half else w.dtype, _DEVICE)
    eager = w.api == "torch"
    for form in _RIVAL_FORMS if eager else list(_RIVAL_FORMS)[:1]:
        ours = (
            module_contenders("fastrnn", import_module("fastrnn.torch"), problem, form, move)
            if eager
            else fastrnn_contenders(problem, move)
        )
        theirs = module_contenders("cuDNN", torch.nn, problem, _RIVAL_FORMS[form], move_rival)
        for mine, rival in zip(ours, theirs, strict=True):
            if mine.mode in modes:
                with _tf32(False):
                    result = _measure(problem, mine, rival, rounds, eager)
                yield replace(result, form=form if eager else None)


def _measure(
    problem: Problem, ours: Contender, rival: Contender, rounds: int, eager: bool
) -> Result:
    check_agreement(problem, ours.fetch(problem, ours.run()), rival, rival.run())
    runs, library = {ours.name: ours.run, rival.name: rival.run}, TorchLibrary()
    if problem.workload.dtype == "float32":
        runs[f"{rival.name} TF32"] = _tf32(True)(rival.run)
    if not eager:
        runs = as_graphs_too(runs, library)
    times = time_on_gpu(runs, rounds, library)
    seconds, rivals = times.pop(ours.name), {rival.name: times.pop(rival.name)}
    return Result(problem.workload, ours.mode, seconds, rivals, others=times)


@contextmanager
def _tf32(allowed: bool) -> Iterator[None]:
    usual, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, allowed
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = usual
