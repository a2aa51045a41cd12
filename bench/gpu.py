"""Times the GPU kernels beside cuDNN, as replayed CUDA graphs and as eager calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from .contender import Contender, Mode, check_agreement, fastrnn_contenders
from .measure import Result, time_in_rounds
from .rivals.with_torch import module_contenders
from .workloads import Problem

_DEVICE = "cuda"


def measure_on_gpu(problem: Problem, modes: Sequence[Mode], rounds: int) -> Iterator[Result]:
    """The ratio is of graph times. cuDNN runs the padded batch, its fastest path."""
    kind = getattr(torch, problem.workload.dtype)
    # cuDNN has its persistent kernels for float16, and not for bfloat16.
    rival_kind = torch.float16 if kind == torch.bfloat16 else kind

    def move(array: Any) -> Any:
        return torch.tensor(array, device=_DEVICE, dtype=kind if array.dtype.kind == "f" else None)

    ours = fastrnn_contenders(problem, move)
    theirs = module_contenders(problem, False, _DEVICE, rival_kind)
    for mine, rival in zip(ours, theirs, strict=True):
        if mine.mode not in modes:
            continue
        entries = [mine, _with_tf32(rival, "cuDNN", False)]
        on_host = [replace(entry, arrays=_then_fetch(entry.arrays)) for entry in entries]
        check_agreement(problem, on_host[0].arrays(mine.run()), on_host[1], entries[1].run())
        if kind == torch.float32:
            entries.append(_with_tf32(rival, "cuDNN TF32", True))
        runs = {entry.name: _synchronised(_captured(entry.run)) for entry in entries}
        runs |= {f"{entry.name} eager": _synchronised(entry.run) for entry in entries}
        times = time_in_rounds(runs, rounds)
        seconds, rivals = times.pop(mine.name), {"cuDNN": times.pop("cuDNN")}
        yield Result(problem.workload, mine.mode, seconds, rivals, others=times)


def _then_fetch(unpack: Callable[[Any], Sequence[Any]]) -> Callable[[Any], Sequence[Any]]:
    return lambda result: [tensor.double().cpu().numpy() for tensor in unpack(result)]


def _with_tf32(rival: Contender, name: str, allowed: bool) -> Contender:
    def run() -> Any:
        usual, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, allowed
        result = rival.run()
        torch.backends.cudnn.allow_tf32 = usual
        return result

    return replace(rival, name=name, run=run)


def _captured(run: Callable[[], Any]) -> Callable[[], Any]:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # Libraries set themselves up in their first calls.
        for _ in range(3):
            run()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    replay: Callable[[], Any] = graph.replay
    return replay


def _synchronised(run: Callable[[], Any]) -> Callable[[], Any]:
    return lambda: (run(), torch.cuda.synchronize())
