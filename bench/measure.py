"""Times fastrnn on the CPU, beside its rivals and the hardware's limit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from importlib import import_module
from statistics import median

from .. import _devices, _native, get_num_threads
from .._call import kernels_for
from .._devices.arrays import HOST
from .._stack import Stack
from . import rivals
from .contender import Contender, Mode, check_agreement, fastrnn_contenders
from .timing import Call, nothing, time_first_call, time_in_rounds
from .workloads import Problem, Workload

PLAIN_CALLS = "forward/backward"  # What a module's time is shown beside.
EXACT = (
    "fastrnn float32"  # What a lower precision's time is shown beside, and its errors measured by.
)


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
    form: str | None = None  # Of the modules' input, where each has a result of its own.
    errors: dict[str, float] = field(default_factory=dict)  # In a lower precision, of y or dx.

    @property
    def best_rival(self) -> str | None:
        return min(self.rivals, key=self.rivals.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        return min(self.rivals.values()) / self.seconds if self.rivals else None

    @property
    def share_of_peak(self) -> float | None:
        return None if self.limit_seconds is None else self.limit_seconds / self.seconds


def measure_on_cpu(
    problem: Problem,
    modes: Sequence[Mode],
    rounds: int,
    rival_names: Sequence[str],
    before_call: Call = nothing,
) -> Iterator[Result]:
    every_own = _own_contenders(problem)
    if problem.workload.precision:
        exact = Problem(replace(problem.workload, precision=None, prepared=True))
        every_own += [replace(c, name=EXACT) for c in _own_contenders(exact) if c.name == "fastrnn"]
    every_rival = list(rivals.contenders(rival_names, problem, get_num_threads()))
    with ThreadPoolExecutor(get_num_threads()) as pool:  # JAX compiles several programs at once.
        list(
            pool.map(lambda c: c.prepare(), [c for c in every_own + every_rival if c.mode in modes])
        )
    for mode in modes:
        own, theirs = ([c for c in every if c.mode == mode] for every in (every_own, every_rival))
        yield _measure(problem, own, theirs, rounds, before_call)


def time_agreeing(
    problem: Problem,
    own: Sequence[Contender],
    theirs: Sequence[Contender],
    rounds: int,
    before_call: Call = nothing,
    after_own_turn: Call = nothing,
) -> dict[str, float]:
    """Checks that all compute what the first does, and then times them."""
    ours, *others = [*own, *theirs]
    expected, first_calls = ours.fetch(problem, ours.run()), {}
    for other in others:
        first_calls[other.name], result = time_first_call(other.run)
        check_agreement(problem, expected, other, result)
        del result
    del expected
    runs = {contender.name: contender.run for contender in [ours, *others]}
    first_calls = {rival.name: first_calls[rival.name] for rival in theirs}
    return time_in_rounds(runs, rounds, first_calls, before_call, after_own_turn)


def _own_contenders(problem: Problem) -> list[Contender]:
    w = problem.workload
    if w.api == "numpy":
        return fastrnn_contenders(problem)
    from .decoders import decoder_contenders
    from .modules import Form, module_contenders, tensor_maker

    move = tensor_maker(w.dtype)
    if w.api == "tensors":
        return fastrnn_contenders(problem, move)
    library = import_module("fastrnn.torch")
    if w.api == "steps":
        return list(decoder_contenders("fastrnn", library, problem))
    form: Form = "lengths" if problem.ragged else "padded"
    modules = module_contenders("fastrnn", library, problem, form, move)
    plain = fastrnn_contenders(problem, move if w.dtype == "bfloat16" else None)
    return [*modules, *(replace(contender, name=PLAIN_CALLS) for contender in plain)]


def _measure(
    problem: Problem,
    own: Sequence[Contender],
    theirs: Sequence[Contender],
    rounds: int,
    before_call: Call,
) -> Result:
    mode, peaks, limits = own[0].mode, [], []

    def measure_limit() -> None:
        single = max(_native.peak_flops(_devices.settings[HOST]) for _ in range(5))
        peaks.append(single * 4 / problem.dtype.itemsize)
        limits.append(_limit_seconds(problem, mode, peaks[-1]))

    errors = _errors_of([*own[:1], *theirs], own[-1], problem) if own[-1].name == EXACT else {}
    times = time_agreeing(problem, own, theirs, rounds, before_call, measure_limit)
    others = {contender.name: times.pop(contender.name) for contender in own}
    w = problem.workload
    one_call = Problem(replace(w, steps=1)) if w.api == "steps" else problem
    seconds, plan = others.pop(own[0].name), _describe_plan(one_call, mode)
    return Result(
        w, mode, seconds, times, median(peaks), median(limits), plan, others, errors=errors
    )


def _errors_of(
    contenders: Sequence[Contender], exact: Contender, problem: Problem
) -> dict[str, float]:
    expected = exact.fetch(problem, exact.run())
    return {each.name: check_agreement(problem, expected, each, each.run()) for each in contenders}


def _limit_seconds(problem: Problem, mode: Mode, peak_flops: float) -> float:
    """The time at the multiply-add peak or, for one sequence, at the rate of the caches."""
    w = problem.workload
    arithmetic = w.forward_flops() * (3 if mode == "train" else 1) / peak_flops
    if w.batch > 1:
        return arithmetic
    fed_back = w.inputs if w.api == "steps" else 0  # Then each step reads w_ih as well.
    matrix_bytes = w.gates * w.units * (w.units + fed_back) * problem.dtype.itemsize
    sweeps = (w.steps - 1) * w.levels * w.directions * (2 if mode == "train" else 1)
    return max(
        arithmetic,
        sweeps * matrix_bytes / _native.cache_rate(_devices.settings[HOST], matrix_bytes),
    )


def _describe_plan(problem: Problem, mode: Mode) -> str:
    x, training = problem.swap_if_batch_first(problem.x), mode == "train"
    stack = Stack(problem.layers)
    w = problem.workload
    kernels, weights = _devices.in_precision(kernels_for(stack), w.precision), stack.records
    if not training and (w.prepared or w.precision):
        weights = kernels.prepare(weights)
    arguments = x, weights, None, problem.lengths, None, None, None, None
    plan = kernels.plan(arguments, training, get_num_threads())
    split = "pipelines" if plan.pipeline else "teams"
    packed = [matrix for layer in plan.packed for matrix in layer]
    return (
        f"{plan.isa.name}, {plan.format.name} products, {plan.teams} {split} of {plan.members}, "
        f"groups of {plan.group_size}, "
        f"blocks of {plan.block_rows} rows, {sum(packed)} of {len(packed)} matrices packed"
    )
