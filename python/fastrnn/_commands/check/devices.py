"""What there is to do on each device. Only worker processes touch a GPU."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from ... import _devices
from ..._devices import cuda
from ..._devices.arrays import FLOAT_TYPES
from ...bench.measure import Result
from ...bench.workloads import Workload
from ..info import describe_host
from . import cpu_cases, gpu_cases, hardware_cases, timings
from .libraries import CuPyLibrary, GpuLibrary, TorchLibrary
from .worker import Job


@dataclass(frozen=True)
class Timing:
    job: Job
    threads: int | None = None


@dataclass(frozen=True)
class Agenda:
    """A device with no cases is not checked, and its `omission` says why."""

    device: str
    name: str = ""
    omission: str = ""
    cases: list[Job] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)
    prepare: Callable[[], Any] = os.getpid
    # A GPU's limits. A job takes a small part of the first. No timing starts after the second.
    job_seconds: float = 60
    timing_deadline: float = 200


def processor_agenda() -> Agenda:
    host = describe_host()
    timed = [
        Timing(Job(_title(w), partial(timings.time_on_threads, w, threads)), threads)
        for w in timings.CPU_WORKLOADS
        for threads in timings.thread_counts(int(host["threads"]))
    ]
    cases = list(cpu_cases.list_jobs())
    return Agenda("cpu", host["processor"], "", cases, timed, job_seconds=15, timing_deadline=40)


def count_gpus() -> int | str:
    """Or else why there is none."""
    try:
        return int(cuda.extension().device_count()) or "no GPU was found"
    except RuntimeError as error:
        return str(error)


def gpu_agenda(index: int) -> Agenda:
    device, module = f"cuda:{index}", cuda.extension()
    try:
        library = _open_library(index)  # First, so that its cuBLAS is the one that gets used.
    except cuda.UnavailableError as error:
        gpu = cuda.find_gpu(index)
        return Agenda(device, gpu.name, gpu.obstacle or str(error))
    gpu = cuda.find_gpu(index)
    if gpu.obstacle:
        return Agenda(device, gpu.name, gpu.obstacle)
    cases = [*gpu_cases.list_cases(module, library), *hardware_cases.list_cases(module, library)]
    missing = ", ".join(name for name in FLOAT_TYPES if name not in library.types)
    return Agenda(
        device,
        f"{gpu.name}, with {library.name}",
        missing and f"{missing} needs PyTorch",
        [Job(case.name, partial(_run_case, index, case)) for case in cases],
        [Timing(Job(_title(w), partial(_time, index, w))) for w in timings.GPU_WORKLOADS],
        partial(_prepare, index),
    )


@cache
def _open_library(index: int) -> GpuLibrary:
    reasons = []
    for library_class in (TorchLibrary, CuPyLibrary):
        try:
            library = library_class(index)
            library.select()
            return library
        except RuntimeError as error:
            reasons.append(str(error).strip().partition("\n")[0])
    raise cuda.UnavailableError(
        f"it needs PyTorch or CuPy, built for this GPU, to hold its arrays: {'; '.join(reasons)}"
    )


def _prepare(index: int) -> None:
    _devices.backend_for(_open_library(index).name, f"cuda:{index}", "float32")


def _run_case(index: int, case: gpu_cases.Case) -> float:
    return gpu_cases.run_case(case, cuda.extension(), _open_library(index))


def _time(index: int, workload: Workload) -> list[Result]:
    return timings.time_in_library(workload, _open_library(index))


def _title(workload: Workload) -> str:
    return f"{workload.name} {workload.cell} {workload.dtype}"
