"""The cases for the processor: each instruction set, type, cell and kind of plan."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from ... import _devices, _native
from ..._devices import cpu
from ..._devices.arrays import HOST
from .libraries import Library
from .problems import (
    GATED,
    KINDS,
    general_problem,
    layer_of,
    make_problem,
    mixed_stack,
    ragged_problem,
    random_cell,
)
from .trial import Trial
from .worker import Job

PLANS: dict[str, dict[str, Any]] = {
    "planned": {},
    "packed": {"pack": True},
    "unpacked": {"pack": False},
    "one run a block": {"group_size": 1, "block_rows": 1},
    "small blocks": {"group_size": 7, "block_rows": 19, "prefetch": True},
    "batch over 2": {"teams": 2, "members": 1},
    "batch over 5": {"teams": 5, "members": 1, "group_size": 3},
    "units over 2": {"teams": 1, "members": 2, "pack": True, "prefetch": True},
    "units over 3": {"teams": 1, "members": 3, "block_rows": 11, "pack": False},
    "both over 6": {"teams": 3, "members": 2, "group_size": 4, "block_rows": 9},
    "pipeline of 3": {"teams": 1, "members": 3, "pipeline": True, "block_rows": 2},
    "2 pipelines": {"teams": 2, "members": 2, "pipeline": True, "group_size": 3, "block_rows": 7},
}

_NUMPY = Library()


def list_jobs() -> Iterator[Job]:
    for isa, type_name in product(_native.supported_isas(), _NUMPY.types):
        for name, plan, check in _list_checks(isa, type_name):
            yield Job(f"{isa.name} {type_name} {name}, {plan}", partial(_run, isa, plan, check))
    threads = _native.usable_threads()
    for kind, batch in product(["tanh", "gru", "lstm"], [1, 130]):
        name = f"{_devices.settings[HOST].isa.name} float32 {kind}, batch of {batch}"
        yield Job(f"{name}, on up to {threads} threads", partial(_check_all_threads, kind, batch))


def _list_checks(
    isa: _native.Isa, type_name: str
) -> Iterator[tuple[str, str, Callable[[], float]]]:
    # Half types are converted at the ends of a call, and between those they are float32.
    is_half = type_name == "float16"
    for kind, plan in product(KINDS, ["planned"] if is_half else PLANS):
        yield kind, plan, partial(_check_cell, kind, type_name)
    for kind, plan in product(KINDS, ["planned", "units over 2"]):
        yield f"{kind} Stream", plan, partial(_check_stream, kind, type_name)
    if is_half:
        return
    for plan in PLANS:
        yield "stack of every cell", plan, partial(_check_stack, type_name)
    for precision, plan in product(_devices.PRECISIONS if type_name == "float32" else (), PLANS):
        yield f"with {precision} products", plan, partial(_check_precision, precision)
    lanes = (16 << isa.value) // np.dtype(type_name).itemsize
    for vectors, plan in product(range(1, 10), ["packed", "unpacked"]):
        yield f"tiles of {vectors} vectors", plan, partial(_check_tiles, vectors * lanes, type_name)


def _run(isa: _native.Isa, plan: str, check: Callable[[], float]) -> float:
    choices = PLANS[plan]
    cpu.set_num_threads(choices.get("teams", 1) * choices.get("members", 1))
    try:
        with _devices.configured(HOST, _native.Settings(isa=isa, **choices)):
            return check()
    finally:
        cpu.set_num_threads(None)


def _check_cell(kind: str, type_name: str) -> float:
    return max(max(trial.train(), trial.infer()) for trial in _cell_trials(kind, type_name))


def _check_stack(type_name: str) -> float:
    trial = _stack_trial(type_name)
    return max(trial.repeat(), trial.infer())


def _check_precision(precision: str) -> float:
    trials = _precision_trials(precision)
    return max(trial.infer() if precision == "int8" else trial.repeat() for trial in trials)


def _check_all_threads(kind: str, batch: int) -> float:
    """Large enough for the planner to share it among many cores."""
    layer = random_cell(kind, 70, 300, dtype=np.float64, seed=0)
    return Trial(ragged_problem(layer, 30, batch), _NUMPY, "float32").repeat()


def _check_stream(kind: str, type_name: str) -> float:
    layer = random_cell(kind, 7, 37, dtype=np.float64, seed=0)
    return max(Trial(make_problem(layer, 5, b), _NUMPY, type_name).stream() for b in (1, 7))


def _check_tiles(columns: int, type_name: str) -> float:
    """Each height and width of a tile is compiled by itself."""
    errors = []
    # The batch shrinks by one at each step. Units are the rows of the weights' gradients.
    for units, batch in [(max(columns - 1, 2), 14), *((units, 4) for units in range(7, 13))]:
        layer = random_cell("tanh", columns, units, dtype=np.float64, seed=0)
        layer.w_ih *= (units / columns) ** 0.5  # A saturated tanh has no digits in its gradient.
        errors.append(Trial(ragged_problem(layer, batch, batch), _NUMPY, type_name).train())
    return max(errors)


@cache  # The reference takes far longer than the kernels, so the plans share its results.
def _cell_trials(kind: str, type_name: str) -> list[Trial]:
    layer = random_cell(kind, 19, 53, dtype=np.float64, seed=0)
    # Few steps, because threads that outnumber the cores take milliseconds to meet at each.
    problems = ragged_problem(layer, 4, 15), general_problem(layer, 4, 9), make_problem(layer, 5, 1)
    return [Trial(problem, _NUMPY, type_name) for problem in problems]


@cache
def _precision_trials(precision: str) -> list[Trial]:
    """The matrices are just large enough to be rounded."""
    layers = [layer_of(kind, 101, 101) for kind in ("tanh", *GATED)]
    problems = [general_problem(layer, 9, 13) for layer in layers] + [make_problem(layers, 3, 1)]
    return [Trial(problem, _NUMPY, "float32", precision) for problem in problems]


@cache
def _stack_trial(type_name: str) -> Trial:
    return Trial(general_problem(mixed_stack(np.float64), 6, 11), _NUMPY, type_name)
