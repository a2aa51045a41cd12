"""The few workloads that a check times, with the benchmark's own measurements."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import get_args

from ..._devices.cpu import set_num_threads
from ...bench.contender import Mode, fastrnn_contenders
from ...bench.gpu_timing import as_graphs_too, time_on_gpu
from ...bench.measure import Result, measure_on_cpu
from ...bench.workloads import CELLS, NAMED, Problem, Workload
from .libraries import GpuLibrary, TorchLibrary

_ROUNDS = 3

CPU_WORKLOADS = [
    NAMED["reviews"],
    NAMED["stream"].with_cell("gru"),
    NAMED["stack"].with_cell("lstm"),
]
GPU_WORKLOADS = [
    *(NAMED[name].with_cell(cell) for name in ("stack", "stream", "wide") for cell in CELLS),
    *(replace(NAMED["wide"], dtype="float16").with_cell(cell) for cell in CELLS),
]


def thread_counts(most: int) -> list[int]:
    """The powers of two, and then all the threads."""
    return [1 << power for power in range((most - 1).bit_length())] + [most]


def time_on_threads(workload: Workload, threads: int) -> list[Result]:
    set_num_threads(threads)
    return list(measure_on_cpu(Problem(workload), get_args(Mode), _ROUNDS, []))


def time_in_library(workload: Workload, library: GpuLibrary) -> list[Result]:
    if not isinstance(library, TorchLibrary):
        return list(_time_alone(workload, library))
    from ...bench.gpu import measure_on_gpu

    return list(measure_on_gpu(Problem(workload), get_args(Mode), _ROUNDS))


def _time_alone(workload: Workload, library: GpuLibrary) -> Iterator[Result]:
    move = partial(library.upload, type_name=workload.dtype)
    for ours in fastrnn_contenders(Problem(workload), move):
        times = time_on_gpu(as_graphs_too({ours.name: ours.run}, library), _ROUNDS, library)
        yield Result(workload, ours.mode, times.pop(ours.name), {}, others=times)
