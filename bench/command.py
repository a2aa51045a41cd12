"""Times fastrnn beside the rivals that are installed."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module, util

from .. import _native, set_num_threads
from .._commands.info import describe_setup, print_setup
from .._commands.options import UsageError
from .._devices import cuda
from . import options, report, rivals
from .features import Figure
from .measure import Result, measure_on_cpu
from .options import add_arguments
from .timing import nothing
from .workloads import Problem, Workload

__all__ = ["add_arguments", "run"]


def run(arguments: argparse.Namespace) -> None:
    options.check(arguments)
    names = options.choose_rivals(arguments)
    if arguments.features is None:
        _run_workloads(arguments, names)
    else:
        _run_features(arguments, names)


def _run_workloads(arguments: argparse.Namespace, names: list[str]) -> None:
    workloads = options.choose_workloads(arguments)
    uses_tensors = arguments.between_ops or any(w.api != "numpy" for w in workloads)
    if uses_tensors and not util.find_spec("torch"):
        raise UsageError("tensors, modules and --between-ops need: pip install torch")
    setup = _set_up(arguments, names, uses_tensors, report.HEADER)
    measured = _measure_workloads(arguments, workloads, names)
    results = _record(arguments, setup, measured, lambda r: report.table_row(r, arguments.verbose))
    print(f"\n{report.summary(results)}")
    if arguments.chart:
        from .chart import write_chart

        write_chart(arguments.chart, setup, results)


def _measure_workloads(
    arguments: argparse.Namespace, workloads: list[Workload], names: list[str]
) -> Iterator[Result]:
    modes, before_call = options.choose_modes(arguments), nothing
    if arguments.between_ops:
        from .modules import other_operations

        before_call = other_operations()
    for problem in map(Problem, workloads):
        if arguments.device == "cuda":
            from .gpu import measure_on_gpu

            yield from measure_on_gpu(problem, modes, arguments.rounds)
        else:
            yield from measure_on_cpu(problem, modes, arguments.rounds, names, before_call)


def _run_features(arguments: argparse.Namespace, names: list[str]) -> None:
    chosen = options.choose_features(arguments, names)
    setup = _set_up(arguments, names, False, report.FIGURE_HEADER)
    measured = (
        figure
        for feature, workload in chosen
        for figure in feature.measure(Problem(workload), arguments.rounds, names)
    )
    _record(arguments, setup, measured, report.figure_row)


def _set_up(
    arguments: argparse.Namespace, names: list[str], uses_tensors: bool, header: str
) -> dict[str, str]:
    """Gives every library the same threads, and says what will run."""
    threads = arguments.threads or _native.usable_threads()
    if threads > (cores := os.cpu_count() or 1):
        raise UsageError(f"cannot time {threads} threads on {cores} cores; pass a lower --threads")
    set_num_threads(threads)
    if hasattr(os, "sched_setaffinity"):  # The only limit that JAX observes.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    if uses_tensors or "torch" in names:
        import_module("torch").set_num_threads(threads)
    setup = describe_setup()
    if arguments.device == "cuda":
        setup["GPU"] = cuda.find_gpu(0).name
    setup["rivals"] = ", ".join(f"{name} {rivals.version(name)}" for name in names) or "none"
    if arguments.random:
        setup["seed"] = str(arguments.seed)
    if arguments.between_ops:
        setup["calls"] = "between PyTorch operations"
    print_setup(setup)
    print(f"\n{header}")
    return setup


def _record[Row: (Result, Figure)](
    arguments: argparse.Namespace,
    setup: dict[str, str],
    measured: Iterable[Row],
    show: Callable[[Row], str],
) -> list[Row]:
    """A run that is stopped early still writes what it has measured."""
    rows: list[Row] = []
    try:
        for row in measured:
            rows.append(row)
            print(show(row), flush=True)
    finally:
        if arguments.json and rows:
            report.write_json(arguments.json, setup, rows)
    return rows
