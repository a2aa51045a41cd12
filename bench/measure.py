"""Times contenders in interleaved rounds, beside the hardware's limit."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from .. import _cpu, _native, get_num_threads
from .._cpu import backend
from .contender import Contender, Mode, check_agreement
from .workloads import Problem, Workload

_TURN_SECONDS = 0.04
_IDLE_POLL_SECONDS = 0.02
_MOST_IDLE_POLLS = 50
_HOPELESS_FACTOR = 3  # A rival this far behind the best one is not timed again.


@dataclass(frozen=True)
class Result:
    workload: Workload
    mode: Mode
    seconds: float
    rivals: dict[str, float]
    peak_flops: float | None = None
    limit_seconds: float | None = None
    plan: str | None = None
    others: dict[str, float] = field(default_factory=dict)  # Shown, but no part of the ratio.

    @property
    def best_rival(self) -> str | None:
        return min(self.rivals, key=self.rivals.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        return min(self.rivals.values()) / self.seconds if self.rivals else None

    @property
    def share_of_peak(self) -> float | None:
        return None if self.limit_seconds is None else self.limit_seconds / self.seconds


def measure(problem: Problem, ours: Contender, rivals: Sequence[Contender], rounds: int) -> Result:
    expected = ours.arrays(ours.run())
    for rival in rivals:
        check_agreement(problem, expected, rival, rival.run())
    del expected

    peaks, limits = [], []

    def measure_limit() -> None:
        peaks.append(_peak_flops(problem.workload))
        limits.append(_limit_seconds(problem.workload, ours.mode, peaks[-1]))

    runs = {contender.name: contender.run for contender in [ours, *rivals]}
    times = time_in_rounds(runs, rounds, [rival.name for rival in rivals], measure_limit)
    seconds, plan = times.pop(ours.name), _describe_plan(problem, ours.mode)
    return Result(problem.workload, ours.mode, seconds, times, median(peaks), median(limits), plan)


def time_in_rounds(
    runs: dict[str, Callable[[], object]],
    rounds: int,
    droppable: Sequence[str] = (),
    after_round: Callable[[], None] = lambda: None,
) -> dict[str, float]:
    """Each run's median over rounds in which all take a turn."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    hopeless: set[str] = set()
    for _ in range(rounds):
        for name, run in runs.items():
            if name not in hopeless:
                _wait_for_idle_threads()
                times[name].append(_time_one_turn(run))
        best = min((min(times[name]) for name in droppable), default=0)
        hopeless = {name for name in droppable if min(times[name]) > _HOPELESS_FACTOR * best}
        _wait_for_idle_threads()
        after_round()
    return {name: median(turns) for name, turns in times.items()}


def _wait_for_idle_threads() -> None:
    """Thread pools spin for a while after their work, and would slow the next library."""
    for _ in range(_MOST_IDLE_POLLS):
        before = time.process_time()
        time.sleep(_IDLE_POLL_SECONDS)
        if time.process_time() - before < 0.1 * _IDLE_POLL_SECONDS:
            return


def _time_one_turn(run: Callable[[], object]) -> float:
    """The median of the calls that fit in a turn. The first warms up, unless it is long."""
    times: list[float] = []
    total = 0.0
    while total < _TURN_SECONDS or (len(times) < 2 and total < 3 * _TURN_SECONDS):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
        total += times[-1]
    return median(times[1:] or times)


def _peak_flops(workload: Workload) -> float:
    single = max(_native.peak_flops(backend.settings) for _ in range(5))
    return single * 4 / np.dtype(workload.dtype).itemsize


def _limit_seconds(w: Workload, mode: Mode, peak_flops: float) -> float:
    """The time at the multiply-add peak or, for one sequence, at the rate of the caches."""
    arithmetic = w.forward_flops() * (3 if mode == "train" else 1) / peak_flops
    if w.batch > 1:
        return arithmetic
    matrix_bytes = w.gates * w.units**2 * np.dtype(w.dtype).itemsize
    sweeps = (w.steps - 1) * w.levels * w.directions * (2 if mode == "train" else 1)
    return max(
        arithmetic, sweeps * matrix_bytes / _native.cache_rate(backend.settings, matrix_bytes)
    )


def _describe_plan(problem: Problem, mode: Mode) -> str:
    x, training = problem.swap_if_batch_first(problem.x), mode == "train"
    plan = _cpu.plan(
        x, problem.layers, problem.lengths, training, get_num_threads(), backend.settings
    )
    packed = [matrix for layer in plan.packed for matrix in layer]
    return (
        f"{plan.isa.name}, {plan.teams} teams of {plan.members}, groups of {plan.group_size}, "
        f"blocks of {plan.block_rows} rows, {sum(packed)} of {len(packed)} matrices packed"
    )
