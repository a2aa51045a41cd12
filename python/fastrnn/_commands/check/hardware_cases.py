"""The cases that need a real GPU: CUDA streams, graphs, and races between many blocks."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from .gpu_cases import Case, list_runnable, one_of_each_sort, product_case
from .libraries import GpuLibrary
from .problems import general_problem, layer_of, ragged_problem
from .trial import Trial


def list_cases(module: Any, library: GpuLibrary) -> Iterator[Case]:
    checks = {"two CUDA streams": _check_streams, "graph capture": _check_graph}
    for kernel in one_of_each_sort(list_runnable(module, library)):
        for name, check in (checks | {"a long run, twice": _check_long_run}).items():
            yield kernel.case(name, partial(check, kernel.kind, kernel.ragged_width))
    for name, check in checks.items():
        stepwise = partial(check, "lstm_projected", 45)
        yield Case(f"float32 stepwise, {name}", "float32", stepwise, {"family": "stepwise"})
    yield product_case("very large", inputs=1021, units=1031, steps=4, batch=1051)


def _check_streams(kind: str, units: int, library: GpuLibrary, type_name: str) -> float:
    """x is NaN until its stream has done other work, so a launch on another stream reads NaN."""
    problems = (ragged_problem(layer_of(kind, 5, units), 7, batch) for batch in (20, 11))
    trials = [Trial(problem, library, type_name) for problem in problems]
    inputs = [trial.problem.x * 1 for trial in trials]
    ballast = library.upload(np.ones(1 << 24, np.float32), "float32")
    for trial in trials:
        trial.problem.solve()  # Loading a kernel would make the streams wait for each other.
        trial.problem.x[...] = np.nan
    library.synchronize()
    streams, results = [library.new_stream() for _ in trials], []
    for stream, trial, x in zip(streams, trials, inputs, strict=True):
        with stream:
            for _ in range(200):
                ballast *= 1
            trial.problem.x[...] = x
            results.append(trial.problem.solve())
    library.synchronize()
    return max(
        trial.judge("training on a stream", result)
        for trial, result in zip(trials, results, strict=True)
    )


def _check_graph(kind: str, units: int, library: GpuLibrary, type_name: str) -> float:
    """A capture fails on any wait. Work that it missed leaves the NaN that x held at the time."""
    trial = Trial(general_problem(layer_of(kind, 5, units), 7, 20), library, type_name)
    x = trial.problem.x * 1
    trial.problem.x[...] = np.nan
    replay, results = library.capture(trial.problem.solve)
    replay()  # The next replay must not depend on what this one leaves in its scratch memory.
    trial.problem.x[...] = x
    replay()
    return trial.judge("a replayed graph", results)


def _check_long_run(kind: str, units: int, library: GpuLibrary, type_name: str) -> float:
    problem = ragged_problem(layer_of(kind, 5, units), 40, 600)
    return Trial(problem, library, type_name).repeat()
